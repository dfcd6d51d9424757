"""Sides that run the plain stream on a RedMQ of their own, in surroundings that are set up once."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks import topology
from benchmarks.cases import Case, Setup, named, sized_case, timed, timed_afresh
from benchmarks.testbed import Testbed, processes_of
from redmq_client import AsyncClient, Client
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job, RunFailed
from tests.support.redis import Cluster
from tests.support.server import Server

PROBE = 20_000
# Each broker of a Cluster run serves this many channels, spread evenly over 1, 2 or 3 shards.
SHARDED_CHANNELS = 6


@contextmanager
def many_bindings(testbed: Testbed) -> Iterator[Case]:
    with testbed.own_server() as server, Client(server.url) as client:
        job = named(Job(bindings=testbed.settings.scaled(100_000)), server.url)
        client.declare_exchange(job.exchange, job.handler)
        with client.channel(job.channels[0]):
            facts = topology.make_bindings(client, job.exchange, list(job.patterns()))
        yield replace(_continuing(testbed, server, client, job), facts=facts)


@contextmanager
def backlog(testbed: Testbed) -> Iterator[Case]:
    with testbed.own_server() as server, Client(server.url) as client, server.redis() as redis:
        waiting = testbed.settings.scaled(1_000_000)
        job = named(Job(count=waiting), server.url)
        declare(client, job)
        before = redis.info("memory")["used_memory_dataset"]
        client.send_many(native.pairs(job))
        facts = {"redis_bytes": (redis.info("memory")["used_memory_dataset"] - before) / waiting}
        yield replace(_continuing(testbed, server, client, replace(job, first=waiting, backlog=waiting)), facts=facts)


def plugin(handler: str) -> Setup:
    @contextmanager
    def setup(testbed: Testbed) -> Iterator[Case]:
        with testbed.own_server([Path(__file__).with_name("plugin.py")]) as server:
            yield _afresh(testbed, server, Job(handler=handler))

    return setup


@contextmanager
def crowd(testbed: Testbed) -> Iterator[Case]:
    with testbed.own_server() as server:
        names = [f"idle.{number}" for number in range(testbed.settings.scaled(10_000))]
        with Client(server.url) as client:
            topology.make_channels(client, names)
        with _idle_readers(server.url, names[: testbed.settings.scaled(1000)]):
            yield _afresh(testbed, server, Job())


def shards(count: int) -> Setup:
    """A Cluster and as many brokers. Each has its own sender and reader, whose messages cross every shard."""

    @contextmanager
    def setup(testbed: Testbed) -> Iterator[Case]:
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster(testbed.new_folder(), shards=count, replicas=0))
            servers = [stack.enter_context(testbed.own_server(redis=cluster)) for _ in range(count)]
            processes = {
                "broker": [psutil.Process(server.pid) for server in servers],
                "redis": [psutil.Process(node.process.pid) for node in cluster.servers],
            }
            jobs = [_spread(cluster, named(Job(), server.url)) for server in servers]

            def run(total: int) -> Figures:
                shares = [replace(job, count=max(1, total // count)) for job in jobs]
                return timed_afresh(testbed.settings, native, shares, processes)

            yield sized_case(testbed.settings, run, PROBE, jobs[0])

    return setup


def declare(client: Client, job: Job) -> None:
    client.declare_exchange(job.exchange, job.handler)
    for name, pattern in job.patterns():
        with client.channel(name) as channel:
            channel.bind((job.exchange, pattern))


def depth(client: Client, channel: str) -> tuple[int, int]:
    """How many of a channel's messages are ready, and how many are in flight."""
    listing = next(each for each in client.channels() if each["name"] == channel)
    return listing["ready"], listing["in_flight"]


def _afresh(testbed: Testbed, server: Server, shape: Job) -> Case:
    processes, job = processes_of(server), named(shape, server.url)
    return sized_case(
        testbed.settings,
        lambda count: timed_afresh(testbed.settings, native, [replace(job, count=count)], processes),
        PROBE,
        job,
    )


def _continuing(testbed: Testbed, server: Server, client: Client, job: Job) -> Case:
    """Runs on one channel, each numbering its messages on from the last."""
    processes, first = processes_of(server), job.first

    def run(count: int) -> Figures:
        nonlocal first
        figures = timed(testbed.settings, native, [replace(job, first=first, count=count)], processes)
        first += count
        if (left := sum(depth(client, job.channels[0]))) != job.backlog:
            raise RunFailed(f"the channel holds {left:,} messages, not {job.backlog:,}")
        return figures

    return sized_case(testbed.settings, run, PROBE, job)


def _spread(cluster: Cluster, job: Job) -> Job:
    candidates = (f"{job.exchange}.{number}" for number in itertools.count())
    homes = itertools.islice(itertools.cycle(cluster.servers), SHARDED_CHANNELS)
    names = [next(name for name in candidates if cluster.owner(cluster.slot(f"/:{name}")) is home) for home in homes]
    return replace(job, channels=tuple(names))


@contextmanager
def _idle_readers(url: str, channels: Sequence[str]) -> Iterator[None]:
    """A connection for each channel, waiting for a message that never comes."""
    connected: Future[None] = Future()
    dismissed: Future[None] = Future()

    async def wait() -> None:
        async with AsyncExitStack() as stack:
            for name in channels:
                client = await stack.enter_async_context(AsyncClient(url))
                channel = await stack.enter_async_context(client.channel(name))
                stack.callback(asyncio.create_task(channel.receive()).cancel)
            connected.set_result(None)
            await asyncio.wrap_future(dismissed)

    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(asyncio.run, wait())
        try:
            next(as_completed([connected, waiting])).result()
            yield
        finally:
            dismissed.set_result(None)
        waiting.result()
