"""A dead letter is stored once, wherever its move is cut short."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import DeliveryLost, Full
from tests.support.channels import ready, wait_for_messages, waiting
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.server import Server


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def survivor(redis, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("survivor"), redis=redis) as broker:
        yield broker


@pytest.mark.parametrize("change", ["address", pytest.param("limit", marks=pytest.mark.slow)])
def test_a_broker_dies_after_storing_one_and_then_its_address_changes(
    redis, survivor, start_server, connect, name, change
):
    other, first, second = connect(survivor), f"{name}.first", f"{name}.second"
    other.channel(first)
    other.channel(name, dead_letter=first)
    with Proxy(redis.port) as proxy, socket.create_server(("127.0.0.1", 0)) as silent:
        victim = start_server(redis=f"redis://127.0.0.1:{proxy.port}")
        client = connect(victim, survivor)
        client.send("marked body", name)
        message = client.channel(name).receive(30)
        # Once the reply is cut, the victim does not reach Redis again.
        proxy.target_port = silent.getsockname()[1]
        cut = proxy.cut_next_reply(after=b"marked body")
        message.reject()
        assert cut.wait(30)
        victim.kill()
    with contextlib.suppress(DeliveryLost):
        client.close()
    assert waiting(other, first) == ["marked body"]
    if change == "address":
        other.channel(name, dead_letter=second)
    else:
        other.channel(first, max_length=1)
    # A deletion waits for the channel's dead letters.
    other.delete_channel(name)
    assert [ready(other, each) for each in (first, second, f"{name}.dead")] == [1, 0, 0]


@pytest.mark.parametrize("room", [False, True], ids=["still full", "room by then"])
def test_a_refusal_that_is_repeated_after_a_reconnect_makes_one_dead_letter(survivor, connect, name, room):
    other = connect(survivor)
    other.channel(name, max_length=1, overflow="reject-dead-letter")
    with Proxy(survivor.port) as proxy, Proxy(survivor.port) as gate, ThreadPoolExecutor() as pool:
        client = connect(proxy)
        client.send("first", name)
        cut = proxy.cut_next_reply(after=b"second")
        # The client's next connection waits here until it is let through.
        gate.stall()
        proxy.target_port = gate.port
        sending = pool.submit(client.send, "second", name)
        assert cut.wait(30)
        if room:
            other.purge(name)
        gate.resume()
        with contextlib.suppress(Full):
            sending.result()
        client.close()
    wait_for_messages(other, f"{name}.dead", 1)
    assert "second" not in waiting(other, name)
    other.delete_channel(name)
    assert waiting(other, f"{name}.dead") == ["second"]
