"""Sides that measure what RedMQ costs rather than how fast it streams."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pika
import psutil

from benchmarks import topology
from benchmarks.cases import Case, named
from benchmarks.setups import declare, depth
from benchmarks.testbed import Processes, Testbed, cpu_seconds, listens, processes_of
from redmq_client import Client
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job, RunFailed

# The kernel counts CPU time in steps of 10 ms, so 1% takes seconds to see.
IDLE_SECONDS = 4
SAMPLE_SECONDS = 0.02


@contextmanager
def start_and_idle(testbed: Testbed) -> Iterator[Case]:
    def run() -> Figures:
        server = testbed.own_server()
        with ThreadPoolExecutor(1) as thread:
            started = time.monotonic()
            # `start` looks at the log only now and then, which would add up to 100 ms.
            starting = thread.submit(server.start)
            try:
                while not (listens(server.port) or starting.done()):
                    time.sleep(0.005)
                with Client(server.url) as client:
                    client.send(b"first", "first")
                    start_s = time.monotonic() - started
                return {"start_s": start_s, **_idle_cost(processes_of(server), IDLE_SECONDS * testbed.settings.scale)}
            finally:
                starting.result()
                server.stop()

    yield Case(run)


@contextmanager
def stalled_readers(testbed: Testbed) -> Iterator[Case]:
    """Fill a channel past two readers: a native one that stops iterating, and an AMQP one that stops reading."""
    with (
        testbed.own_server() as server,
        Client(server.url) as client,
        Client(server.url) as stalled,
        ThreadPoolExecutor(1) as thread,
    ):
        job = named(Job(count=testbed.settings.scaled(1_000_000)), server.url)
        declare(client, job)
        # It sets no prefetch, so only its full socket holds the broker back. The broker's end closes it.
        amqp = pika.BlockingConnection(pika.URLParameters(f"{server.amqp_url}?heartbeat=0"))
        with stalled.channel(job.channels[0], prefetch=job.prefetch) as channel:
            client.send(b"first", job.channels[0])
            messages = iter(channel)
            next(messages).ack()
            amqp.channel().basic_consume(job.channels[0], lambda *_: None)

            broker = psutil.Process(server.pid)
            peak = broker.memory_info().rss
            sending = thread.submit(client.send_many, native.pairs(job))
            while wait([sending], SAMPLE_SECONDS).not_done:
                peak = max(peak, broker.memory_info().rss)
            sending.result()
            peak = max(peak, broker.memory_info().rss)
            ready, in_flight = depth(client, job.channels[0])
    if ready + in_flight != job.count or not in_flight:
        raise RunFailed(f"of {job.count:,} messages, {ready:,} are ready and {in_flight:,} in flight")
    yield Case(facts={"peak_mb": peak / 1e6, "in_flight": in_flight})


@contextmanager
def many_channels(testbed: Testbed) -> Iterator[Case]:
    with testbed.own_server() as server, Client(server.url) as client:
        facts = topology.make_channels(client, [f"many.{number}" for number in range(testbed.settings.scaled(100_000))])
    yield Case(facts=facts)


def _idle_cost(processes: Processes, seconds: float) -> Figures:
    before = sum(cpu_seconds(processes).values())
    time.sleep(seconds)
    return {
        "idle_cpu_percent": (sum(cpu_seconds(processes).values()) - before) / seconds * 100,
        "idle_mb": sum(process.memory_info().rss for group in processes.values() for process in group) / 1e6,
    }
