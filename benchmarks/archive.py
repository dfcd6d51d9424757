"""Sides with a backlog far larger than Redis's memory. They take minutes, so each is measured once."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from benchmarks.cases import Case, Setup, named, timed, timed_afresh
from benchmarks.clients import amqp_c
from benchmarks.testbed import SMALL_REDIS, Processes, Settings, Testbed, processes_of
from redmq_client import Client
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job
from tests.support.server import Server

SHAPE = Job(size=2**10, distinct=True)
BACKLOG = 5 * 2**20
# As many as the default Redis holds without the archive.
IN_MEMORY = 600_000
BYSTANDER = Job(pace=200)
BYSTANDER_SECONDS = 4
SAMPLE_SECONDS = 0.05
TIMEOUT_SECONDS = 900


@contextmanager
def archived(testbed: Testbed) -> Iterator[Case]:
    settings = replace(testbed.settings, timeout=TIMEOUT_SECONDS)
    with testbed.own_server(options=SMALL_REDIS) as server:
        job = replace(named(SHAPE, server.url), count=settings.scaled(BACKLOG))
        with native.prepared(job):
            with _peak_memory(processes_of(server)) as filling:
                fill = timed(settings, native, [job], processes_of(server), roles=["sender"])
            server.stop()
            restart_s = _restart(server)
            with _peak_memory(processes_of(server)) as draining:
                drain = timed(settings, native, [job], processes_of(server), roles=["reader"])
        facts = {"restart_s": restart_s, "peak_total_mb": max(filling + draining) / 1e6}
        yield Case(lambda: _bystander(settings, server), facts | _rates(fill, drain))


@contextmanager
def in_memory(testbed: Testbed) -> Iterator[Case]:
    with testbed.own_server() as server:
        settings, processes = testbed.settings, processes_of(server)

        def run() -> Figures:
            job = replace(named(SHAPE, server.url), count=settings.scaled(IN_MEMORY))
            with native.prepared(job):
                halves = [timed(settings, native, [job], processes, roles=[role]) for role in ("sender", "reader")]
            return _rates(*halves) | _bystander(settings, server)

        yield Case(run)


def rabbitmq(shape: Job) -> Setup:
    @contextmanager
    def setup(testbed: Testbed) -> Iterator[Case]:
        broker, settings = testbed.rabbitmq, replace(testbed.settings, timeout=TIMEOUT_SECONDS)
        job = replace(named(shape, broker.url), count=settings.scaled(BACKLOG))
        with amqp_c.prepared(job):
            halves = [timed(settings, amqp_c, [job], broker.processes, roles=[role]) for role in ("sender", "reader")]
        yield Case(facts=_rates(*halves))

    return setup


def _rates(fill: Figures, drain: Figures) -> Figures:
    return {"fill_rate": fill["rate"], "drain_rate": drain["rate"]}


def _restart(server: Server) -> float:
    started = time.monotonic()
    server.start()
    with Client(server.url) as client:
        client.send(b"first", "first")
    return time.monotonic() - started


def _bystander(settings: Settings, server: Server) -> Figures:
    """The latency on one channel while another is filled as fast as it can be."""
    processes = processes_of(server)
    neighbour = replace(named(SHAPE, server.url), count=settings.scaled(IN_MEMORY))
    paced = replace(named(BYSTANDER, server.url), count=settings.scaled(BYSTANDER_SECONDS * (BYSTANDER.pace or 0)))
    with native.prepared(neighbour), ThreadPoolExecutor(1) as thread:
        filling = thread.submit(timed, settings, native, [neighbour], processes, ["sender"])
        figures = timed_afresh(settings, native, [paced], processes)
        filling.result()
        with Client(server.url) as client:
            client.purge(neighbour.channels[0])
    return {"p99_ms": figures["p99_ms"]}


@contextmanager
def _peak_memory(processes: Processes) -> Iterator[list[int]]:
    """Samples the resident bytes of all of them, with what a child that rewrites Redis's log has of its own."""
    samples: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not samples or not done.wait(SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):
                own = sum(process.memory_info().rss for group in processes.values() for process in group)
                samples.append(own + sum(child.memory_full_info().uss for child in processes["redis"][0].children()))

    with ThreadPoolExecutor(1) as thread:
        thread.submit(sample)
        try:
            yield samples
        finally:
            done.set()
