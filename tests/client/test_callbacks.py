"""Calling a generator function runs none of it, so `consume` would ack work that was never done."""

import asyncio

import pytest

from redmq_client import AsyncClient, Client, Invalid


def generator(message):
    yield


async def async_generator(message):
    yield


@pytest.mark.parametrize("callback", [generator, async_generator])
def test_a_callback_that_yields_is_refused_and_acks_nothing(server, name, callback):
    async def consume():
        async with AsyncClient(server.url) as worker:
            await asyncio.wait_for(worker.channel(name).consume(callback), 2)

    with Client(server.url) as client:
        client.send("job", name)
        with pytest.raises(Invalid, match="yield"):
            asyncio.run(consume())
        with pytest.raises(Invalid, match="yield"):
            client.channel(name).consume(callback)
        assert [message.body for message in client.peek(name)] == ["job"]
