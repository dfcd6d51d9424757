"""Sides that read a stream's history, which in RedMQ is mostly in the archive."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from benchmarks.cases import Case, named, timed
from benchmarks.clients import amqp_c, amqp_pika
from benchmarks.testbed import SMALL_REDIS, Testbed, processes_of
from redmq_client import Client
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job, RunFailed

SHAPE = Job(distinct=True, stream=True)
LENGTH = 500_000
SEEKS = 40
TIMEOUT_SECONDS = 300


@contextmanager
def redmq(testbed: Testbed) -> Iterator[Case]:
    settings = replace(testbed.settings, timeout=TIMEOUT_SECONDS)
    with testbed.own_server(options=SMALL_REDIS) as server, Client(server.url) as client:
        processes, facts = processes_of(server), {}
        short = replace(named(SHAPE, server.url), count=settings.scaled(LENGTH))
        long = replace(named(SHAPE, server.url), count=10 * short.count)
        with native.prepared(short), native.prepared(long):
            for name, job in [("short", short), ("long", long)]:
                began = time.time()
                timed(settings, native, [job], processes, roles=["sender"])
                facts |= _seek(client, job, began, time.time(), name, settings.scale)
            yield Case(lambda: timed(settings, native, [short], processes, roles=["reader"]), facts)


@contextmanager
def rabbitmq(testbed: Testbed) -> Iterator[Case]:
    broker, settings = testbed.rabbitmq, replace(testbed.settings, timeout=TIMEOUT_SECONDS)
    job = replace(named(SHAPE, broker.url), count=settings.scaled(LENGTH))
    with amqp_c.prepared(job):
        timed(settings, amqp_c, [job], broker.processes, roles=["sender"])
        yield Case(lambda: timed(settings, amqp_pika, [job], broker.processes, roles=["reader"]))


def _seek(client: Client, job: Job, began: float, ended: float, name: str, scale: float) -> Figures:
    """The time to the first message, from random places just before the middle.

    In either stream they span as many messages, so that the broker's cache helps both alike.
    """

    def median_ms(starts: list[int] | list[datetime]) -> float:
        durations = []
        for start in starts:
            with client.stream(job.channels[0]) as stream:
                started = time.perf_counter()
                message = next(iter(stream.read(start, limit=1)))
                durations.append(time.perf_counter() - started)
            if isinstance(start, int) and message.offset != start:
                raise RunFailed(f"a seek to offset {start} gave {message.offset}")
        return statistics.median(durations) * 1000

    span = LENGTH * scale / job.count
    places = [(1 - random.random() * min(1, span)) / 2 for _ in range(2 * SEEKS)]
    offsets = [int(place * job.count) for place in places[:SEEKS]]
    times = [datetime.fromtimestamp(began + place * (ended - began), UTC) for place in places[SEEKS:]]
    return {f"{name}_offset_ms": median_ms(offsets), f"{name}_time_ms": median_ms(times)}
