"""Cursors: moved by acks, and had by one reader at a time."""

import pytest

from redmq_client.protocol.errors import Conflict, DeliveryLost
from tests.broker.inside import open_session, running, until
from tests.streams.helpers import cursors, follow, new_stream


def test_a_cursor_stays_at_the_first_message_that_is_not_acked(play):
    async def scenario(broker, session):
        name = await new_stream(session, 10)
        log = await follow(session, name, 2, "billing")
        await until(lambda: len(log.got) == 8)
        log.reader.ack([1, 2, 4, 5, 99])
        await log.reader.flush()
        status = (await cursors(session, name))["billing"]
        assert (status.offset, status.lag, status.active, log.reader.held) == (4, 6, True, 4)
        log.reader.ack([3])
        await log.reader.close()
        assert (await follow(session, name, "next", "billing", credit=0)).reader.position == 7

    play(scenario)


def test_others_stand_by_in_turn_on_any_broker(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session, 9)
        async with running(redis) as other:
            there = await open_session(other)
            logs = [await follow(each, name, cursor="c", credit=3) for each in (session, there, there)]
            for turn, log in enumerate(logs):
                await until(lambda log=log: len(log.got) == 3, timeout=2)
                assert log.offsets == [2 * turn, 2 * turn + 1, 2 * turn + 2]
                assert all(later.reader.standing_by and not later.got for later in logs[turn + 1 :])
                log.reader.ack([1, 2])
                await log.reader.close()

    play(scenario)


def test_an_evicted_reader_no_longer_moves_its_cursor(play, redis):
    async def scenario(broker, session):
        name = await new_stream(session, 9)
        frozen = await follow(session, name, cursor="c")
        await until(lambda: len(frozen.got) == 9)
        async with running(redis) as other:
            there = await open_session(other)
            heir = await follow(there, name, cursor="c")
            await other.queues.open_any(there.vhost, name).evict([frozen.reader.id])
            frozen.reader.ack(frozen.tags)
            await until(lambda: frozen.error and len(heir.got) == 9)
            assert isinstance(frozen.error, DeliveryLost)
            assert (await cursors(there, name))["c"].offset == 0

    play(scenario)


def test_a_reader_that_never_acks_is_given_no_more_than_the_limit(play):
    async def scenario(broker, session):
        name = await new_stream(session, 50)
        log, free = await follow(session, name, cursor="c"), await follow(session, name)
        await until(lambda: len(free.got) == 50)
        assert len(log.got) == 20
        log.reader.ack(log.tags[:5])
        await until(lambda: len(log.got) == 25)

    play(scenario, max_in_flight=20)


def test_only_a_cursor_with_no_reader_can_be_deleted(play):
    async def scenario(broker, session):
        name = await new_stream(session, 3)
        log = await follow(session, name, 2, "a cursor")
        with pytest.raises(Conflict):
            await session.delete_cursor(name, "a cursor")
        await log.reader.close()
        assert [await session.delete_cursor(name, "a cursor") for _ in range(2)] == [True, False]
        assert (await follow(session, name, 1, "a cursor", credit=0)).reader.position == 1

    play(scenario)
