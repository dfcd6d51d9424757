"""Each tick is stored once, wherever a broker stops. The brokers are in this process, on a real Redis."""

import asyncio

import pytest

from redmq_client.protocol.envelope import Send
from redmq_server.model.elements import decode_element
from redmq_server.store import schedules as store
from tests.broker.inside import open_session, running, until
from tests.support.redis import RedisServer


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        yield redis


async def numbers(session, channel):
    return [int.from_bytes(decode_element(each).id[8:]) for each in await session.peek(channel, 0, 500)]


async def ticked(schedules, count):
    while next(iter((await schedules.find()).values())).ticks < count:
        await asyncio.sleep(0.02)


def test_three_brokers_send_each_tick_once(redis):
    async def scenario():
        async with running(redis) as one, running(redis), running(redis):
            session = await open_session(one)
            schedules = one.schedules("guest", session.vhost)
            await schedules.put("beat", Send("channel", "q", b"x"), every=0.1)
            await ticked(schedules, 9)
            assert await schedules.remove("beat")
            found = await numbers(session, "q")
            assert len(found) >= 8
            assert found == list(range(1, len(found) + 1))
            assert not redis.client().exists(store.KEYS[1])

    asyncio.run(scenario())


@pytest.mark.parametrize("step", ["pinned", "stored"])
def test_a_tick_that_one_broker_leaves_halfway_is_finished_by_another_along_the_same_route(redis, monkeypatch, step):
    swap, stuck = store.swap, []

    async def scenario():
        async with running(redis) as first:

            async def swap_and_hang(link, record, seen=b"", new=b""):
                pins, unpins = b"pinned" in new, b"pinned" in seen
                result = await swap(link, record, seen, new) if link is not first.link or not unpins else None
                if link is first.link and (pins if step == "pinned" else unpins):
                    stuck.append(step)
                    await asyncio.Future()
                return result

            monkeypatch.setattr(store, "swap", swap_and_hang)
            session = await open_session(first)
            await session.declare_channel("q")
            schedules = first.schedules("guest", session.vhost)
            await schedules.put("beat", Send("channel", "q", b"x"), every=0.1)
            await until(lambda: stuck)
            assert await numbers(session, "q") == ([] if step == "pinned" else [1])
            await schedules.put("beat", Send("channel", "other", b"x"), every=0.1)
            async with running(redis):
                await ticked(schedules, 3)
                assert await numbers(session, "q") == [1]
                assert (await numbers(session, "other"))[0] == 2

    asyncio.run(scenario())
