"""A publish without confirms that fails is kept in `redmq.failed`, and costs those behind it nothing."""

from pathlib import Path

import pika
import pytest

from tests.broker.outside import amqp
from tests.support.channels import browse, ready, reject_all, wait_for_messages
from tests.support.server import Server
from tests.support.wait import wait_until

FAILED = "redmq.failed"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), plugins=[Path(__file__).with_name("plugins.py")]) as server:
        yield server


def publish_fifty(server, exchange, key):
    with amqp(server) as connection:
        channel = connection.channel()
        for number in map(str, range(50)):
            channel.basic_publish(exchange, key, number, pika.BasicProperties(headers={"number": number}))
        # This would raise if the channel had been closed.
        channel.queue_declare(key, passive=True)


def numbers(client, name):
    return [int(message.headers["number"]) for message in browse(client, name)]


def test_a_publish_that_a_plugin_raises_on_is_kept_and_can_be_replayed(server, client, name):
    client.channel(name)
    server.redis().set(f"{name}.refused", "9")
    publish_fifty(server, "picky", name)
    [failed] = wait_for_messages(client, FAILED, 1)
    assert "not this one" in failed.death.error
    wait_until(lambda: ready(client, name) == 49)
    assert numbers(client, name) == [*range(9), *range(10, 50)]

    assert client.replay(FAILED)["failed"] == 1
    assert numbers(client, FAILED) == [9]
    server.redis().delete(f"{name}.refused")
    assert client.replay(FAILED)["replayed"] == 1
    assert (numbers(client, name)[49:], numbers(client, FAILED)) == ([9], [])


def test_what_a_full_channel_refuses_is_kept_and_replayed_to_it_alone(server, client, name):
    client.declare_exchange(name, "fanout")
    client.channel(name, max_length=9).bind(f"{name}@")
    client.channel(f"{name}.roomy").bind(f"{name}@")
    publish_fifty(server, name, name)
    wait_for_messages(client, FAILED, 41)
    assert (numbers(client, name), numbers(client, FAILED)) == ([*range(9)], [*range(9, 50)])

    client.channel(name, max_length=None)
    assert client.replay(FAILED)["replayed"] == 41
    assert numbers(client, name) == numbers(client, f"{name}.roomy") == [*range(50)]


@pytest.mark.parametrize("size", [10, pytest.param(100_000, marks=pytest.mark.slow)])
def test_dead_letters_in_a_slow_plugin_hold_up_no_others(start_server, connect, name, size):
    server = start_server(plugins=[Path(__file__).with_name("plugins.py")])
    client = connect(server)
    for number in range(8):
        channel = client.channel(f"{name}.{number}", dead_letter=f"slow@{name}.slow")
        client.send_many([(bytes(size), channel.name)] * 15)
        client.channel(channel.name, ttl=0.001)
    wait_until(lambda: server.redis().get("slow.calls"))
    client.send(bytes(size), name)
    reject_all(client.channel(name), 1)
    wait_for_messages(client, f"{name}.dead", 1)
    # None of the eight has had to finish first.
    assert ready(client, f"{name}.slow") < 15
    client.close()
    server.kill()
