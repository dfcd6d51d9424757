"""kombu's Redis transport, as Celery uses it. Each publish returns once Redis has stored it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import kombu

from redmq_server.cli.load.job import Arrivals, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch


def _queue(job: Job) -> Any:
    name, pattern = next(job.patterns())
    return kombu.Queue(name, kombu.Exchange(job.exchange, job.handler), pattern)


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    with kombu.Connection(job.url) as connection:
        queue = _queue(job)(connection.channel())
        queue.declare()
        try:
            yield
        finally:
            left = queue.purge()
            queue.delete()
    if left:
        raise RunFailed(f"{left:,} messages were left in the queue")


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    with kombu.Connection(job.url) as connection:
        producer = kombu.Producer(connection.channel(), _queue(job).exchange)
        messages = zip(job.bodies(), job.keys(), strict=False)
        with stopwatch:
            for body, key in messages:
                producer.publish(body, key, content_type="application/data", content_encoding="binary")
    return {}


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    arrivals, finished = Arrivals(job), False

    def take(message: Any) -> None:
        nonlocal finished
        finished = arrivals.add(message.body)
        message.ack()

    with (
        kombu.Connection(job.url) as connection,
        connection.Consumer(_queue(job), on_message=take, prefetch_count=job.prefetch),
        stopwatch,
    ):
        while not finished:
            connection.drain_events()
    return arrivals.check()
