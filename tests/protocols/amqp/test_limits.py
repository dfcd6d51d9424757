"""Bad input and input past a limit end only the channel or connection that sent it, and leave no traceback."""

import struct

import pytest

from redmq_server.model.amqp.fields import Encoded, long_string
from redmq_server.protocols.amqp.codec import frames
from redmq_server.protocols.amqp.consumers import KEPT_GETTERS
from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.wire import END_OF_STREAM, Wire, pack_properties, publish_frames
from tests.support.server import Server

LIMITS = ("--max-amqp-channels", 3, "--max-body-bytes", 200_000, "--max-header-bytes", 20_000)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("strict"), *LIMITS) as server:
        yield server


@pytest.fixture
def lab(strict):
    """A bystander is connected throughout each test, and is served after it."""
    with Lab(strict.amqp_port, channel_max=3) as lab:
        bystander = lab.channel()
        bystander.queue("~bystander")
        bystander.consume("~bystander")
        yield lab
        bystander.publish("~bystander", "served")
        assert bystander.take()[0].body == b"served"
    assert "Traceback" not in strict.log


def refusal(event):
    return event.name, event.fields["reply_code"]


def nested(depth):
    value = Encoded(b"V")
    for _ in range(depth):
        value = Encoded(b"F" + long_string(b"\0" + value))
    return {"deep": value}


def test_the_number_of_channels_is_limited(lab):
    assert lab.wire().log_in().fields["channel_max"] == 3
    wire = lab.wire()
    wire.open(channel_max=0)
    assert [wire.call(number, "channel.open").name for number in (1, 2, 3)] == ["channel.open-ok"] * 3
    wire.call(2, "channel.close")
    assert wire.call(4, "channel.open").name == "channel.open-ok"
    assert refusal(wire.call(5, "channel.open")) == ("connection.close", 530)


def test_an_oversized_frame_is_refused_before_it_has_come(lab):
    wire = lab.channel().open()
    wire.write(struct.pack(">BHI", frames.BODY, 1, 2**32 - 1))
    assert refusal(wire.read()) == ("connection.close", 501)
    assert wire.read() == END_OF_STREAM


def test_an_oversized_body_closes_only_its_channel_before_it_has_come(lab):
    channel = lab.channel()
    wire, data = channel.open(), publish_frames(1, bytes(200_001))
    wire.write(data[:100])
    assert refusal(wire.read()) == ("channel.close", 406)
    wire.write(data[100:])
    wire.send(1, "channel.close-ok")
    assert wire.call(1, "channel.open").name == "channel.open-ok"


def test_oversized_properties_close_only_their_channel(lab):
    channel = lab.channel()
    channel.publish("k", "x", headers={"large": bytes(20_000)})
    assert refusal(channel.reply()) == ("channel.close", 406)


def test_a_deeply_nested_table_closes_its_connection(lab):
    channel = lab.channel()
    assert refusal(channel.ask("queue.declare", queue="~q", arguments=nested(5000))) == ("connection.close", 502)
    channel.publish("k", "x", raw=pack_properties(headers=nested(2000)))
    assert refusal(channel.reply()) == ("connection.close", 502)
    wire = lab.wire()
    wire.greet()
    assert refusal(wire.call(0, "connection.start-ok", client_properties=nested(200))) == ("connection.close", 502)


def test_a_transaction_is_bounded_and_stores_nothing_past_the_bound(lab):
    channel = lab.channel()
    channel.queue("~q")
    channel.call("tx.select")
    for _ in range(70):
        channel.publish("~q", *[bytes(200_000)] * 10)
    assert "uncommitted" in channel.ask("tx.commit").fields["reply_text"]
    assert channel.get("~q").name == "basic.get-empty"


def test_polling_many_queues_keeps_few_readers(start_server):
    with Lab(start_server("--max-readers", KEPT_GETTERS + 5).amqp_port) as lab:
        channel = lab.channel()
        for number in range(KEPT_GETTERS + 20):
            channel.queue(f"~{number}")
            assert channel.get(f"~{number}").name == "basic.get-empty"


def test_nothing_is_done_before_login(lab):
    for channel, name in ((0, "connection.open"), (0, "connection.tune-ok"), (1, "channel.open")):
        wire = lab.wire()
        wire.greet()
        assert wire.call(channel, name).name == "connection.close"


def test_only_so_many_bytes_are_read_before_login(lab):
    wire = lab.wire()
    wire.greet()
    wire.write(frames.HEARTBEAT_FRAME * 3000)
    assert "log in before sending" in wire.read().fields["reply_text"]


def test_a_connection_past_the_limit_is_told_so(start_server):
    server = start_server("--max-connections", 1)
    with Wire(server.amqp_port) as first, Wire(server.amqp_port) as second:
        assert first.open().name == "connection.open-ok"
        assert "1 connections" in second.greet().fields["reply_text"]
