"""Exchanges that have a handler's name, as RabbitMQ's users are free to make."""

import json

import pika
import pytest

from redmq_client import Client, Conflict
from tests.protocols.http.api import Api

TYPES = {"broadcast": "fanout", "channel": "direct", "hash": "topic", "topic": "direct", "direct": "direct"}
FILE = {
    "exchanges": [{"name": name, "type": kind} for name, kind in TYPES.items()],
    "queues": [{"name": "bound"}, {"name": "key"}],
    "bindings": [{"source": name, "destination": "bound", "routing_key": "key"} for name in TYPES],
}


@pytest.fixture
def api(server, name):
    return Api(server).new_vhost(name)


def bodies(client, channel):
    return [message.body for message in client.peek(channel)]


def test_they_are_imported_and_exported_and_native_addresses_keep_their_meaning(api, connect):
    assert api.load(**FILE)["created"] == {"exchanges": 5, "queues": 2, "bindings": 5}
    exported = api.get("definitions/~")
    assert {exchange["name"]: exchange["type"] for exchange in exported["exchanges"]} == TYPES
    assert api.load(**exported)["unchanged"] == {"exchanges": 5, "queues": 2, "bindings": 5}
    channel = connect(api)
    channel.confirm_delivery()
    for name in TYPES:
        channel.basic_publish(name, "key", name.encode())
    with Client(api.url) as client, client.listen("broadcast@key") as listener:
        client.send("native", "channel@key")
        client.send("live", "broadcast@key")
        assert listener.receive(timeout=30).body == "live"
        assert bodies(client, "key") == ["native"]
        assert bodies(client, "bound") == [name.encode() for name in TYPES]


def test_an_import_does_not_take_over_a_handlers_exchange_that_is_in_use(api):
    with Client(api.url) as client:
        client.bind("topic@a.#", channel="jobs")
        with pytest.raises(Conflict, match=r"exchange 'topic' .*in use"):
            client.import_definitions(json.dumps(FILE).encode())


@pytest.mark.parametrize("exchange", ["broadcast", "channel"])
def test_publishing_to_one_takes_permission_for_the_exchange_and_not_for_the_key(api, connect, name, exchange):
    api.load(**FILE)
    allowed, refused = (connect(api.new_user(f"{name}{write}", write=f"^{write}$")) for write in (exchange, "key"))
    for channel in (allowed, refused):
        channel.confirm_delivery()
    allowed.basic_publish(exchange, "key", b"")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        refused.basic_publish(exchange, "key", b"")
    assert api.get("queues/~/bound")["messages"] == 1


@pytest.mark.parametrize("exchange", TYPES)
def test_until_it_is_declared_or_bound_the_name_looks_free(api, connect, name, exchange):
    def is_found():
        try:
            return bool(connect(api).exchange_declare(exchange, passive=True))
        except pika.exceptions.ChannelClosedByBroker as error:
            if error.reply_code != 404:
                raise
            return False

    channel = connect(api)
    channel.exchange_delete(exchange)
    assert not is_found()
    channel.exchange_declare(exchange, TYPES[exchange])
    assert is_found()
    channel.exchange_delete(exchange)
    assert not is_found()
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        connect(api.new_user(name, read=".*")).exchange_delete(exchange)


def test_a_handlers_exchange_that_has_bindings_is_found_and_stays(api, connect):
    with Client(api.url) as client:
        client.bind("topic@a.#", channel="jobs")
    channel = connect(api)
    channel.exchange_declare("topic", passive=True)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        channel.exchange_delete("topic")
