"""Celery on an AMQP broker or on Redis: one sender, and one worker whose task only notes its argument."""

from contextlib import AbstractContextManager, ExitStack
from typing import Any

import kombu
from celery import Celery
from celery.worker import state

from benchmarks.clients import amqp_pika, kombu_redis
from redmq_server.cli.load.job import Arrivals, Figures, Job
from redmq_server.cli.load.race import Stopwatch

TASK = "note"


def prepared(job: Job) -> AbstractContextManager[None]:
    return (amqp_pika if job.url.startswith("amqp") else kombu_redis).prepared(job)


def _app(job: Job) -> Any:
    name, app = job.channels[0], Celery(broker=job.url)
    exchange = kombu.Exchange(job.exchange, job.handler)
    app.conf.update(
        task_queues=[kombu.Queue(name, exchange, name, queue_arguments=amqp_pika.queue_arguments(job))],
        task_default_queue=name,
        task_ignore_result=True,
        # On Redis every send waits until it is stored. Over AMQP that takes confirms.
        broker_transport_options={"confirm_publish": True},
        worker_enable_remote_control=False,
        # No limit, so the worker never waits for its acks, and needs no other setting for a quorum queue.
        worker_prefetch_multiplier=0,
        worker_detect_quorum_queues=False,
    )
    return app


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    with _app(job) as app, app.producer_or_acquire() as producer:
        producer.maybe_declare(app.amqp.queues[job.channels[0]])
        # Celery would otherwise load these during the first send.
        _ = app.backend, app.amqp.router, app.amqp.send_task_message
        with stopwatch:
            for body in job.bodies():
                app.send_task(TASK, (body,), producer=producer, ignore_result=True)
    return {}


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    app, arrivals = _app(job), Arrivals(job)
    with ExitStack() as timing:

        def note(body: bytes) -> None:
            if arrivals.add(body):
                timing.close()
                state.should_stop = 0

        app.task(name=TASK)(note)
        app.WorkController(
            pool_cls="solo",
            concurrency=1,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
            ready_callback=lambda _: timing.enter_context(stopwatch),
        ).start()
    return arrivals.check()
