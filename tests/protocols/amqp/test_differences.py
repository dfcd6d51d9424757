"""Where RedMQ means to differ from RabbitMQ 3.10, as docs/rabbitmq.md lists, or cannot be compared with it."""

import importlib.metadata

import kombu
import pytest

from redmq_server.model.amqp.fields import decode_table
from redmq_server.model.amqp.properties import split_properties
from tests.protocols.amqp.lab import Lab


@pytest.fixture
def lab(server):
    with Lab(server.amqp_port) as lab:
        yield lab


@pytest.fixture
def channel(lab):
    return lab.channel()


def test_it_goes_by_its_own_name_so_kombu_asks_for_a_prefetch_for_each_consumer(server):
    with kombu.Connection(server.amqp_url) as connection:
        assert connection.connect().server_properties["product"] == "RedMQ"
        assert connection.qos_semantics_matches_spec


def test_a_running_consumers_prefetch_rises_and_falls_back_to_where_it_began(channel):
    channel.queue("~q")
    channel.publish("~q", *range(9))
    channel.call("basic.qos", prefetch_count=2)
    channel.consume("~q")
    channel.take(2)
    channel.call("basic.qos", prefetch_count=4)
    channel.take(2)
    channel.call("basic.qos", prefetch_count=1)
    channel.ack(4, multiple=True)
    channel.take(2)
    channel.quiet()
    assert channel.lab.lines == ["nothing more"]


def test_a_message_expires_on_time_behind_one_that_does_not(channel):
    channel.queue("~dead")
    channel.queue("~q", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "~dead"})
    channel.publish("~q", "an hour", expiration="3600000")
    channel.publish("~q", "a moment", expiration="10")
    channel.consume("~dead")
    assert channel.take()[0].body == b"a moment"


def test_a_delivery_limit_works_on_a_classic_queue(channel):
    channel.queue("~q", {"x-delivery-limit": 0})
    channel.publish("~q", "x")
    channel.get("~q", no_ack=False)
    channel.nack(1, requeue=True)
    assert channel.get("~q").name == "basic.get-empty"


@pytest.mark.parametrize("junk", ["text", [], [1, "a", {}], [{"queue": "~q", "reason": "rejected", "count": "x"}]])
def test_junk_in_a_history_survives_another_death(channel, junk):
    channel.queue("~dead")
    channel.queue("~q", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "~dead"})
    channel.publish("~q", "x", headers={"x-death": junk})
    channel.get("~q", no_ack=False)
    channel.nack(1)
    channel.consume("~dead")
    channel.expect()
    assert "queue=S:'~q', reason=S:'rejected', routing-keys=[S:'~q']" in channel.lab.lines[-1]


@pytest.mark.parametrize("header", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x00\x01\x00\x00", b"AMQP\x01\x01\x08\x00"])
def test_another_protocol_is_told_which_one_is_spoken(lab, header):
    wire = lab.wire()
    wire.write(header)
    assert wire.read_bytes(100) == b"AMQP\x00\x00\x09\x01"


def test_a_pattern_that_would_backtrack_for_ever_is_matched(channel):
    channel.exchange("~x", "topic")
    channel.queue("~q")
    channel.bind("~q", "~x", "#." * 8 + "x")
    for last in "yx":
        channel.publish("a." * 99 + last, last, exchange="~x")
    channel.drain("~q")
    assert channel.lab.lines == ["~q holds ['x']"]


def test_it_gives_the_version_of_rabbitmq_that_it_follows_beside_its_own(lab):
    properties = lab.wire().greet().fields["server_properties"]
    assert (properties["version"], properties["redmq_version"]) == ("3.13.7", importlib.metadata.version("redmq"))


def test_a_name_that_has_a_line_break_already_can_be_reached(channel, client):
    name = channel.lab.expand("~a\nb")
    client.channel(name)
    assert channel.ask("queue.declare", queue=name, passive=True).fields["queue"] == name
    channel.set_up("queue.delete", queue=name)
    assert name not in [each["name"] for each in client.channels()]


def test_a_dead_letter_names_its_first_and_its_last_death(channel):
    channel.exchange("~in", "fanout")
    channel.exchange("~retry", "fanout")
    channel.queue("~work", {"x-dead-letter-exchange": "~retry"})
    channel.queue("~wait", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "~work", "x-message-ttl": 10**6})
    channel.bind("~work", "~in")
    channel.bind("~wait", "~retry")
    channel.publish("", "x", exchange="~in")
    seen = []
    for queue in ("~work", "~wait", "~work", "~wait"):
        channel.wait_for(queue, 1)
        got = channel.ask("basic.get", queue=queue)
        headers = decode_table(split_properties(got.properties).get("headers", b""), 9)
        seen.append(
            [headers.get(f"x-{when}-death-{what}") for when in ("first", "last") for what in ("queue", "exchange")]
        )
        channel.nack(got.fields["delivery_tag"])
    assert headers["x-last-death-reason"] == "rejected"
    lasts = [["~work", "~in"], ["~wait", "~retry"], ["~work", ""]]
    assert seen[1:] == channel.lab.expand([["~work", "~in", *last] for last in lasts])
