"""Streams over AMQP, in what the scenarios cannot compare with RabbitMQ 3.10."""

import asyncio
import warnings

import pytest

from redmq_server.model.amqp.fields import decode_table, encode_table, long_string, split_table
from redmq_server.model.amqp.properties import cut_at_headers, join_properties, split_properties
from tests.protocols.amqp.lab import Lab
from tests.support.wait import wait_until


@pytest.fixture
def channel(server):
    with Lab(server.amqp_port) as lab:
        channel = lab.channel()
        channel.queue("~s", {"x-queue-type": "stream"}, durable=True)
        yield channel


def read(channel, stream="~s", start="first", prefetch=10):
    channel.call("basic.qos", prefetch_count=prefetch)
    channel.consume(stream, arguments={"x-stream-offset": start})


def offset(event):
    return decode_table(split_properties(event.properties)["headers"], 9)["x-stream-offset"]


def test_a_nack_or_a_recover_makes_room_and_repeats_nothing(channel):
    channel.publish("~s", *range(4))
    read(channel, prefetch=1)
    seen = channel.take()
    for tag, requeue in ((1, True), (2, False)):
        channel.nack(tag, requeue=requeue)
        seen += channel.take()
    channel.call("basic.recover", requeue=True)
    assert [offset(event) for event in seen + channel.take()] == [0, 1, 2, 3]


@pytest.mark.parametrize("bad", ["middle", "5", True, [1], 1.5, None])
def test_a_bad_offset_closes_only_the_channel(channel, bad):
    channel.call("basic.qos", prefetch_count=1)
    refusal = channel.ask("basic.consume", queue="~s", arguments={"x-stream-offset": bad})
    assert (refusal.name, refusal.fields["reply_code"]) == ("channel.close", 406)
    assert "x-stream-offset" in refusal.fields["reply_text"]


def test_a_message_from_another_stream_has_only_its_new_offset(channel):
    channel.publish("~s", "x", headers={"x-stream-offset": 77, "mine": 1}, content_type="a", app_id="b")
    read(channel)
    [event] = channel.take()
    properties = split_properties(event.properties)
    assert [name for name, _ in split_table(properties.pop("headers"))] == [b"mine", b"x-stream-offset"]
    assert (offset(event), properties) == (0, {"content_type": b"a", "app_id": b"b"})


def test_each_protocol_reads_what_the_other_wrote(channel, client):
    name = channel.lab.expand("~native")
    channel.lab.queues.add(name)
    with client.stream(name) as stream:
        client.send({"n": 0}, name)
        channel.publish(name, "one", content_type="text/plain")
        read(channel, name)
        assert [(offset(event), event.body) for event in channel.take(2)] == [(0, b'{"n":0}'), (1, b"one")]
        assert [message.body for message in stream.read(start="first", limit=2)] == [{"n": 0}, "one"]


def test_a_consumer_that_asks_for_what_retention_has_removed_starts_at_the_oldest(channel):
    channel.queue("~short", {"x-queue-type": "stream", "x-max-length-bytes": 30}, durable=True)
    channel.publish("~short", *[b"0123456789"] * 20)
    wait_until(lambda: channel.ask("queue.declare", queue="~short", passive=True).fields["message_count"] == 3)
    read(channel, "~short", 0)
    assert [offset(event) for event in channel.take(3)] == [17, 18, 19]


def test_faststreams_stream_queue_reads_history_and_then_follows(broker, name):
    from faststream.rabbit import Channel, QueueType, RabbitBroker, RabbitMessage, RabbitQueue

    async def run():
        queue = RabbitQueue(name, durable=True, queue_type=QueueType.STREAM, arguments={"x-max-age": "1h"})
        async with RabbitBroker(broker.amqp_url, logger=None) as writer:
            await writer.declare_queue(queue)
            for number in range(15):
                await writer.publish({"n": number}, queue)
            reader, got = RabbitBroker(broker.amqp_url, logger=None, default_channel=Channel(prefetch_count=4)), []
            arrived = asyncio.Semaphore(0)

            @reader.subscriber(queue, consume_args={"x-stream-offset": 5})
            async def handle(body: dict, message: RabbitMessage):
                got.append((message.headers["x-stream-offset"], body["n"]))
                arrived.release()

            async with reader, asyncio.timeout(30):
                await reader.start()
                await writer.publish({"n": 15}, queue)
                for _ in range(11):
                    await arrived.acquire()
        return got

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert sorted(asyncio.run(run())) == [(number, number) for number in range(5, 16)]


@pytest.mark.parametrize("present", range(16))
def test_a_table_fits_where_properties_are_cut(present):
    optional = {"content_type": "a", "content_encoding": "", "headers": encode_table({"n": 1}), "app_id": "z"}
    properties = {name: value for place, (name, value) in enumerate(optional.items()) if present >> place & 1}
    before, headers, after = cut_at_headers(join_properties(properties))
    assert headers == properties.get("headers", b"")
    assert before + long_string(b"new") + after == join_properties(properties | {"headers": b"new"})
