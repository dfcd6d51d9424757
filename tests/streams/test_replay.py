"""Replaying a stream through routing."""

import contextlib

import pytest
from redis import Redis

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Conflict, Full, UnknownExchange
from redmq_server.model.elements import decode_element
from redmq_server.model.records import BindingRecord
from tests.broker.inside import read, send, until
from tests.streams.helpers import body, cursors, fill, new_stream, stats


async def replay(session, name, to, **options):
    return [progress async for progress in session.replay_stream(name, to, **options)][-1]


async def bodies(session, channel):
    reader, inbox = await read(session, channel, 10**5)
    count = await stats(session, channel)
    await until(lambda: len(inbox.held) == count.ready + count.in_flight)
    reader.ack(inbox.held)
    await reader.close()
    return list(inbox.held.values())


def test_it_keeps_keys_and_leaves_the_stream_itself_out(play):
    async def scenario(broker, session):
        name = await new_stream(session)
        await session.bind(BindingRecord("/", "topic", f"{name}.#", "channel", name))
        session.send([Send("topic", f"{name}.{key}", key.encode()) for key in ("paid", "lost", "paid")], list)
        await session.flush()
        await session.bind(BindingRecord("/", "topic", f"{name}.paid", "channel", f"{name}.new"), create=True)
        done = await replay(session, name, "topic@")
        assert (done.total, done.replayed, done.unrouted, done.resumed) == (3, 2, 1, False)
        copies, kept = await session.peek(f"{name}.new", 0, 9), await session.peek(name, 0, 9)
        assert [decode_element(each).id for each in copies] == [decode_element(each).id for each in kept[::2]]
        assert (await stats(session, name)).ready == 3

    play(scenario)


def test_a_run_that_died_before_it_moved_its_cursor_doubles_nothing(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session, 1300)
        async with contextlib.aclosing(session.replay_stream(name, f"{name}.new", 100)) as run:
            assert (await anext(run)).seen == 500
            with pytest.raises(Conflict, match="already"):
                await replay(session, name, f"{name}.new")
        # As if the broker had died between storing that page and its ack.
        client, key, field = Redis.from_url(redis.url), f"redmq:cursors:{{/:{name}}}", f"replay:{name}.new"
        client.hset(key, field, client.hget(key, field).replace(b"600 ", b"100 ", 1))
        done = await replay(session, name, f"{name}.new")
        assert (done.resumed, done.first_offset, done.seen) == (True, 100, 1200)
        assert (await replay(session, name, f"channel@{name}.new")).total == 0
        assert await bodies(session, f"{name}.new") == [body(number) for number in range(100, 1300)]
        assert (await replay(session, name, f"{name}.new", start=1290, again=True)).replayed == 10

    play(scenario)


def test_a_full_channel_stops_it_with_no_gap(play):
    async def scenario(broker, session):
        name, sent, got = await new_stream(session), [b"a" * 60, b"b" * 60, b"c", b"d" * 60, b"e"], []
        await send(session, name, *sent)
        await session.declare_channel(f"{name}.small", {"max_bytes": 100})
        for channel in (f"{name}.small", f"{name}.large"):
            await session.bind(BindingRecord("/", "topic", name, "channel", channel), create=True)
        for offset in (1, 3):
            with pytest.raises(Full, match=f"stopped at offset {offset}"):
                await replay(session, name, f"topic@{name}")
            got += await bodies(session, f"{name}.small")
        await replay(session, name, f"topic@{name}")
        assert got + await bodies(session, f"{name}.small") == sent == await bodies(session, f"{name}.large")

    play(scenario)


def test_it_counts_what_retention_removed_and_names_a_bad_address(play):
    async def scenario(broker, session):
        name = await new_stream(session, 10, 10, retain_bytes=100)
        with pytest.raises(UnknownExchange):
            await replay(session, name, "no-such@")
        assert not await cursors(session, name)
        await replay(session, name, f"{name}.new")
        await fill(session, name, range(10, 25), 10)
        done = await replay(session, name, f"{name}.new")
        assert (done.total, done.missed, done.replayed) == (15, 5, 10)

    play(scenario)
