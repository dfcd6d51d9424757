"""Publishing: content, returns, confirms, transactions, and the extensions that steer a message."""

import random

from redmq_server.model.amqp.fields import Encoded
from tests.protocols.amqp.wire import pack_properties

EVERY_TYPE = {
    f"z{9 - place}": Encoded(value)
    for place, value in enumerate(
        [
            *(b"t\x01", b"b\xff", b"B\xff", b"s\xff\xfe", b"u\xff\xfe", b"I\0\0\0\x01", b"i\xff\xff\xff\xff"),
            *(b"l" + bytes(8), b"f\x3d\xcc\xcc\xcd", b"d\x3f\xb9" + b"\x99" * 6, b"D\x02\0\0\x01\x3a", b"V"),
            *(b"T" + b"\xff" * 8, b"S\0\0\0\x02\xff\xfe", b"x\0\0\0\x01a", b"A\0\0\0\x03b\x01V", b"F\0\0\0\x03\x01aV"),
        ]
    )
}


def properties_arrive_byte_for_byte(lab):
    channel = lab.channel()
    channel.queue("~q")
    every_property = pack_properties(
        **dict.fromkeys(("content_encoding", "reply_to", "message_id", "type", "app_id", "cluster_id"), "é"),
        content_type="application/json",
        headers=EVERY_TYPE,
        delivery_mode=2,
        priority=200,
        correlation_id=b"\xff\0" * 127,
        expiration="0600000",
        timestamp=2**40,
        user_id="guest",
    )
    for raw in (every_property, pack_properties(), pack_properties(headers={}, content_type="", priority=0)):
        channel.publish("~q", b"not JSON \xff", raw=raw)
        for _ in range(2):
            event = channel.ask("basic.get", queue="~q")
            lab.note((event.properties == raw, event.body, event.fields["redelivered"]))
            channel.nack(event.fields["delivery_tag"], requeue=not event.fields["redelivered"])


def bodies_of_any_size_are_cut_to_each_connections_frames(lab):
    wide, narrow = lab.channel(), lab.channel(frame_max=4096)
    wide.queue("~q")
    for size in (0, 1, 4087, 4088, 4089, 131064, 131065, 1_000_000):
        for sender, reader in ((wide, narrow), (narrow, wide)):
            sender.publish("~q", random.Random(size).randbytes(size))
            sender.wait_for("~q", 1)
            reader.get("~q")
    lab.note(narrow.connection.wire.largest_frame)


def a_mandatory_message_comes_back_before_its_confirm(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.publish("~missing", "unconfirmed", mandatory=True, headers={"a": 1}, message_id="m")
    channel.expect()
    channel.confirm()
    channel.publish("~nobody", "back", exchange="amq.direct", mandatory=True)
    channel.expect(2)
    channel.publish("~missing", "dropped")
    channel.expect()
    channel.publish("~q", "routed", mandatory=True)
    channel.expect()
    channel.attempt("queue.declare", queue="~missing", passive=True)


def publishing_to_a_missing_exchange_closes_the_channel(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.publish("~q", "before")
    channel.publish("k", "x", exchange="~missing")
    channel.publish("~q", "after")
    lab.note(channel.reply().fields["reply_text"])
    channel.wait_for("~q", 1)
    channel.drain("~q")
    channel.confirm()
    channel.publish("k", "x", exchange="~missing")
    channel.outcome("with confirms")


def confirms_count_from_the_select(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.publish("~q", "not counted")
    channel.confirm()
    channel.publish("~q", *range(3))
    channel.attempt("confirm.select")
    channel.publish("~q", *range(2))
    channel.expect_confirms(5)
    channel.attempt("tx.select")
    channel.attempt("tx.select")
    channel.attempt("confirm.select")
    channel.attempt("tx.commit")
    channel.attempt("tx.rollback")


def a_transaction_publishes_on_commit(lab):
    channel, other = lab.channel(), lab.channel()
    channel.queue("~q")
    channel.call("tx.select")
    channel.publish("~q", "rolled back")
    channel.call("tx.rollback")
    channel.publish("~q", "one", "two")
    channel.publish("~missing", "back", mandatory=True)
    channel.quiet()
    other.drain("~q")
    channel.attempt("tx.commit")
    channel.expect()
    other.drain("~q")
    channel.attempt("tx.commit")
    channel.publish("~q", "never committed")
    channel.close()
    other.drain("~q")
    channel.call("tx.select")
    channel.publish("~q", "with a bad one")
    channel.publish("k", "x", exchange="~missing")
    channel.outcome("a missing exchange")
    channel.exchange("~internal", "fanout", internal=True)
    channel.call("tx.select")
    channel.publish("~q", "with a forbidden one")
    channel.publish("k", "x", exchange="~internal")
    channel.outcome("an internal exchange")
    other.drain("~q")


def a_transaction_settles_on_commit(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.publish("~q", *range(4))
    for _ in range(4):
        channel.ask("basic.get", queue="~q")
    channel.call("tx.select")
    channel.ack(2, multiple=True)
    channel.call("tx.rollback")
    channel.ack(2)
    channel.nack(3, requeue=True)
    channel.drain("~q")
    channel.call("tx.commit")
    channel.drain("~q")
    channel.ack(4)
    channel.ack(4)
    channel.outcome("acked twice")
    channel.wait_for("~q", 2)
    channel.drain("~q")


def a_transaction_that_overfills_a_queue_fails(lab):
    channel = lab.channel()
    channel.queue("~q", {"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.call("tx.select")
    channel.publish("~q", "fits", "does not")
    channel.attempt("tx.commit")
    channel.drain("~q")


def user_id_and_expiration_are_checked(lab):
    channel = lab.channel()
    channel.queue("~q")
    for properties in (
        {"user_id": "someone"},
        {"user_id": ""},
        {"expiration": "soon"},
        {"expiration": "-1"},
        {"expiration": "1.5"},
        {"expiration": ""},
        {"expiration": "9" * 30},
    ):
        channel.publish("~q", "x", **properties)
        channel.outcome(properties)
    channel.drain("~q")


def cc_and_bcc_are_further_keys(lab):
    channel = lab.channel()
    channel.exchange("~x", "direct")
    for name in "abcd":
        channel.queue(f"~{name}")
        channel.bind(f"~{name}", "~x", name)
    channel.publish("a", "x", exchange="~x", headers={"CC": ["b", "a", 5], "BCC": ["c"], "other": 1})
    channel.publish("~missing", "y", headers={"BCC": ["~d"]}, mandatory=True)
    for name in "abcd":
        channel.get(f"~{name}")
    channel.publish("~missing", "back", headers={"BCC": ["~missing"]}, mandatory=True)
    channel.expect()
    channel.publish("a", "x", exchange="~x", headers={"CC": "b"})
    channel.outcome("CC that is not a list")


def an_alternate_gets_what_nothing_else_takes(lab):
    channel = lab.channel()
    channel.exchange("~x", "direct", {"alternate-exchange": "~alt"})
    channel.queue("~q")
    channel.queue("~rest")
    channel.bind("~q", "~x", "known")
    channel.publish("k", "the alternate is missing", exchange="~x", mandatory=True)
    channel.expect()
    channel.exchange("~alt", "topic", {"alternate-exchange": "~x"})
    channel.bind("~rest", "~alt", "k")
    for key in ("known", "k", "neither"):
        channel.publish(key, key, exchange="~x", mandatory=True)
    channel.expect()
    channel.get("~rest")
    channel.drain("~q", "~rest")


def a_consistent_hash_keeps_a_key_on_one_queue(lab):
    channel = lab.channel()
    channel.exchange("~x", "x-consistent-hash")
    keys = []
    for name in ("~a", "~b"):
        channel.queue(name)
        channel.bind(name, "~x", "10")
    for key in [*range(60)] * 2:
        channel.publish(str(key), key, exchange="~x")
    for name in ("~a", "~b"):
        keys.append([])
        while (event := channel.ask("basic.get", queue=name, no_ack=True)).body:
            keys[-1].append(event.body)
    lab.note(f"all: {len(keys[0] + keys[1])}, shared: {set(keys[0]) & set(keys[1])}, both used: {all(keys)}")
    channel.attempt("queue.bind", queue="~a", exchange="~x", routing_key="heavy")


def direct_reply_to_needs_no_queue(lab):
    caller, server = lab.channel(), lab.channel()
    server.queue("~rpc")
    server.consume("~rpc", no_ack=True)
    caller.publish("~rpc", "x", reply_to="amq.rabbitmq.reply-to")
    caller.outcome("with no consumer")
    caller.attempt("basic.consume", queue="amq.rabbitmq.reply-to")
    caller.attempt("queue.declare", queue="amq.rabbitmq.reply-to")
    caller.attempt("basic.consume", queue="amq.rabbitmq.reply-to", consumer_tag="r", no_ack=True)
    caller.publish("~rpc", "question", reply_to="amq.rabbitmq.reply-to", correlation_id="7")
    address = server.expect()[0].properties.partition(b"amq.")[2].decode()
    server.attempt("queue.declare", queue=f"amq.{address}", passive=True)
    server.publish(f"amq.{address}", "answer", correlation_id="7")
    caller.expect()
    caller.attempt("basic.cancel", consumer_tag="r")
    caller.attempt("basic.consume", queue="amq.rabbitmq.reply-to", consumer_tag="r", no_ack=True)
    caller.attempt("basic.consume", queue="amq.rabbitmq.reply-to", consumer_tag="again", no_ack=True)
    server.publish(f"amq.{address}", "too late")
    server.quiet()
