"""The codec alone: against another library's reading, with input cut at every byte, and with input mangled."""

import random
import struct
from datetime import UTC, datetime

import pamqp.commands
import pamqp.frame
import pika.spec
import pytest

from redmq_client.protocol.errors import Invalid
from redmq_server.model.amqp.fields import (
    Encoded,
    decode_table,
    encode_table,
    join_table,
    long_string,
    split_table,
)
from redmq_server.model.amqp.properties import join_properties, split_properties
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.limits import Limits
from redmq_server.protocols.amqp.codec import frames
from redmq_server.protocols.amqp.codec.methods import METHODS, decode_method, encode_method
from redmq_server.protocols.amqp.codec.parser import UNFINISHED_BODIES, Parser
from redmq_server.protocols.amqp.codec.traffic import ACK_FIELDS, IMMEDIATE, DeliveryEncoder, decode_publish
from redmq_server.protocols.amqp.incoming import read_properties
from tests.protocols.amqp.mangling import conversation, mangle
from tests.protocols.amqp.scenarios.publishing import EVERY_TYPE
from tests.protocols.amqp.wire import pack_properties, publish_frames


def parse(*chunks, max_body_bytes=10_000):
    """The commands in these chunks, then the reply code of the error that stopped it, if one did."""
    parser = Parser(4096, max_body_bytes)
    found = []
    try:
        for chunk in chunks:
            parser.feed(chunk)
            found.extend(iter(parser.commands.__next__, None))
    except AmqpError as error:
        found.append(error.reply)
    return found


@pytest.mark.parametrize("name", [name for name in METHODS if not name.startswith("access.")])
def test_each_method_is_laid_out_as_pika_reads_it(name):
    method = METHODS[name]
    for flip in (0, 1):
        values = {}
        for place, (field, kind) in enumerate(method.fields):
            samples = {"bit": place % 2 == flip, "shortstr": f"é{place}", "longstr": b"\xff", "table": {"n": place}}
            if field != "_":
                values[field] = samples.get(kind, place + 1)
        payload = encode_method(name, **values)
        theirs = pika.spec.methods[int.from_bytes(payload[:4])]().decode(payload, 4)
        assert theirs.NAME.lower() == name.replace("-", "")
        read = [value for value, (field, _) in zip(vars(theirs).values(), method.fields, strict=True) if field != "_"]
        assert read == list(values.values())
        assert decode_method(payload, 5) == (name, values)


@pytest.mark.parametrize("size", [0, 1, 4088, 4089, 10_000])
def test_the_methods_laid_out_by_hand_agree_with_the_table(size):
    names, body = {"exchange": "é", "routing_key": "k" * 255}, bytes(size)
    assert decode_publish(encode_method("basic.publish", immediate=True, **names)) == (*names.values(), IMMEDIATE)
    assert ACK_FIELDS.unpack(encode_method("basic.ack", delivery_tag=size, multiple=True)) == (size, 1)
    pieces = DeliveryEncoder(7, "tag", 4096).encode(9, True, *map(str.encode, names.values()), b"\0\0", body)
    method = frames.method_frame(7, "basic.deliver", consumer_tag="tag", delivery_tag=9, redelivered=True, **names)
    content = [frames.header_frame(7, b"\0\0", size), *frames.body_frames(7, body, 4096)]
    assert b"".join(pieces) == b"".join([method, *content])


def test_a_frame_from_pamqp_is_read():
    declare = pamqp.commands.Queue.Declare(
        queue="q", exclusive=True, arguments={"a": [1, 70_000, "b"], "c": {"d": None}}
    )
    [_, (channel, payload, _, _)] = parse(frames.PROTOCOL_HEADER + pamqp.frame.marshal(declare, 3))
    name, fields = decode_method(payload, 5)
    assert (channel, name, fields["exclusive"], fields["arguments"]) == (3, "queue.declare", True, declare.arguments)


def test_every_field_type_is_read_and_kept():
    table = encode_table(EVERY_TYPE)
    assert list(decode_table(table, 5).values()) == [
        *(True, -1, 255, -2, 65534, 1, 2**32 - 1, 0, pytest.approx(0.1), pytest.approx(0.1), 3.14, None),
        *(2**64 - 1, b"\xff\xfe", b"a", [1, None], {"a": None}),
    ]
    assert join_table(split_table(table)) == table


def test_plain_values_survive_a_table():
    table = {"n": -(2**63), "f": 0.1, "t": datetime(2030, 1, 2, tzinfo=UTC), "b": b"a", "s": "é", "l": [{"x": False}]}
    assert decode_table(encode_table(table), 5) == table


def test_what_amqp_cannot_hold_becomes_text():
    assert decode_table(encode_table({"é" * 200: 2**64 - 1, 5: 1}), 5) == {"é" * 127: str(2**64 - 1), "5": 1}


def test_nesting_stops_at_the_limit():
    value = Encoded(b"V")
    for _ in range(20_000):
        value = Encoded(b"A" + long_string(value))
    with pytest.raises(AmqpError, match="nested too deeply"):
        decode_table(encode_table({"a": value}), 32)
    assert decode_table(encode_table({"a": [[1]]}), 3) == {"a": [[1]]}


def test_properties_are_laid_out_as_pika_writes_them():
    values = {"content_type": "a", "headers": {"h": "v"}, "priority": 0, "reply_to": "r", "timestamp": 9, "app_id": "z"}
    theirs = b"".join(pika.BasicProperties(**values).encode())
    assert pack_properties(**values) == theirs
    assert join_properties(split_properties(theirs)) == theirs


def test_input_cut_at_any_byte_gives_the_same_commands():
    data = frames.PROTOCOL_HEADER + b"".join(conversation("q")) + publish_frames(1, bytes(5000), frame_max=4096)
    whole = parse(data)
    assert [body for *_, body in whole if body is not None] == [b"hello", b"", b"again", bytes(5000)]
    assert parse(*(data[at : at + 1] for at in range(len(data)))) == whole
    for at in range(len(data)):
        assert parse(data[:at], data[at:]) == whole


def test_an_oversized_frame_is_refused_by_its_header():
    assert parse(frames.PROTOCOL_HEADER + struct.pack(">BHI", 3, 1, 2**31))[-1] == Reply.FRAME_ERROR


@pytest.mark.parametrize("size", [101, 9000])
def test_an_oversized_body_is_reported_once_and_skipped(size):
    large = publish_frames(1, bytes(size), frame_max=4096)
    found = parse(frames.PROTOCOL_HEADER + large + publish_frames(1, bytes(100)), max_body_bytes=100)
    assert [body for *_, body in found[1:]] == [None, bytes(100)]


def test_unfinished_bodies_are_bounded_over_all_channels():
    unfinished = [publish_frames(channel, bytes(9000), frame_max=4096)[:-832] for channel in range(1, 50)]
    assert len(parse(frames.PROTOCOL_HEADER, *unfinished[:UNFINISHED_BODIES])) == 1
    assert parse(frames.PROTOCOL_HEADER, *unfinished)[1:] == [Reply.RESOURCE_ERROR]
    finished = [publish_frames(1, bytes(9000), frame_max=4096)] * 50
    assert len(parse(frames.PROTOCOL_HEADER, *finished)) == 51


def test_100_000_mangled_inputs_raise_only_protocol_errors():
    chance = random.Random(0)
    steps = conversation("q")
    refused = 0
    for number in range(100_000):
        data = mangle(chance, chance.choice(steps))
        found = parse(frames.PROTOCOL_HEADER + data)
        if number % 10 == 0:
            cut = chance.randrange(len(data) + 1)
            assert parse(frames.PROTOCOL_HEADER + data[:cut], data[cut:]) == found
        try:
            for command in found[1:]:
                if isinstance(command, Reply):
                    refused += 1
                    break
                if command[2] is None:
                    decode_method(command[1], 32)
                else:
                    decode_publish(command[1])
                    read_properties(command[2], False, "guest", None, Limits())
        except (AmqpError, Invalid):
            refused += 1
    assert 30_000 < refused < 100_000
