"""Redis stays near its memory limit, and one channel's excess is not everyone's trouble."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from redmq_client import Full
from tests.support.channels import listed, ready, reject_all, take
from tests.support.wait import wait_until

MIB = 2**20


def peak(redis):
    return redis.info("memory")["used_memory_peak"] / MIB


def readiness(server):
    with urlopen(f"{server.http_url}/readyz") as answer:
        return answer.read().decode()


def fan_out(client, count):
    client.declare_exchange("wide", "fanout")
    for number in range(count):
        client.bind("wide@", channel=f"wide.{number}")


def flood(client, name, size, **options):
    with pytest.raises(Full):
        client.send_many(((bytes(size), name) for _ in range(1_000_000)), **options)
    return listed(client, name)["received"]


@pytest.mark.parametrize(("limit", "channels"), [(32, 60), pytest.param(256, 1000, marks=pytest.mark.slow)])
def test_a_message_whose_copies_cannot_fit_is_refused_whole(start_pair, connect, limit, channels):
    redis, server = start_pair(f"maxmemory {limit}mb")
    fan_out(client := connect(server), channels)
    try:
        with pytest.raises(Full, match="copies"):
            client.send(bytes(MIB), "wide@")
    finally:
        assert peak(redis) < limit
    assert not any(row["ready"] for row in client.channels())


@pytest.mark.slow
def test_a_wide_send_that_fits_lets_others_through_on_its_way(start_pair, connect):
    redis, server = start_pair("maxmemory 2gb", "auto-aof-rewrite-percentage 0")
    fan_out(client := connect(server), 1000)
    bystander, served = connect(server), 0
    with ThreadPoolExecutor() as pool:
        wide = pool.submit(client.send, bytes(MIB), "wide@")
        wait_until(lambda: peak(redis) > 10)
        while not wide.done():
            served += bystander.send("small", "jobs").routed
    assert wide.result().routed == 1000
    assert served > 10
    assert [row["ready"] for row in client.channels() if row["name"].startswith("wide.")] == [1] * 1000
    assert peak(redis) < 1500


@pytest.mark.slow
def test_a_full_redis_whose_messages_expire_stays_near_its_limit_and_loses_none(start_pair, connect):
    limit = 32
    redis, server = start_pair(f"maxmemory {limit}mb", options=("--wait-seconds", 1))
    client = connect(server)
    stored = flood(client, "jobs", 10)
    client.channel("jobs", ttl=0.001)
    wait_until(lambda: ready(client, "jobs") == 0 or "must be drained first" in server.log, timeout=60)
    assert peak(redis) < 1.2 * limit
    take(client.channel("jobs.dead"), stored)
    assert peak(redis) < 1.2 * limit
    assert ready(client, "jobs.dead") == 0


def test_delayed_messages_count_against_max_bytes(client, name):
    client.channel(name, max_bytes=MIB)
    with contextlib.suppress(Full):
        client.send_many([(bytes(MIB // 16), name)] * 416, delay=3600)
    assert listed(client, name)["delayed"] == 16
    with pytest.raises(Full):
        client.send(b"x", name)
    client.purge(name)
    assert client.send(bytes(MIB), name).routed == 1


@pytest.mark.parametrize("largest", ["flood", pytest.param("flood.dead", marks=pytest.mark.slow)])
def test_the_channel_that_fills_redis_is_refused_and_named_while_others_go_on(start_pair, connect, largest):
    redis, server = start_pair("maxmemory 32mb", options=("--wait-seconds", 1))
    client = connect(server)
    healthy = client.channel("healthy")
    source = client.channel("flood")
    with pytest.raises(Full):
        for _ in range(100):
            client.send_many([(bytes(20_000), "flood")] * 50)
            if largest == "flood.dead":
                reject_all(source, 50)
    for _ in range(20):
        healthy.send(bytes(1000), "healthy")
    reject_all(healthy, 20)
    wait_until(lambda: ready(client, "healthy.dead") == 20)
    assert re.search(f"The largest channels are: .*{largest!r}", server.log)
    assert peak(redis) < 32 * 1.2


@pytest.mark.slow
def test_a_redis_that_keeps_running_short_names_its_largest_channel_once(start_pair, connect):
    redis, server = start_pair("maxmemory 16mb")
    client = connect(server)
    client.send("job", "jobs")
    for _ in range(4):
        redis.command("SETRANGE", "ballast", int(14.8 * MIB - redis.info("memory")["used_memory"]), "x")
        wait_until(lambda: "memory" in readiness(server))
        wait_until(lambda: "The largest channels are" in server.log)
        redis.command("DEL", "ballast")
        wait_until(lambda: "memory" not in readiness(server))
    assert server.log.count("The largest channels are") == 1
