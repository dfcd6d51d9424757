"""Appending to a stream, and reading it from an offset or a time."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from redis import Redis

from redmq_client.protocol.envelope import Extras, Send
from redmq_client.protocol.errors import Conflict, Invalid, NotFound
from redmq_server.model.elements import decode_element
from redmq_server.model.sending import SendMode
from tests.broker.inside import open_session, read, running, send, until
from tests.streams.helpers import body, fill, follow, new_stream, stats


def test_each_reader_goes_at_its_own_pace_from_its_own_start(play):
    async def scenario(broker, session):
        name = await new_stream(session, 3000, 300)
        logs = [await follow(session, name, start) for start in ("first", 1234, "last", "next")]
        slow = await follow(session, name, credit=7)
        await fill(session, name, range(3000, 3010), 300)
        await until(lambda: slow.offsets and all(log.offsets[-1:] == [3009] for log in logs))
        for log, first in zip(logs, (0, 1234, 2999, 3000), strict=True):
            assert log.got == [(number, body(number, 300)) for number in range(first, 3010)]
        assert slow.offsets == list(range(7))
        counted = await stats(session, name)
        assert (counted.ready, counted.bytes, counted.next_offset, counted.consumers) == (3010, 903_000, 3010, 5)

    play(scenario)


def test_a_time_starts_at_the_first_message_since(play):
    async def scenario(broker, session):
        name, moments = await new_stream(session), []
        for first in range(0, 2400, 400):
            await asyncio.sleep(0.003)
            moments.append(datetime.now(UTC))
            await fill(session, name, range(first, first + 400), 200)
        moments += [datetime.now(UTC) + timedelta(days=1), datetime(1960, 1, 1, tzinfo=UTC)]
        found = [(await follow(session, name, moment, credit=0)).reader.position for moment in moments]
        assert found == [0, 400, 800, 1200, 1600, 2000, 2400, 0]

    play(scenario)


def test_readers_on_another_broker_are_woken(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session)
        async with running(redis) as other:
            log = await follow(await open_session(other), name)
            for number in range(20):
                await send(session, name, body(number))
                await until(lambda count=number + 1: len(log.got) == count, timeout=2)

    play(scenario)


def test_a_repeated_send_is_stored_once(play):
    async def scenario(broker, session):
        name = await new_stream(session)
        first = await open_session(broker, "client")
        log = await follow(session, name)
        await send(first, name, b"a", b"b", first=1)
        await send(first, name, b"b", b"c", first=2)
        await send(session, name, b"d", b"again", extras=Extras(dedupe="d"))
        await send(session, name, b"e")
        await until(lambda: len(log.got) >= 5)
        assert log.got == list(enumerate([b"a", b"b", b"c", b"d", b"e"]))

    play(scenario)


def test_only_a_delay_changes_the_order(play):
    async def scenario(broker, session):
        name = await new_stream(session)
        log = await follow(session, name)
        await send(session, name, b"late", extras=Extras(delay=0.4, group="g", ttl=0.001))
        await send(session, name, b"withdrawn", extras=Extras(delay=60))
        for extras in (Extras(ttl=0), Extras(group="g"), Extras(group="g"), Extras(priority=9)):
            await send(session, name, b"now", extras=extras)
        await until(lambda: len(log.got) == 5)
        assert [each for _, each in log.got] == [b"now"] * 4 + [b"late"]
        [waiting] = await session.jobs.delayed(name, 0, 10)
        assert await session.jobs.cancel(name, decode_element(waiting.element).id.hex())
        assert (await stats(session, name)).delayed == 0

    play(scenario)


def test_a_transaction_reaches_a_stream_and_a_channel_or_neither(play):
    async def scenario(broker, session):
        name = await new_stream(session)
        for last in (Send("nowhere", "", b"x"), Send("channel", f"{name}.plain", b"x")):
            done = asyncio.get_running_loop().create_future()
            session.send([Send("channel", name, b"x"), last], done.set_result, mode=SendMode.TRANSACTION)
            await done
        assert [(await stats(session, each)).ready for each in (name, f"{name}.plain")] == [1, 1]

    play(scenario)


def test_a_plain_redis_client_can_xread_it(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session, 3)
        [(_, entries)] = Redis.from_url(redis.url, protocol=2).xread({f"redmq:stream:{{/:{name}}}": 0})
        found = [(key.split(b"-")[0], decode_element(fields[b"element"]).content.body) for key, fields in entries]
        assert found == [(b"0", b"0"), (b"1", b"1"), (b"2", b"2")]

    play(scenario)


def test_a_purge_keeps_the_offsets_and_a_deletion_keeps_nothing(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session, 5)
        assert [decode_element(each).content.body for each in await session.peek(name, 3, 9)] == [b"3", b"4"]
        assert await session.purge(name) == 5
        await send(session, name, b"new")
        log = await follow(session, name, cursor="c")
        await until(lambda: log.got)
        assert log.got == [(5, b"new")]
        for condition in ("if_empty", "if_unused"):
            with pytest.raises(Conflict):
                await session.delete_channel(name, **{condition: True})
        assert await session.delete_channel(name) == 1
        assert isinstance(log.error, NotFound)
        assert Redis.from_url(redis.url).keys(f"*{name}*") == []
        await session.declare_channel(name, {"stream": True})
        assert (await follow(session, name, "next", "c")).reader.position == 0

    play(scenario)


def test_mistakes_are_named(play):
    async def scenario(broker, session):
        name = await new_stream(session, 2)
        await session.declare_channel(plain := f"{name}.plain")
        for attempt, error, words in [
            (follow(session, name, 3), Invalid, "next message will have 2"),
            (follow(session, name, -1), Invalid, "a start is"),
            (follow(session, name, True), Invalid, "a start is"),
            (follow(session, name, cursor=""), Invalid, "cursor name"),
            (follow(session, plain), Invalid, "not a stream"),
            (read(session, name, 1), Invalid, "is a stream"),
            (session.jobs.pause(name), Invalid, "is a stream"),
            (session.declare_channel(name, {"ttl": 1}), Invalid, "no option 'ttl'"),
            (session.declare_channel(name, {"stream": False}), Conflict, "is a stream"),
            (session.declare_channel(plain, {"retain": 1}), Invalid, "not a stream"),
            (session.declare_channel(plain, {"stream": True}), Conflict, "not a stream"),
            (session.declare_channel(None, {"stream": True}), Invalid, "private"),
        ]:
            with pytest.raises(error, match=words):
                await attempt
        assert (await stats(session, name)).consumers == 0

    play(scenario)
