"""Sides that empty a full channel. Filling one is slow, so each is measured once, whatever the number of rounds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType

from benchmarks.cases import Case, Setup, named, timed
from benchmarks.testbed import Testbed
from redmq_server.cli.load.job import Job

BACKLOG = 1_000_000
TIMEOUT_SECONDS = 300


def drain(broker_name: str, filler: ModuleType, reader: ModuleType, shape: Job) -> Setup:
    @contextmanager
    def setup(testbed: Testbed) -> Iterator[Case]:
        broker, settings = getattr(testbed, broker_name), replace(testbed.settings, timeout=TIMEOUT_SECONDS)
        job = replace(named(shape, broker.url), count=settings.scaled(BACKLOG))
        with filler.prepared(job):
            timed(replace(settings, profile=None), filler, [job], broker.processes, roles=["sender"])
            figures = timed(settings, reader, [job], broker.processes, roles=["reader"])
        yield Case(facts=figures)

    return setup
