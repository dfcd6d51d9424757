"""A job's sender and reader on RedMQ's public client."""

import asyncio
import itertools
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

from redmq_client import AsyncChannel, AsyncClient, Client, Message, NotFound, SendOptions
from redmq_server.cli.load.job import Arrivals, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch

# A reader that has had nothing for this long stops, and its check then says how many are missing.
IDLE_SECONDS = 30

Pairs = Iterator[tuple[bytes, str]]


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    """Make the job's exchange and channels. Afterwards check that every ack counted, and delete them."""
    with Client(job.url) as client:
        client.declare_exchange(job.exchange, job.handler)
        try:
            for name, pattern in job.patterns():
                options: dict[str, Any] = {"ack_timeout": job.ack_timeout} if job.ack_timeout else {}
                with client.stream(name) if job.stream else client.channel(name, **options) as channel:
                    channel.bind((job.exchange, pattern))
            yield
        finally:
            left = 0
            for name in job.channels:
                with suppress(NotFound):
                    left += client.delete_channel(name)
            client.delete_exchange(job.exchange)
    if left and not job.stream:
        raise RunFailed(f"{left:,} messages were left in the channels")


def pairs(job: Job) -> Pairs:
    return zip(job.bodies(), job.keys(f"{job.exchange}@"), strict=False)


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    messages = pairs(job)
    if job.pace:
        asyncio.run(_send_paced(job, job.pace, messages, stopwatch))
    elif job.connections > 1:
        asyncio.run(_send_on_many_connections(job, messages, stopwatch))
    else:
        with Client(job.url) as client, stopwatch:
            if job.groups:
                groups = itertools.cycle([SendOptions(group=f"group{number}") for number in range(job.groups)])
                client.send_many(zip(job.bodies(), job.keys(f"{job.exchange}@"), groups, strict=False))
            elif job.window > 1:
                client.send_many(messages)
            else:
                for body, address in messages:
                    client.send(body, address)
    return {}


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    arrivals = Arrivals(job)
    if len(job.channels) > 1:
        asyncio.run(_read_many_channels(job, arrivals, stopwatch))
        return arrivals.check()
    if job.stream:
        with Client(job.url) as client, client.stream(job.channels[0], prefetch=job.prefetch) as stream, stopwatch:
            for message in stream.read("first", limit=job.count, idle=IDLE_SECONDS):
                arrivals.add(message.body)
                message.ack()
        return arrivals.check()
    with Client(job.url) as client:
        channel = client.channel(job.channels[0], prefetch=job.prefetch)
        # Leaving the channel waits until the acks are stored, so that is timed too.
        with stopwatch, channel:
            messages = channel.messages(limit=job.count, idle=IDLE_SECONDS)
            for message in _shuffled(messages, job.prefetch // 2) if job.shuffle_acks else messages:
                arrivals.add(message.body)
                message.ack()
    return arrivals.check()


def _shuffled(messages: Iterable[Message], pool_size: int) -> Iterator[Message]:
    """Each message displaces a random one of those held, so that no batch of acks is a neat run."""
    pool: list[Message] = []
    for message in messages:
        if len(pool) < pool_size:
            pool.append(message)
        else:
            slot = int(random.random() * pool_size)
            yield pool[slot]
            pool[slot] = message
    yield from pool


async def _send_paced(job: Job, pace: int, messages: Pairs, stopwatch: Stopwatch) -> None:
    """No send waits for an earlier confirm: a slow one would otherwise hide the delay that it causes."""

    async def send_next() -> None:
        await client.send(*next(messages))

    async with AsyncClient(job.url) as client:
        with stopwatch:
            started = time.monotonic()
            async with asyncio.TaskGroup() as sends:
                for number in range(job.count):
                    await asyncio.sleep(started + number / pace - time.monotonic())
                    sends.create_task(send_next())


async def _send_on_many_connections(job: Job, messages: Pairs, stopwatch: Stopwatch) -> None:
    async def send_each(client: AsyncClient) -> None:
        for body, address in messages:
            await client.send(body, address)

    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(AsyncClient(job.url)) for _ in range(job.connections)]
        with stopwatch:
            await asyncio.gather(*map(send_each, clients))


async def _read_many_channels(job: Job, arrivals: Arrivals, stopwatch: Stopwatch) -> None:
    async def read_channel(channel: AsyncChannel, share: int) -> None:
        async for message in channel.messages(limit=share, idle=IDLE_SECONDS):
            arrivals.add(message.body)
            await message.ack()
        await channel.close()

    shares = {name: share for name, share in job.shares().items() if share}
    async with AsyncClient(job.url) as client, asyncio.TaskGroup() as group:
        channels = [await client.channel(name, prefetch=job.prefetch) for name in shares]
        readers = [group.create_task(read_channel(channel, shares[channel.name])) for channel in channels]
        # Subscribing is set-up, so it is done before the clock starts.
        while shares.keys() - {each["name"] for each in await client.channels() if each["readers"]}:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        with stopwatch:
            await asyncio.gather(*readers)
