"""AMQP through rabbitmq-c: builds and drives amqp_load.c."""

import itertools
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.clients import amqp_pika
from redmq_server.cli.load.job import DISTINCT_KEYS, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch

SOURCE = Path(__file__).with_name("amqp_load.c")
PROGRAM = Path(__file__).parents[2] / "build" / "amqp_load"


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    if not PROGRAM.exists() or PROGRAM.stat().st_mtime < SOURCE.stat().st_mtime:
        PROGRAM.parent.mkdir(exist_ok=True)
        subprocess.run(["cc", "-O2", "-Wall", "-o", PROGRAM, SOURCE, "-lrabbitmq"], check=True)
    with amqp_pika.prepared(job):
        yield


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    keys = itertools.islice(job.keys(), DISTINCT_KEYS)
    return _run(stopwatch, "send", job.url, job.exchange, job.count, job.size, job.window, *keys)


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    return _run(stopwatch, "read", job.url, job.channels[0], job.count, job.size, job.prefetch)


def _run(stopwatch: Stopwatch, *arguments: object) -> Figures:
    pipe = subprocess.PIPE
    with subprocess.Popen([PROGRAM, *map(str, arguments)], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise RunFailed(process.communicate()[1].strip())
        with stopwatch:
            _, complaint = process.communicate("\n")
            if process.returncode:
                raise RunFailed(complaint.strip())
    return {}
