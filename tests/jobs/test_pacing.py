"""Rates, and pausing."""

import pika
import pytest

from redmq_client import Invalid, NotFound
from tests.jobs.helpers import drain, figures, receive_all
from tests.support.channels import counts, put, reject_all, wait_for_messages
from tests.support.wait import wait_until

EVERY_100_SECONDS = 0.01


def test_a_rate_may_be_a_fraction_and_idle_time_saves_up_nothing(timed, user, name):
    channel = user.channel(name, rate=EVERY_100_SECONDS)
    put(channel, range(5))
    assert drain(channel) == [0]
    timed.advance(80)
    assert drain(channel) == []
    timed.advance(20)
    assert drain(channel) == [1]
    timed.advance(100_000)
    assert drain(channel) == [2]


def test_a_rate_is_shared_by_native_and_amqp_readers_and_wakes_them(timed, user, name):
    channel = user.channel(name, rate=EVERY_100_SECONDS)
    put(channel, range(10))
    assert drain(channel) == [0]
    with pika.BlockingConnection(pika.URLParameters(timed.amqp_url)) as connection:
        for _ in range(2):
            amqp = connection.channel()
            amqp.basic_qos(prefetch_count=10)
            amqp.basic_consume(name, lambda *_: None)
        assert counts(user, name) == (9, 0)
        timed.advance(450)
        assert counts(user, name) == (5, 4)


def test_an_amqp_consumer_with_no_prefetch_limit_does_not_gather_a_burst(timed, user, name):
    put(user.channel(name, rate=EVERY_100_SECONDS), range(10))
    with pika.BlockingConnection(pika.URLParameters(timed.amqp_url)) as connection:
        amqp = connection.channel()
        method, _, _ = next(amqp.consume(name))
        timed.advance(1000)
        assert counts(user, name) == (9, 1)
        amqp.basic_ack(method.delivery_tag)
        wait_until(lambda: counts(user, name) == (8, 1))


def test_a_busy_worker_does_not_read_ahead_into_a_burst(timed, user, name):
    channel = user.channel(name, rate=EVERY_100_SECONDS, prefetch=50)
    put(channel, range(10))
    loop = channel.messages(idle=30)
    next(loop)
    timed.advance(1000)
    assert counts(user, name) == (9, 1)
    assert next(loop).body == 1
    assert counts(user, name) == (8, 2)
    loop.close()


def test_a_new_rate_applies_at_once(user, name):
    channel = user.channel(name, rate=EVERY_100_SECONDS)
    put(channel, range(300))
    assert drain(channel) == [0]
    user.channel(name, rate=2000)
    assert [message.body for message in channel.messages(limit=299, idle=30)] == list(range(1, 300))


@pytest.mark.parametrize("rate", [0, -1, 1e300, "fast"])
def test_a_bad_rate_is_refused_and_changes_nothing(client, name, rate):
    client.channel(name, rate=5)
    with pytest.raises(Invalid, match="rate"):
        client.channel(name, rate=rate)
    assert figures(client, name, "options")[0]["rate"] == 5


def test_a_paused_channel_takes_sends_and_acks_and_delivers_nothing(client, name):
    channel = client.channel(name)
    put(channel, range(2))
    held = channel.receive(5)
    client.pause(name)
    channel.send(2, name)
    held.ack()
    assert receive_all(channel) == {}
    assert figures(client, name, "paused", "ready", "in_flight") == (True, 2, 0)
    client.resume(name)
    assert drain(channel) == [1, 2]
    with pytest.raises(NotFound):
        client.pause(f"{name}-missing")


def test_a_consumer_that_waits_is_served_on_resuming(server, client, name):
    put(client.channel(name), range(3))
    client.pause(name)
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        connection.channel().basic_consume(name, lambda *_: None)
        assert counts(client, name) == (3, 0)
        client.resume(name)
        wait_until(lambda: counts(client, name) == (0, 3))


def test_a_replay_is_neither_paused_nor_paced(client, name):
    channel = client.channel(name)
    put(channel, range(3))
    reject_all(channel, 3)
    wait_for_messages(client, f"{name}.dead", 3)
    client.channel(f"{name}.dead", rate=EVERY_100_SECONDS)
    client.pause(f"{name}.dead")
    assert client.replay(f"{name}.dead")["replayed"] == 3
