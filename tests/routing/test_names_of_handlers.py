"""An AMQP exchange may have a built-in handler's name, with any type."""

import pika
import pytest

from redmq_client import Client, Conflict
from tests.support.wait import wait_until


@pytest.fixture
def vhost(server, client, name):
    """A native client and an AMQP channel in a virtual host of their own."""
    client.add_vhost(name)
    with (
        Client(f"{server.url}/{name}") as native,
        pika.BlockingConnection(pika.URLParameters(server.amqp_url.replace("%2F", name))) as connection,
    ):
        channel = connection.channel()
        channel.confirm_delivery()
        yield native, channel


def bodies(client, channel):
    return [message.body for message in client.peek(channel)]


@pytest.mark.parametrize("exchange", ["broadcast", "channel", "hash", "topic", "fanout"])
def test_it_is_declared_used_and_deleted_like_any_other(vhost, exchange):
    native, amqp = vhost
    amqp.exchange_declare(exchange, "fanout")
    amqp.queue_declare("q")
    amqp.queue_bind("q", exchange, "other")
    amqp.basic_publish(exchange, "key", b"x")
    assert amqp.basic_get("q", auto_ack=True)[0].exchange == exchange
    amqp.exchange_delete(exchange)
    assert [each["handler"] for each in native.exchanges() if each["name"] == exchange] == [exchange]
    assert not native.bindings()


def test_native_addresses_keep_their_meaning(vhost):
    native, amqp = vhost
    amqp.queue_declare("q")
    with native.listen("channel@#") as tap, native.listen("broadcast@news") as listener:
        for exchange in ("channel", "broadcast"):
            amqp.exchange_declare(exchange, "fanout")
            amqp.queue_bind("q", exchange)
            amqp.basic_publish(exchange, "news", exchange.encode())
        native.send("live", "broadcast@news")
        native.send("stored", "jobs")
        assert listener.receive(timeout=30).body == "live"
        native.channel("jobs").receive(timeout=30).reject()
        assert tap.receive(timeout=30).body == "stored"
        wait_until(lambda: any(each["name"] == "jobs.dead" and each["ready"] for each in native.channels()))
    assert bodies(native, "q") == [b"channel", b"broadcast"]


def test_an_amqp_queues_dead_letters_go_to_the_declared_one(vhost):
    native, amqp = vhost
    amqp.exchange_declare("broadcast", "fanout")
    amqp.queue_declare("dead")
    amqp.queue_bind("dead", "broadcast")
    amqp.queue_declare("q", arguments={"x-dead-letter-exchange": "broadcast", "x-message-ttl": 0})
    amqp.basic_publish("", "q", b"x")
    assert wait_until(lambda: bodies(native, "dead")) == [b"x"]


def test_it_cannot_take_the_place_of_one_that_is_in_use_nor_be_declared_natively(vhost):
    native, amqp = vhost
    with pytest.raises(Conflict):
        native.declare_exchange("broadcast", "fanout", arguments={"a": 1})
    native.bind("topic@a.*", channel="q")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"406.*in use"):
        amqp.exchange_declare("topic", "direct")
