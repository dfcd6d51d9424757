import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Client, Full, Unavailable
from tests.support.channels import bodies, listed, put, take, wait_for_messages, waiting
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        yield redis


@pytest.fixture(scope="module")
def proxy(redis):
    with Proxy(redis.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def server(proxy, tmp_path_factory):
    options = ("--wait-seconds", "3", "--lease-seconds", "2")
    with Server(tmp_path_factory.mktemp("server"), *options, redis=f"redis://127.0.0.1:{proxy.port}") as server:
        yield server


def test_a_commit_whose_reply_is_lost_is_not_applied_twice(client, proxy, name):
    channel = client.channel(name)
    cut = proxy.cut_next_reply(after=b"marked body")
    channel.send("marked body", name)
    assert cut.is_set()
    put(channel, range(3))

    cut = proxy.cut_next_reply(after=b'"want"')
    first = channel.receive(30)
    assert cut.is_set()
    assert (first.body, listed(client, name)["in_flight"]) == ("marked body", 1)

    second = channel.receive(30)
    cut = proxy.cut_next_reply(after=b'"trim"')
    first.ack()
    channel.flush()
    assert cut.is_set()
    second.release()
    channel.flush()
    assert waiting(client, name) == [0, 1, 2]


def test_a_broadcast_whose_reply_is_lost_is_heard_once(client, proxy, name):
    with client.listen(f"broadcast@{name}") as listener:
        cut = proxy.cut_next_reply(after=b"marked body")
        client.send("marked body", f"broadcast@{name}")
        client.send("next", f"broadcast@{name}")
        assert cut.is_set()
        assert bodies(listener.messages(limit=2, idle=30)) == ["marked body", "next"]


def test_a_dead_letter_whose_commit_is_repeated_is_stored_once(client, proxy, name):
    channel = client.channel(name)
    channel.send("marked body", name)
    message = channel.receive(30)
    cut = proxy.cut_next_reply(after=b"marked body")
    message.reject()
    assert cut.wait(30)
    client.delete_channel(name)
    assert bodies(wait_for_messages(client, f"{name}.dead", 1)) == ["marked body"]


def test_five_drops_of_the_link_disturb_nobody(server, client, proxy, name):
    finished = threading.Event()

    def numbers():
        count = 0
        while not finished.is_set():
            yield count
            count += 1
            time.sleep(0.001)
        yield "end"

    def read():
        received = []
        with Client(server.url) as reader:
            for message in reader.channel(name).messages(idle=30):
                message.ack()
                if message.body == "end":
                    break
                received.append(message.body)
        return received

    with ThreadPoolExecutor() as pool:
        sending, reading = pool.submit(put, client.channel(name), numbers()), pool.submit(read)
        for _ in range(5):
            time.sleep(0.4)
            proxy.cut()
        finished.set()
        sending.result()
        received = reading.result()
    assert received == list(range(len(received)))
    assert listed(client, name)["received"] == len(received) + 1 > 1


def test_forgotten_scripts_are_loaded_again(client, redis, name):
    channel = client.channel(name)
    redis.client().script_flush()
    channel.send("after", name)
    assert channel.receive(30).body == "after"


def test_while_redis_is_away_sends_fail_clearly_and_nobody_loses_what_they_hold(client, redis, name):
    channel = client.channel(name)
    channel.send("held", name)
    held = channel.receive(30)
    redis.kill()
    try:
        with pytest.raises(Unavailable, match="Redis"):
            channel.send("unknown", name)
    finally:
        redis.start()
    wait_until(lambda: _sends(channel, "after"))
    held.ack()
    channel.flush()
    assert waiting(client, name) in (["after"], ["unknown", "after"])


def test_a_job_that_outlasts_many_leases_is_not_handed_to_another_worker(server, client, name):
    channel = client.channel(name)
    channel.send("long", name)
    message = channel.receive(30)
    with Client(server.url) as other:
        assert other.channel(name).receive(5) is None
    message.ack()
    channel.flush()
    assert listed(client, name)["acked"] == 1


@pytest.mark.parametrize("squeeze", [False, True], ids=["at 90%", "past 100%"])
def test_a_full_redis_refuses_sends_lets_readers_drain_and_then_resumes(server, client, redis, name, squeeze):
    limit = redis.info("memory")["used_memory"] + 20 * 2**20
    redis.client().config_set("maxmemory", limit)
    try:
        time.sleep(0.6)
        with pytest.raises(Full, match="maxmemory") as refusal:
            client.send_many((bytes(50_000), name) for _ in range(1000))
        stored = listed(client, name)["ready"]
        assert stored == refusal.value.index + sum(not isinstance(o, Exception) for o in refusal.value.outcomes) > 200
        assert redis.info("memory")["used_memory"] < limit
        if squeeze:
            redis.client().config_set("maxmemory", limit // 2)
        with Client(server.url) as reader:
            channel = reader.channel(name)
            channel.receive(30).reject()
            wait_for_messages(reader, f"{name}.dead", 1)
            take(channel, stored - 1)
        assert client.send("again", name).routed == 1
    finally:
        redis.client().config_set("maxmemory", 0)


def test_a_damaged_channel_fails_alone(client, redis, name):
    client.channel(name)
    redis.client().set(f"redmq:channel:{{/:{name}}}", "not a list")
    with pytest.raises(Unavailable) as failure:
        client.send_many([("lost?", name), ("fine", f"{name}.other")])
    assert failure.value.index == 0
    redis.client().delete(f"redmq:channel:{{/:{name}}}")
    assert waiting(client, f"{name}.other") == ["fine"]


def _sends(channel, body):
    try:
        return channel.send(body, channel.name, dedupe=body)
    except Unavailable:
        return False
