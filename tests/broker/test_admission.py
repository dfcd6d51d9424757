"""Which sends a channel, or a full Redis, lets in."""

import asyncio

from redmq_client.protocol.envelope import Extras
from redmq_client.protocol.errors import Full
from redmq_server.broker.publish import sender
from redmq_server.store.ops import Purge
from tests.broker.inside import open_session, send, until


def test_a_purge_makes_room_for_a_send_in_the_same_commit(play, name):
    async def scenario(broker, session):
        await session.declare_channel(name, {"max_bytes": 10})
        await send(session, name, b"x" * 10)
        broker.queues.open(session.vhost, name).request(Purge())
        assert await send(session, name, b"y" * 10) == [1]

    play(scenario)


def test_a_duplicate_that_is_sent_again_is_still_a_duplicate(play, name):
    async def scenario(broker, session):
        await send(session, name, b"first", extras=Extras(dedupe="key"))
        for _ in range(2):
            again = await open_session(broker, client=name)
            [duplicate] = await send(again, name, b"second", extras=Extras(dedupe="key"), first=1)
            assert duplicate.duplicate
            assert await send(again, name, b"third", first=2) == [1]
        assert len(await session.peek(name, 0, 10)) == 2

    play(scenario)


def test_closed_connections_do_not_pile_up_sends_for_a_full_redis(play, redis, name, monkeypatch):
    monkeypatch.setattr(sender, "BROKER_QUEUE_BYTES", 5000)

    async def scenario(broker, session):
        await session.declare_channel(name)
        redis.client().config_set("maxmemory", 1)
        try:
            await broker.capacity.read()
            sent = []
            for _ in range(10):
                patient = await open_session(broker, patient=True)
                sent.append(send(patient, name, b"x" * 1000))
                await patient.close(clean=False)
            await until(lambda: broker.pending.queued_bytes <= 5000, timeout=10)
        finally:
            redis.client().config_set("maxmemory", 0)
        outcomes = [outcome for [outcome] in await asyncio.gather(*sent)]
        assert (outcomes.count(1), sum(isinstance(outcome, Full) for outcome in outcomes)) == (4, 6)

    play(scenario, wait_seconds=1)
