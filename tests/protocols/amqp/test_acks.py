"""Acks that arrive together, which the parser takes as one run."""

import pytest

from redmq_server.protocols.amqp.codec.frames import method_frame
from tests.protocols.amqp.test_pressure import opened
from tests.support.channels import counts, fill
from tests.support.wait import wait_until


def consuming(wire, channel, name, count):
    wire.call(channel, "basic.consume", queue=name)
    for _ in range(count):
        wire.read()


def acks(*pairs):
    return b"".join(method_frame(channel, "basic.ack", delivery_tag=tag) for channel, tag in pairs)


@pytest.mark.parametrize(
    ("tags", "left", "refused"),
    [([3, 1, 2, 5], 6, False), ([1, 2, 99, 3], 8, True), ([1, 2, 2, 3], 8, True), ([4, 0, 5], 9, True)],
)
def test_acks_count_up_to_the_first_with_an_unknown_tag(server, client, name, tags, left, refused):
    fill(client, name, 10)
    with opened(server.amqp_port) as wire:
        consuming(wire, 1, name, 10)
        wire.write(acks(*((1, tag) for tag in tags)))
        assert wire.call(1, "channel.close").fields.get("reply_code") == (406 if refused else None)
    wait_until(lambda: counts(client, name)[:2] == (left, 0))


def test_each_ack_stays_with_its_own_channel(server, client, name):
    with opened(server.amqp_port) as wire:
        wire.call(2, "channel.open")
        for channel in (1, 2):
            fill(client, f"{name}.{channel}", 5)
            consuming(wire, channel, f"{name}.{channel}", 5)
        wire.write(acks((1, 1), (1, 2), (2, 3), (2, 4), (2, 5)))
        wire.call(0, "connection.close")
    wait_until(lambda: [counts(client, f"{name}.{channel}")[:2] for channel in (1, 2)] == [(3, 0), (2, 0)])
