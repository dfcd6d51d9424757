"""Groups in a Redis that is short of room, and what they ask of it."""

import os
from collections import defaultdict

import pytest

from redmq_client import Full
from tests.jobs.helpers import figures
from tests.support.channels import take
from tests.support.wait import wait_until

SMALL = ("--redis-max-memory", "32MiB", "--wait-seconds", "2")


def commands(redis):
    return sum(each["calls"] for each in redis.info("commandstats").values())


@pytest.mark.parametrize("groups", [500, 5000])
def test_groups_are_stored_and_moved_on_in_batches(timed_redis, user, name, groups):
    redis, channel = timed_redis.client(), user.channel(name, prefetch=500)
    before = commands(redis)
    channel.send_many((n, name, {"group": str(n % groups)}) for n in range(5000))
    take(channel, 5000)
    assert commands(redis) - before < 2500


@pytest.mark.slow
def test_groups_keep_their_order_when_their_first_messages_are_archived(start_server, connect, name):
    client = connect(start_server(*SMALL))
    channel, seen = client.channel(name), defaultdict(list)
    channel.send_many((b"0" + os.urandom(8000), name, {"group": str(n)}) for n in range(5000))
    channel.send_many((turn, name, {"group": str(n)}) for turn in (b"1", b"2") for n in range(5000))
    wait_until(lambda: figures(client, name, "archived") > (0,))
    assert figures(client, name, "ready", "blocked") == (15_000, 10_000)
    for message in take(channel, 15_000):
        seen[message.group].append(message.body[:1])
    assert list(seen.values()) == [[b"0", b"1", b"2"]] * 5000


@pytest.mark.slow
def test_a_deep_group_fills_its_own_channel_first_and_can_be_drained(start_server, connect, name):
    client = connect(start_server(*SMALL))
    channel = client.channel(name)
    with pytest.raises(Full):
        for _ in range(1000):
            channel.send(os.urandom(100_000), name, group="deep")
    client.send("still served", f"{name}-bystander")
    [count] = figures(client, name, "ready")
    assert len(take(channel, count)) > 100
