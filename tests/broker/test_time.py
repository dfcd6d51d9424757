import random

import pytest

from redmq_client import Client, Invalid
from tests.broker.adjustable import adjustable_broker
from tests.support.channels import bodies, listed, put, take, wait_for_messages, waiting
from tests.support.redis import RedisServer
from tests.support.wait import wait_until

YEAR = 365 * 86_400


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis, adjustable_broker(redis) as broker:
        yield broker


def test_mixed_delays_end_in_due_order_and_never_early(server, client, name):
    delays = list(range(60, 780, 60))
    client.send_many((delay, name, {"delay": delay}) for delay in [YEAR, *random.Random(1).sample(delays, 12)])
    for due in range(1, 13):
        server.advance(60)
        assert listed(client, name)["ready"] == due
    assert bodies(take(client.channel(name), 12)) == delays
    assert listed(client, name)["delayed"] == 1


def test_twenty_thousand_come_due_at_once_in_order(server, client, name):
    channel = client.channel(name)
    channel.send_many(((n, name) for n in range(20_000)), delay=60)
    server.advance(60)
    assert bodies(take(channel, 20_000)) == list(range(20_000))


def test_a_short_ttl_behind_a_long_one_expires_and_does_not_expire_again(server, client, name):
    channel = client.channel(name)
    channel.send_many([("long", name, {"ttl": 3600}), ("plain", name), ("short", name, {"ttl": 60}), ("last", name)])
    server.advance(60)
    [dead] = wait_for_messages(client, f"{name}.dead", 1)
    assert (dead.body, dead.death.reason) == ("short", "expired")
    assert bodies(take(channel, 3)) == ["long", "plain", "last"]
    server.advance(120)
    assert waiting(client, f"{name}.dead") == ["short"]


def test_a_ttl_starts_when_the_delay_ends(server, client, name):
    client.send("late", name, delay=400, ttl=300)
    server.advance(650)
    assert listed(client, name)["ready"] == 1
    server.advance(50)
    assert bodies(wait_for_messages(client, f"{name}.dead", 1)) == ["late"]


def test_a_channels_ttl_covers_what_it_already_holds_at_any_priority(client, name):
    channel = client.channel(name)
    channel.send_many([("plain", name), ("urgent", name, {"priority": 9}), ("own", name, {"ttl": 3600})])
    client.channel(name, ttl=0.05)
    assert bodies(wait_for_messages(client, f"{name}.dead", 3)) == ["plain", "urgent", "own"]


def test_lifting_a_channels_ttl_saves_what_it_holds(server, client, name):
    channel = client.channel(name, ttl=60)
    channel.send_many([("plain", name), ("urgent", name, {"priority": 9})])
    client.channel(name, ttl=None)
    server.advance(61)
    assert bodies(take(channel, 2)) == ["urgent", "plain"]


def test_a_held_message_does_not_expire_until_it_returns(server, client, name):
    channel = client.channel(name, backoff=0)
    channel.send("job", name, ttl=60)
    message = channel.receive(30)
    server.advance(61)
    assert listed(client, name)["in_flight"] == 1
    message.retry()
    assert wait_for_messages(client, f"{name}.dead", 1)[0].death.reason == "expired"


def test_an_unused_channel_expires_but_not_under_a_reader(server, client, name):
    kept = client.channel(f"{name}.kept", expires=60)
    put(kept, "ab")
    loop = kept.messages()
    next(loop)
    client.channel(name, expires=60)
    server.advance(61)
    wait_until(lambda: listed(client, name) is None)
    assert listed(client, kept.name)


@pytest.mark.parametrize("option", [{"delay": -1}, {"ttl": float("nan")}, {"delay": 1e12}, {"priority": 256}])
def test_an_impossible_time_or_priority_is_refused(client, name, option):
    with pytest.raises(Invalid, match=next(iter(option))):
        client.send("x", name, **option)
    assert waiting(client, name) == []


def test_a_broadcast_cannot_be_delayed(client):
    with pytest.raises(Invalid, match="cannot be delayed"):
        client.send("x", "broadcast@news", delay=1)


def test_timers_run_after_a_crash_with_nobody_touching_the_channel(start_server):
    server = start_server()
    with Client(server.url) as client:
        client.send("stale", "jobs", delay=0.5, ttl=0.5)
    server.kill()
    server.start()
    wait_until(lambda: server.redis().llen("redmq:channel:{/:jobs.dead}") == 1)
