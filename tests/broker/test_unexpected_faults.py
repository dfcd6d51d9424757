"""A fault in one send, reader or channel stays there, and only what was stored is confirmed."""

import asyncio

import pytest

from redmq_client.protocol.errors import Unavailable
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.staging import StagedSends
from redmq_server.broker.queues.base import Queue
from redmq_server.model.records import Change
from redmq_server.store import records
from redmq_server.store.commit import Commit
from redmq_server.topology.sync import Topology
from tests.broker.inside import Inbox, comes_to_rest, open_session, read, send, until


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (NewSends, "find_routes"),
        (Topology, "change"),
        (Queue, "add"),
        (Commit, "run"),
        (StagedSends, "finish"),
    ],
)
def test_an_unexpected_fault_fails_one_send_and_no_later_one(play, name, monkeypatch, owner, method):
    original = getattr(owner, method)

    def faulty(*arguments, **keywords):
        monkeypatch.undo()
        if method == "add":
            original(*arguments)
        raise RuntimeError("planted")

    async def scenario(broker, session):
        await comes_to_rest(broker)
        monkeypatch.setattr(owner, method, faulty)
        [outcome] = await asyncio.wait_for(send(session, name, b"first"), 10)
        assert isinstance(outcome, Unavailable)
        await session.declare_channel(name)
        assert await send(session, name, b"second") == [1]
        assert sum(b"second" in element for element in await session.peek(name, 0, 10)) == 1

    play(scenario)


def test_a_receiver_that_raises_costs_the_other_readers_nothing(play, name):
    class Faulty(Inbox):
        def deliver(self, first_tag, elements):
            raise RuntimeError("planted")

    async def scenario(broker, session):
        await session.declare_channel(name)
        (await (await open_session(broker)).read(name, Faulty())).grant(1)
        _, inbox = await read(session, name, 10)
        await send(session, name, b"a", b"b")
        await until(lambda: len(inbox.held) == 2 or inbox.error, timeout=10)
        assert sorted(inbox.held.values()) == [b"a", b"b"]

    play(scenario)


def test_a_damaged_channel_does_not_hide_that_a_commit_stored_nothing(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name)
        await session.declare_channel(f"{name}.damaged")
        await comes_to_rest(broker)
        redis.client().set(f"redmq:channel:{{/:{name}.damaged}}", "not a list")
        # As if by another broker, whose notice has yet to arrive.
        await records.amend(broker.link, records.next_entry(broker.topology.version, Change()), broker.node)
        good, bad = send(session, name, b"x"), send(session, f"{name}.damaged", b"x")
        try:
            assert await good == [1]
            assert isinstance((await bad)[0], Unavailable)
        finally:
            redis.client().delete(f"redmq:channel:{{/:{name}.damaged}}")
        assert len(await session.peek(name, 0, 10)) == 1

    play(scenario)


def test_a_send_that_a_later_channel_turned_away_is_not_confirmed(play, redis, name):
    async def scenario(broker, session):
        await session.declare_channel(name)
        redis.client().hset(f"redmq:state:{{/:{name}}}", "state", '{"generation":1000000}')
        assert isinstance((await send(session, name, b"x"))[0], Unavailable)

    play(scenario)


def test_a_damaged_channel_stops_no_listing(play, redis, name):
    async def scenario(broker, session):
        await send(session, name, b"x")
        await session.declare_channel(damaged := f"{name}.damaged")
        redis.client().set(f"redmq:channel:{{/:{damaged}}}", "not a list")
        found = await session.catalog.status([session.vhost.channel(each) for each in (damaged, name)])
        assert [status.stats.ready for status in found] == [0, 1]

    play(scenario)
