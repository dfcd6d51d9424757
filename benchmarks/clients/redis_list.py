"""A bare Redis list through redis-py, in batches, with no routing and no acks: the ceiling for a broker on Redis."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis import Redis

from redmq_server.cli.load.job import Arrivals, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch


def _batch(job: Job) -> int:
    return max(1, min(500, 4 * 2**20 // job.size))


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    with Redis.from_url(job.url) as redis:
        try:
            yield
        finally:
            left = redis.delete(job.channels[0])
    if left:
        raise RunFailed("messages were left in the list")


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    bodies = job.bodies()
    with Redis.from_url(job.url) as redis:
        redis.ping()
        with stopwatch:
            while batch := list(itertools.islice(bodies, _batch(job))):
                redis.rpush(job.channels[0], *batch)
    return {}


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    arrivals, finished = Arrivals(job), False
    with Redis.from_url(job.url, socket_timeout=None) as redis:
        redis.ping()
        with stopwatch:
            while not finished:
                reply: Any = redis.blmpop(0, 1, job.channels[0], direction="LEFT", count=_batch(job))
                for body in reply[1]:
                    finished = arrivals.add(body)
    return arrivals.check()
