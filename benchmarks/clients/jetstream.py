"""NATS JetStream through nats-py: a stream on file, asynchronous publishes and a durable push consumer."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import nats
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, StorageType

from redmq_server.cli.load.job import Arrivals, Figures, Job, RunFailed
from redmq_server.cli.load.race import Stopwatch

CONSUMER = "reader"


@contextmanager
def prepared(job: Job) -> Iterator[None]:
    asyncio.run(_create(job))
    try:
        yield
    finally:
        left = asyncio.run(_delete(job))
    if left:
        raise RunFailed(f"{left:,} messages were not acked")


def send(job: Job, stopwatch: Stopwatch) -> Figures:
    return asyncio.run(_send(job, stopwatch))


def read(job: Job, stopwatch: Stopwatch) -> Figures:
    return asyncio.run(_read(job, stopwatch))


async def _create(job: Job) -> None:
    async with await nats.connect(job.url) as connection:
        streams = connection.jetstream()
        await streams.add_stream(name=job.exchange, subjects=[f"{job.exchange}.orders.>"], storage=StorageType.FILE)
        consumer = ConsumerConfig(
            durable_name=CONSUMER,
            deliver_subject=connection.new_inbox(),
            ack_policy=AckPolicy.EXPLICIT if job.ack_every == 1 else AckPolicy.ALL,
            max_ack_pending=job.prefetch,
        )
        await streams.add_consumer(job.exchange, consumer)


async def _delete(job: Job) -> int:
    async with await nats.connect(job.url) as connection:
        streams = connection.jetstream()
        # The server applies acks a moment after it has read them.
        for _ in range(50):
            state = await streams.consumer_info(job.exchange, CONSUMER)
            if not (left := (state.num_pending or 0) + (state.num_ack_pending or 0)):
                break
            await asyncio.sleep(0.02)
        await streams.delete_stream(job.exchange)
        return left


async def _send(job: Job, stopwatch: Stopwatch) -> Figures:
    async with await nats.connect(job.url) as connection:
        streams = connection.jetstream(publish_async_max_pending=job.window)
        messages = zip(job.bodies(), job.keys(f"{job.exchange}."), strict=False)
        with stopwatch:
            # A refused message never reaches the reader, whose check then fails.
            for body, subject in messages:
                await streams.publish_async(subject, body)
            await streams.publish_async_completed()
    return {}


async def _read(job: Job, stopwatch: Stopwatch) -> Figures:
    arrivals, finished, taken = Arrivals(job), asyncio.Event(), 0

    async def take(message: Msg) -> None:
        nonlocal taken
        taken += 1
        last = arrivals.add(message.data)
        if last or taken % job.ack_every == 0:
            await message.ack()
        if last:
            finished.set()

    async with await nats.connect(job.url) as connection:
        subject = f"{job.exchange}.orders.>"
        await connection.jetstream().subscribe(subject, cb=take, durable=CONSUMER, stream=job.exchange, manual_ack=True)
        await connection.flush()
        with stopwatch:
            await finished.wait()
            await connection.flush()
    return arrivals.check()
