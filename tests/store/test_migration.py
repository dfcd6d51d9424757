"""What the released commit stored in format 1 opens whole in format 2."""

import contextlib
import json
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Client, DeliveryLost
from tests.store.released import OldServer, released
from tests.support.channels import bodies, counts, fill, listed, take, waiting
from tests.support.redis import Cluster, RedisServer
from tests.support.server import READY, Server, clean_environment
from tests.support.wait import wait_until

__all__ = ["released"]

FORMAT = "redmq:format:{%control}"
ODD = ("channel", "odd {a}:100% é")
DELAYED, BODY = 60_000, b"0123456789"
slow = pytest.mark.slow


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as redis:
        yield redis


@pytest.fixture
def old(tmp_path, released, redis):
    with OldServer(tmp_path / "old", released, redis=redis) as server:
        assert redis.command("GET", FORMAT) == "1"
        yield server


def api(server, path, body=None):
    headers = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"}
    data, method = (json.dumps(body).encode(), "PUT") if body else (None, "GET")
    request = urllib.request.Request(f"{server.http_url}/api/{path}", data, headers, method=method)
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.loads(response.read() or "null")


def tenant(server):
    return Client(f"redmq://ann:a-long-password@127.0.0.1:{server.port}/other")


def store_every_kind(server, client):
    fill(client, "plain", 300)
    client.send_many([("low", "ranked"), ("ttl", "ranked", {"ttl": 3600}), ("high", "ranked", {"priority": 9})])
    client.send(BODY, "later", delay=3600)
    client.send("once", "deduped", dedupe="key")
    client.send("odd", ODD)
    client.add_vhost("other")
    client.add_user("ann", "a-long-password")
    client.grant("ann", "other", configure=".*", write=".*", read=".*")
    with tenant(server) as other:
        other.send("theirs", "plain")
    api(server, "policies/%2F/cap", {"pattern": "^capped$", "definition": {"max-length": 7}})
    source = client.channel("source")
    source.send("dead", "source")
    source.receive(30).reject()
    source.flush()
    fill(client, "held", 6)
    channel = client.channel("held")
    held = [channel.receive(30) for _ in range(5)]
    held[1].ack()
    held[3].ack()
    channel.flush()
    fill(client, "deleted", 3)
    client.delete_channel("deleted")
    return held


@pytest.mark.parametrize("kind", ["private", pytest.param("cluster", marks=slow)])
def test_every_kind_of_key_opens_whole_after_a_kill(tmp_path, released, kind):
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(tmp_path, replicas=0)) if kind == "cluster" else None
        server = stack.enter_context(OldServer(tmp_path / "server", released, redis=cluster))
        # In a process of its own, the client dies with the broker and settles nothing more.
        program = (
            "import os, signal, sys, types; from redmq_client import Client;"
            "from tests.store.test_migration import store_every_kind;"
            f"server = types.SimpleNamespace(port={server.port}, http_url={server.http_url!r});"
            f"client = Client({server.url!r}); held = store_every_kind(server, client); print(flush=True); input()"
        )
        with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
            assert user.stdout.readline()
            with server.redis() as raw:
                assert raw.get(FORMAT) == b"1"
                [reader] = raw.hkeys("redmq:readers:{/:held}")
                assert raw.llen(b"redmq:held:{/:held}:" + reader) == 5
            policies = api(server, "policies")
            server.kill()
            user.kill()
        server.upgrade().start()
        assert "The data is now in storage format 2" in server.log
        with Client(server.url) as client, tenant(server) as other:
            assert bodies(take(client.channel("plain"), 300)) == list(range(300))
            assert bodies(take(client.channel("ranked"), 3)) == ["high", "low", "ttl"]
            assert listed(client, "later")["delayed"] == 1
            assert client.send("twice", "deduped", dedupe="key").duplicate
            assert (waiting(client, ODD[1]), waiting(other, "plain")) == (["odd"], ["theirs"])
            assert api(server, f"policies?columns={','.join(policies[0])}") == policies
            assert bodies(take(client.channel("source.dead"), 1)) == ["dead"]
            wait_until(lambda: counts(client, "held") == (4, 0), timeout=60)
            assert bodies(take(client.channel("held"), 4)) == [0, 2, 4, 5]
            client.send("new", "deleted")
            assert waiting(client, "deleted") == ["new"]


def test_a_send_that_is_repeated_after_the_upgrade_is_stored_once(redis, old):
    with Client(old.url, timeout=90) as client, ThreadPoolExecutor() as pool:
        client.send("first", "jobs")
        redis.pause()
        sending = pool.submit(client.send, "second", "jobs")
        # The commit waits in Redis's socket, and its answer has nobody to go to.
        time.sleep(0.5)
        old.kill()
        redis.resume()
        wait_until(lambda: redis.command("LLEN", "redmq:channel:{/:jobs}") == 2)
        assert not sending.done()
        old.upgrade().start()
        sending.result(60)
        assert waiting(client, "jobs") == ["first", "second"]


@slow
def test_a_dead_letter_in_the_outbox_is_forwarded_after_the_upgrade(redis, old):
    # The client may say, as it closes, that its rejection was never confirmed.
    with contextlib.suppress(DeliveryLost), Client(old.url, timeout=90) as client:
        client.send("dead", "jobs")
        message = client.channel("jobs").receive(30)
        redis.pause()
        message.reject("no good")
        # The commit waits in Redis's socket, and no broker is left to forward what it puts in the outbox.
        time.sleep(0.5)
        old.kill()
        redis.resume()
        wait_until(lambda: redis.command("LLEN", "redmq:outbox:{/:jobs}") == 1)
        old.upgrade().start()
        wait_until(lambda: not redis.command("EXISTS", "redmq:outbox:{/:jobs}"))
        assert [(each.body, each.death.error) for each in client.peek("jobs.dead")] == [("dead", "no good")]


@slow
@pytest.mark.parametrize("frozen", [False, True])
def test_it_is_refused_while_a_format_1_broker_lives(tmp_path, redis, old, frozen):
    with Client(old.url) as client:
        fill(client, "jobs", 3)
        state = redis.command("HGET", "redmq:state:{/:jobs}", "state")
        if frozen:
            old.pause()
        said = Server(tmp_path / "new", redis=redis).refusal()
        assert "previous release is still using it" in said
        assert "Traceback" not in said
        assert (redis.command("GET", FORMAT), redis.command("HGET", "redmq:state:{/:jobs}", "state")) == ("1", state)
        old.resume()
        assert bodies(take(client.channel("jobs"), 3)) == [0, 1, 2]


@slow
def test_an_interrupted_start_is_finished_by_two_brokers_at_once(tmp_path, redis, old):
    with Client(old.url) as client:
        client.send_many(((BODY, "later") for _ in range(DELAYED)), delay=3600)
    old.stop()

    def state():
        return json.loads(redis.command("HGET", "redmq:state:{/:later}", "state"))

    with contextlib.ExitStack() as stack:
        brokers = [Server(tmp_path / f"new{number}", redis=redis) for number in range(2)]
        for broker in brokers:
            stack.callback(broker.stop)
        brokers[0].spawn()
        while "counted" not in state():
            assert brokers[0].process.poll() is None
            assert READY not in brokers[0].log
        brokers[0].kill()
        assert redis.command("GET", FORMAT) == "1 to 2"
        assert "Converting" in brokers[0].log
        assert "format" in old.refusal()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, brokers))
        assert (state()["delayed"], state()["delayed_bytes"]) == (DELAYED, DELAYED * len(BODY))
        assert redis.command("GET", FORMAT) == "2"
    assert "format" in old.refusal()


@slow
def test_a_full_redis_is_converted_and_the_released_client_drains_it(tmp_path, released, redis, old):
    with Client(old.url) as client:
        client.send_many((bytes(10_000), "jobs") for _ in range(1000))
    old.stop()
    redis.command("CONFIG", "SET", "maxmemory", "8mb")
    old.upgrade().start()
    program = f"""
import redmq_client
assert redmq_client.__file__.startswith({str(released)!r})
with redmq_client.Client({old.url!r}) as client, client.channel("jobs") as channel:
    print(len([message.ack() for message in channel.messages(limit=1000, idle=30)]))
"""
    environment = clean_environment(PYTHONPATH=str(released))
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment) == b"1000\n"
    with Client(old.url) as client:
        assert counts(client, "jobs") == (0, 0)
