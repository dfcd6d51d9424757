"""Streams: queues that keep what is read, and consumers that choose where to start."""

import time
from datetime import UTC, datetime, timedelta

STREAM = {"x-queue-type": "stream"}


def _filled(lab, count, arguments=None):
    """Each message is confirmed before the next, so that RabbitMQ, which seeks by batch, makes a batch of each."""
    channel = lab.channel()
    channel.queue("~s", STREAM | (arguments or {}), durable=True)
    channel.confirm()
    for number in range(count):
        _append(channel, number)
    return channel


def _append(channel, body, key="~s", **properties):
    channel.publish(key, body, delivery_mode=2, **properties)
    assert channel.take()[0].name == "basic.ack"


def _reader(lab, offset=None, prefetch=10):
    channel = lab.channel()
    channel.call("basic.qos", prefetch_count=prefetch)
    channel.consume("~s", arguments={} if offset is None else {"x-stream-offset": offset})
    return channel


def a_stream_is_durable_named_and_shared(lab):
    channel = lab.channel()
    lab.queues.add("~s")
    for flags in ({}, {"durable": True, "exclusive": True}, {"durable": True, "auto_delete": True}):
        channel.attempt("queue.declare", queue="~s", arguments=STREAM, **flags)
    channel.attempt("queue.declare", queue="", durable=True, arguments=STREAM)
    for _ in range(2):
        channel.attempt("queue.declare", queue="~s", durable=True, arguments=STREAM)
    channel.attempt("queue.declare", queue="~s", durable=True)


def retention_is_checked_and_compared(lab):
    kept = {"x-max-age": "7D", "x-max-length-bytes": 10**9}
    channel = _filled(lab, 0, kept)
    for changed in ({}, {"x-max-age": "1h"}, {"x-max-length-bytes": 5}):
        channel.attempt("queue.declare", queue="~s", durable=True, arguments=STREAM | kept | changed)
    lab.queues.add("~t")
    for bad in ({"x-max-age": "5"}, {"x-max-age": 5}, {"x-max-length-bytes": -1}):
        channel.attempt("queue.declare", queue="~t", durable=True, arguments=STREAM | bad)


def a_stream_takes_no_arguments_of_queues(lab):
    channel = lab.channel()
    lab.queues.add("~s")
    for bad in ({"x-message-ttl": 5}, {"x-max-priority": 5}, {"x-dead-letter-exchange": "x"}, {"x-expires": 9000}):
        channel.attempt("queue.declare", queue="~s", durable=True, arguments=STREAM | bad)


def a_consumer_needs_acks_and_a_prefetch_of_its_own(lab):
    channel = _filled(lab, 1)
    channel.attempt("basic.consume", queue="~s")
    channel.attempt("basic.consume", queue="~s", no_ack=True)
    channel.call("basic.qos", prefetch_count=5)
    channel.attempt("basic.consume", queue="~s", no_ack=True)
    channel.call("basic.qos", prefetch_count=5, shared=True)
    channel.attempt("basic.consume", queue="~s")
    channel.call("basic.qos", prefetch_count=5)
    channel.call("basic.qos", prefetch_count=5, shared=True)
    channel.attempt("basic.consume", queue="~s")


def a_stream_has_no_get_no_purge_and_no_priorities(lab):
    channel = _filled(lab, 1)
    channel.call("basic.qos", prefetch_count=5)
    channel.attempt("basic.consume", queue="~s", arguments={"x-priority": 3})
    channel.get("~s", no_ack=False)
    channel.attempt("queue.purge", queue="~s")


def each_consumer_starts_where_it_asks(lab):
    writer = _filled(lab, 3)
    readers = {offset: _reader(lab, offset) for offset in ("first", 1, "last", "next", None, 99)}
    for offset, count in zip(readers, (3, 2, 1, 0, 0, 0), strict=True):
        lab.note(f"from {offset}")
        readers[offset].expect(count)
    _append(writer, "new")
    for offset in ("first", 1, "last", "next", None):
        readers[offset].expect()
    readers[99].quiet()


def a_consumer_starts_at_a_time(lab):
    writer = _filled(lab, 1)
    # A timestamp has whole seconds.
    time.sleep(1.05 - time.time() % 1)
    moment = datetime.now(UTC)
    _append(writer, "later")
    _reader(lab, moment).expect()
    _reader(lab, moment - timedelta(hours=1)).expect(2)
    _reader(lab, "1h").expect(2)
    _reader(lab, moment + timedelta(hours=1)).quiet()


def only_a_stream_has_offsets(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.attempt("basic.consume", queue="~q", consumer_tag="c", arguments={"x-stream-offset": "first"})


def an_ack_only_makes_room(lab):
    _filled(lab, 5)
    reader = _reader(lab, "first", prefetch=2)
    reader.expect(2)
    reader.quiet()
    reader.ack(2)
    reader.expect()
    reader.ack(3, multiple=True)
    reader.expect(2)
    reader.close()
    _reader(lab, "first").expect(5)


def an_offset_past_the_end_is_waited_for(lab):
    writer = _filled(lab, 1)
    reader = _reader(lab, 4, prefetch=1)
    for number in range(1, 6):
        _append(writer, number)
    reader.expect()
    reader.ack(1)
    reader.expect()


def a_cancelled_consumer_gets_no_more_and_can_still_ack(lab):
    writer, reader = _filled(lab, 1), _reader(lab, "first")
    reader.expect()
    reader.attempt("basic.cancel", consumer_tag="c")
    _append(writer, "unseen")
    reader.ack(1)
    reader.quiet()


def a_message_keeps_its_address_and_properties(lab):
    writer = _filled(lab, 0)
    writer.exchange("~x", "topic", auto_delete=True)
    writer.bind("~s", "~x", "order.#")
    properties = {"content_type": "text/plain", "correlation_id": "c", "message_id": "m", "reply_to": "r"}
    _append(writer, "x", "order.paid", exchange="~x", headers={"mine": "1"}, **properties)
    _reader(lab, "first").expect()


def deleting_a_stream_cancels_its_consumers(lab):
    writer, reader = _filled(lab, 0), _reader(lab)
    writer.set_up("queue.delete", queue="~s")
    reader.expect()
    writer.attempt("queue.declare", queue="~s", passive=True)
