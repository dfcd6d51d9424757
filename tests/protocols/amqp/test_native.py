"""One broker behind both protocols: native senders reach AMQP consumers, and the reverse."""

import json
import threading
import time
from datetime import UTC, datetime

import pika
import pytest

from tests.protocols.amqp.test_tutorials import receive
from tests.support.channels import browse
from tests.support.wait import wait_until


def get(channel, queue, auto_ack=True):
    return wait_until(lambda: (found := channel.basic_get(queue, auto_ack))[0] and found)


@pytest.fixture
def amqp(server, connect):
    return connect(server)


def test_a_native_message_has_amqp_properties(client, amqp, name):
    headers = {"n": 1, "text": "é", "list": [True, None], "raw": b"\xff"}
    with client.channel(name) as channel:
        channel.bind(f"topic@{name}.*")
        receipt = channel.send({"a": 1}, f"topic@{name}.x", headers=headers, priority=3, ttl=600)
        channel.send("é", name)
        channel.send(b"\xff", name)
    method, properties, body = get(amqp, name)
    assert (method.exchange, method.routing_key, json.loads(body)) == ("topic", f"{name}.x", {"a": 1})
    assert (properties.content_type, properties.headers, properties.priority) == ("application/json", headers, 3)
    assert (properties.message_id, properties.app_id, properties.expiration) == (receipt.id, name, "600000")
    assert properties.delivery_mode == 2
    assert abs(properties.timestamp - time.time()) < 600
    rest = [(properties.content_type, body) for _, properties, body in receive(amqp, name, 2)]
    assert rest == [("text/plain", "é".encode()), (None, b"\xff")]


@pytest.mark.parametrize(
    ("content_type", "encoding", "sent", "received"),
    [
        ("application/json", "utf-8", b'{"a": 1}', {"a": 1}),
        ("application/vnd.api+json; charset=UTF-8", None, b"[1]", [1]),
        ("application/json", None, b"not JSON", b"not JSON"),
        ("application/json", "gzip", b"1", b"1"),
        ("text/plain", None, "é".encode(), "é"),
        ("text/plain; charset=latin-1", None, b"\xc3\xa9", b"\xc3\xa9"),
        (None, None, b"1", b"1"),
    ],
)
def test_a_content_type_decides_a_native_readers_body(client, amqp, name, content_type, encoding, sent, received):
    with client.channel(name) as channel:
        amqp.basic_publish("", name, sent, pika.BasicProperties(content_type=content_type, content_encoding=encoding))
        assert channel.receive(timeout=30).body == received


def test_a_native_reader_sees_headers_but_never_bcc(client, amqp, name):
    headers = {"when": datetime(2030, 1, 2, tzinfo=UTC), "table": {"n": [1]}, "CC": ["c"]}
    with client.channel(name) as channel:
        channel.bind(f"direct@{name}")
        amqp.basic_publish("direct", "k", "x", pika.BasicProperties(headers=headers | {"BCC": [name]}))
        message = channel.receive(timeout=30)
    assert (message.address, message.headers) == ("direct@k", headers)


def test_an_amqp_consumer_answers_a_native_request(client, amqp, name):
    amqp.queue_declare(name)

    def answer():
        [(_, properties, body)] = receive(amqp, name, 1)
        reply = pika.BasicProperties(correlation_id=properties.correlation_id, content_type="text/plain")
        amqp.basic_publish("", properties.reply_to, body.upper(), reply)

    thread = threading.Thread(target=answer)
    thread.start()
    with client.channel() as channel:
        assert channel.request("ping", name).body == "PING"
    thread.join()


def test_a_native_reader_answers_a_direct_reply_to(client, amqp, name):
    replies = []
    with client.channel(name) as channel:
        amqp.basic_consume("amq.rabbitmq.reply-to", lambda *got: replies.append((got[2].correlation_id, got[3])), True)
        amqp.basic_publish("", name, "ping", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to", correlation_id="7"))
        channel.receive(timeout=30).reply("pong")
    assert wait_until(lambda: amqp.connection.process_data_events() or replies) == [("7", b"pong")]


def test_a_redeclare_is_compared_only_with_what_amqp_declared(client, amqp, name):
    with client.channel(name, ttl=600):
        amqp.queue_declare(name, arguments={"x-max-length": 5})
    with client.channel(name, max_length=9):
        amqp.queue_declare(name, arguments={"x-max-length": 5})
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="inequivalent arg 'x-max-length'"):
        amqp.queue_declare(name)


def test_a_native_channel_keeps_its_attempts_and_dead_letters(client, amqp, name):
    with client.channel(name, max_attempts=2) as channel:
        channel.send("poison", name)
    for _ in range(2):
        amqp.basic_nack(get(amqp, name, auto_ack=False)[0].delivery_tag)
    with client.channel(f"{name}.dead"):
        [death] = get(amqp, f"{name}.dead")[1].headers["x-death"]
    assert (death["queue"], death["reason"]) == (name, "delivery_limit")


def test_a_clean_close_costs_a_native_channel_no_attempt(server, client, connect, name):
    with client.channel(name) as channel:
        channel.send("x", name)
        amqp = connect(server)
        receive(amqp, name, 1, auto_ack=False)
        amqp.close()
        assert channel.receive(timeout=30).attempt == 1


def test_what_a_full_native_channel_refuses_a_publisher_without_confirms_is_kept(client, amqp, name):
    with client.channel(name, max_length=1):
        for body in ("first", "second"):
            amqp.basic_publish("", name, body)
    assert amqp.queue_declare(name, passive=True).method.message_count == 1
    [kept] = (each for each in browse(client, "redmq.failed") if each.deaths[0].channel == name)
    assert (kept.raw, kept.deaths[0].reason) == (b"second", "overflow")


def test_what_is_neither_routed_nor_returned_is_kept(start_server, connect):
    amqp = connect(start_server())
    amqp.confirm_delivery()
    with pytest.raises(pika.exceptions.UnroutableError):
        amqp.basic_publish("amq.topic", "nobody", "returned", mandatory=True)
    amqp.basic_publish("amq.topic", "nobody", "kept")
    method, _, body = get(amqp, "redmq.unroutable")
    assert (method.exchange, method.routing_key, method.message_count, body) == ("amq.topic", "nobody", 0, b"kept")
