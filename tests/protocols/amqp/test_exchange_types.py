"""Exchange types that a plain RabbitMQ lacks: handlers written in Python, and delayed messages."""

import time

import pika
import pytest

from redmq_client import Client
from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.test_tutorials import bodies
from tests.support.server import Server

PLUGIN = """
from redmq_server import Channel, router

@router.route
class by_size:
    def route(self, address, message):
        if message.body == "crash":
            raise ValueError("a fault in the plugin")
        size = "large" if len(message.body) > 3 else "small"
        return {address: [each.destination for each in self.router.bindings(address.exchange) if each.key == size]}
"""


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "by_size.py").write_text(PLUGIN)
    with Server(folder, plugins=[folder / "by_size.py"]) as server:
        yield server


def test_a_handler_is_an_exchange_type(with_plugin, connect, name):
    channel = connect(with_plugin)
    channel.exchange_declare(name, exchange_type="by_size")
    for size in ("small", "large"):
        channel.queue_declare(name + size)
        channel.queue_bind(name + size, name, size)
    for body in ("a", "abcd", "b"):
        channel.basic_publish(name, "", body)
    assert bodies(channel, name + "small", 2) == [b"a", b"b"]
    assert bodies(connect(with_plugin), name + "large", 1) == [b"abcd"]


def test_a_failing_handler_is_a_nack_or_else_its_message_is_kept(with_plugin):
    with Lab(with_plugin.amqp_port) as lab:
        channel = lab.channel()
        channel.publish("", "crash", exchange="by_size", content_type="text/plain")
        channel.confirm()
        channel.publish("", "fine", "crash", "fine", exchange="by_size", content_type="text/plain")
        assert [event.name for event in channel.take(3)] == ["basic.ack", "basic.nack", "basic.ack"]
    with Client(with_plugin.url) as client:
        [kept] = client.peek("redmq.failed")
    assert kept.body == "crash"
    assert "by_size" in kept.deaths[0].error


def test_a_delayed_exchange_holds_each_message_for_its_header(server, connect, name):
    channel = connect(server)
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "topic"})
    channel.queue_declare(name)
    channel.queue_bind(name, name, "a.*")
    sent = time.monotonic()
    for body, headers in (("next year", {"x-delay": 365 * 86_400_000}), ("soon", {"x-delay": 300}), ("now", None)):
        channel.basic_publish(name, "a.b", body, pika.BasicProperties(headers=headers))
    assert sorted(bodies(channel, name, 2)) == [b"now", b"soon"]
    assert time.monotonic() - sent >= 0.3
    assert channel.basic_get(name)[0] is None


@pytest.mark.parametrize("arguments", [{}, {"x-delayed-type": 5}, {"x-delayed-type": "x-delayed-message"}])
def test_a_delayed_exchange_needs_a_type_to_route_by(server, connect, name, arguments):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="x-delayed-type"):
        connect(server).exchange_declare(name, "x-delayed-message", arguments=arguments)
