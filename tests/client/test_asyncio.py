"""What only AsyncClient has."""

import asyncio

import pytest

from redmq_client import AsyncClient, RedMQError, Unavailable
from tests.support.channels import counts, fill, listed, waiting
from tests.support.redis import free_port
from tests.support.wait import wait_until


def test_many_tasks_send_past_the_window_in_order(server, other, name):
    async def main():
        async with AsyncClient(server.url) as client:
            await asyncio.gather(*(client.send(number, name) for number in range(4500)))

    asyncio.run(main())
    assert waiting(other, name) == list(range(4500))


def test_a_slow_async_iterables_items_do_not_wait_for_the_next(server, other, name):
    async def main():
        async with AsyncClient(server.url) as client, client.channel(name) as channel:

            async def items():
                for number in range(3):
                    yield number, name
                    assert (await channel.receive(30)).body == number

            assert (await channel.send_many(items())).sent == 3

    asyncio.run(main())


def test_break_returns_what_was_read_ahead_before_the_next_call(server, other, name):
    async def main():
        async with AsyncClient(server.url) as client, client.channel(name, prefetch=5) as channel:
            async for message in channel:
                await message.ack()
                break
            assert (await channel.receive()).body == 1

    fill(other, name, 10)
    asyncio.run(main())


def test_cancelling_takes_no_message_and_costs_no_attempt(server, other, name):
    async def main():
        async with AsyncClient(server.url) as client, client.channel(name) as channel:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(channel.receive(), 0.05)
            await asyncio.to_thread(wait_until, lambda: listed(other, name)["readers"] == 0)
            await channel.send("job", name)
            started = asyncio.Event()

            async def work(message):
                started.set()
                await asyncio.sleep(60)

            worker = asyncio.create_task(channel.consume(work))
            await started.wait()
            worker.cancel()
            await asyncio.wait([worker])
            assert counts(other, name) == (1, 0)

    asyncio.run(main())
    assert other.peek(name)[0].attempt == 1


def test_a_client_connects_on_first_use_and_stays_on_that_loop(server, loop_thread):
    client = AsyncClient(server.url)
    assert loop_thread.call(client.call, "PING") == "PONG"
    with pytest.raises(RedMQError, match="event loop"):
        asyncio.run(client.call("PING"))
    loop_thread.call(client.close)


FIRST_USES = {
    "send": lambda channel: channel.send("x", channel.name),
    "send_many": lambda channel: channel.send_many([("x", channel.name)]),
    "bind": lambda channel: channel.bind(f"direct@{channel.name}"),
    "receive": lambda channel: channel.receive(0),
    "loop": lambda channel: anext(channel.messages(idle=0), None),
}


@pytest.mark.parametrize("use", FIRST_USES)
def test_a_channel_opens_with_its_options_when_first_used(server, other, name, use):
    async def main():
        async with AsyncClient(server.url) as client:
            for channel in client.channel(name, max_length=7), client.channel(max_length=7):
                await asyncio.gather(FIRST_USES[use](channel), FIRST_USES[use](channel))
                assert listed(other, channel.name)["options"]["max_length"] == 7

    asyncio.run(main())


def test_a_listener_that_was_never_opened_says_so(server, name):
    async def main():
        async with AsyncClient(server.url) as client:
            await client.listen(f"broadcast@{name}").receive(0)

    with pytest.raises(RedMQError, match="not open"):
        asyncio.run(main())


@pytest.mark.parametrize("use", FIRST_USES)
def test_a_channel_first_used_while_the_broker_is_down_works_once_it_is_up(proxy, server, other, name, use):
    async def main():
        client = AsyncClient(proxy.url)
        channel = client.channel(name, max_length=7)
        proxy.target_port = free_port()
        failures = await asyncio.gather(*(FIRST_USES[use](channel) for _ in range(3)), return_exceptions=True)
        assert list(map(type, failures)) == [Unavailable] * 3
        proxy.target_port = server.port
        await FIRST_USES[use](channel)
        await client.close()

    asyncio.run(main())
    assert listed(other, name)["options"]["max_length"] == 7
    assert len(waiting(other, name)) == use.startswith("send")


def test_a_client_that_never_connected_can_be_tried_again_on_any_loop(proxy, server, other, name):
    client = AsyncClient(proxy.url)

    async def enter(seconds=None):
        async with asyncio.timeout(seconds), client:
            return await client.call("PING")

    fill(other, name, 1)
    proxy.target_port = free_port()
    for attempt in client.purge(name), enter():
        with pytest.raises(Unavailable, match="cannot connect"):
            asyncio.run(attempt)
    proxy.target_port = server.port
    proxy.stall()
    for attempt in asyncio.wait_for(client.purge(name), 0.05), enter(0.05):
        with pytest.raises(TimeoutError):
            asyncio.run(attempt)
    proxy.resume()
    assert asyncio.run(enter()) == "PONG"
    assert waiting(other, name) == [0]
