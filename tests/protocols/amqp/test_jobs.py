"""Deadlines, groups, rates, pauses and traces, as an AMQP program meets them."""

import json
import time

import pytest

from redmq_server.model.amqp.fields import decode_table
from redmq_server.model.amqp.properties import split_properties
from tests.protocols.amqp.lab import Lab

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def lab(server):
    with Lab(server.amqp_port) as lab:
        yield lab


@pytest.fixture
def channel(lab):
    return lab.channel()


def bodies(events):
    return [event.body.decode() + "*" * event.fields["redelivered"] for event in events]


def headers(event):
    return decode_table(split_properties(event.properties)["headers"], 9)


@pytest.mark.parametrize("given_by", ["queue", "consumer", "policy"])
def test_a_hung_consumer_loses_its_channel_and_its_messages(lab, channel, client, given_by):
    limit = {"x-consumer-timeout": 150}
    if given_by == "policy":
        policy = {"name": lab.prefix, "pattern": lab.prefix, "definition": {"consumer-timeout": 150}}
        client.import_definitions(json.dumps({"policies": [policy]}).encode())
    channel.queue("~q", {"x-queue-type": "quorum"} | (limit if given_by == "queue" else {}), durable=True)
    channel.publish("~q", "hangs", "read ahead")
    channel.consume("~q", arguments=limit if given_by == "consumer" else {})
    channel.take(2)
    close = channel.reply()
    assert (close.name, close.fields["reply_code"]) == ("channel.close", 406)
    assert "delivery acknowledgement on channel 1 timed out" in close.fields["reply_text"]
    again = [channel.ask("basic.get", queue="~q", no_ack=True) for _ in range(2)]
    assert bodies(again) == ["hangs*", "read ahead*"]
    assert [headers(event)["x-delivery-count"] for event in again] == [1, 0]


def test_time_spent_read_ahead_does_not_count(channel):
    channel.queue("~q", {"x-consumer-timeout": 900})
    channel.publish("~q", *range(8))
    channel.consume("~q")
    for event in channel.take(8):
        time.sleep(0.15)
        channel.ack(event.fields["delivery_tag"])
    channel.sync()
    assert channel.ask("queue.declare", queue="~q", passive=True).fields["consumer_count"] == 1


def test_a_message_that_was_got_has_a_deadline_too(channel):
    channel.queue("~q", {"x-consumer-timeout": 50})
    channel.publish("~q", "x")
    channel.ask("basic.get", queue="~q")
    assert channel.reply().fields["reply_code"] == 406


@pytest.mark.parametrize("bad", [0, -1, "1s", 1.5])
def test_a_bad_timeout_is_refused(channel, bad):
    channel.queue("~q")
    refusal = channel.ask("basic.consume", queue="~q", arguments={"x-consumer-timeout": bad}).fields
    assert refusal["reply_code"] == 406
    assert "x-consumer-timeout" in refusal["reply_text"]


def test_a_group_is_delivered_one_at_a_time_and_in_order_through_a_nack(lab, channel):
    channel.queue("~q")
    channel.publish("~q", "created", "paid", headers={"x-group": "anna"})
    channel.publish("~q", "other", headers={"x-group": 42})
    channel.consume("~q")
    assert bodies(channel.take(2)) == ["created", "other"]
    channel.quiet()
    channel.nack(1, requeue=True)
    assert bodies(channel.take()) == ["created*"]
    channel.quiet()
    channel.ack(3)
    assert bodies(channel.take()) == ["paid"]
    assert lab.lines == ["nothing more"] * 2


@pytest.mark.parametrize("bad", ["", "g" * 256, ["a"], True, 1.5])
def test_a_bad_group_closes_the_channel_and_stores_nothing(channel, bad):
    channel.queue("~q")
    channel.publish("~q", "x", headers={"x-group": bad})
    refusal = channel.reply().fields
    assert refusal["reply_code"] == 406
    assert "x-group" in refusal["reply_text"]
    assert channel.ask("basic.get", queue="~q").name == "basic.get-empty"


def test_a_group_crosses_between_the_protocols(lab, channel, client):
    queue = channel.queue("~q")
    client.send("x", queue, group="anna")
    assert headers(channel.ask("basic.get", queue=queue, no_ack=True)) == {"x-group": "anna"}
    channel.publish(queue, "y", headers={"x-group": 42})
    channel.sync()
    assert client.peek(queue)[0].group == "42"


def test_a_pause_holds_back_consumers_and_gets(lab, channel, client):
    queue = channel.queue("~q")
    client.pause(queue)
    channel.publish(queue, "x")
    channel.consume(queue)
    assert channel.ask("basic.get", queue=queue).name == "basic.get-empty"
    channel.quiet()
    client.resume(queue)
    assert bodies(channel.take()) == ["x"]
    assert lab.lines == ["nothing more"]


@pytest.mark.parametrize("no_ack", [False, True])
def test_a_rate_paces_a_consumer_with_no_prefetch(channel, client, no_ack):
    queue = channel.queue("~q")
    client.channel(queue, rate=20)
    channel.publish(queue, *range(7))
    started = time.monotonic()
    channel.consume(queue, no_ack=no_ack)
    for tag in range(1, 8):
        channel.take()
        if not no_ack:
            channel.ack(tag)
    assert time.monotonic() - started >= 6 / 20 - 0.03


def test_a_trace_goes_on_from_amqp_through_a_native_worker_and_back(server, channel):
    from opentelemetry.sdk.trace import TracerProvider

    from redmq_client import Client

    source, target = channel.queue("~in"), channel.queue("~out")
    channel.publish(source, "x", headers={"traceparent": TRACEPARENT})
    with pytest.MonkeyPatch.context() as patch:
        provider = TracerProvider()
        patch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
        with Client(server.url) as client, client.channel(source) as jobs, jobs.receive(timeout=30):
            client.send("y", target)
    onward = headers(channel.ask("basic.get", queue=target, no_ack=True))["traceparent"]
    assert onward.split("-")[1] == TRACEPARENT.split("-")[1]
    assert onward != TRACEPARENT
