"""The ACL lines of docs/redis.md allow all that RedMQ does, and no flushing."""

import re

import pytest
from redis.exceptions import NoPermissionError

from redmq_client import Client
from tests.store.links import DrivenLink, Writer, list_key, refusal
from tests.store.test_memory import MIB, fill_cache, memory
from tests.support.pages import ROOT
from tests.support.redis import Cluster, RedisServer, SentinelGroup
from tests.support.server import Server

SERVER_LINE, SENTINEL_LINE = re.findall(r"(?m)^user redmq .*", (ROOT / "docs/redis.md").read_text())
LOGIN = {"username": "redmq", "password": "PASSWORD"}


def url(redis):
    return redis.url.replace("//", "//redmq:PASSWORD@")


def denials(*servers):
    return [entry for server in servers if server.running for entry in server.command("ACL", "LOG")]


def test_a_server_is_denied_nothing_and_cannot_flush(tmp_path):
    with RedisServer(tmp_path, SERVER_LINE) as redis:
        with Server(tmp_path, redis=url(redis)) as server, Client(server.url) as client:
            channel = client.channel("jobs")
            client.send("hi", "jobs")
            channel.receive(30).ack()
            channel.flush()
        assert denials(redis) == []
        with redis.client(**LOGIN) as user:
            for command in "RPUSH redmq:a 1", "LINSERT redmq:a BEFORE 1 0", "LMOVE redmq:a redmq:b LEFT LEFT":
                assert user.execute_command(command)
            for command in "FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "CONFIG SET appendonly no", "GET other", "DEL other":
                with pytest.raises(NoPermissionError):
                    user.execute_command(command)


def test_the_settings_and_the_size_of_a_cache_can_be_seen(tmp_path):
    with RedisServer(tmp_path, SERVER_LINE, "maxmemory 12mb", "maxmemory-policy volatile-lru") as redis:
        fill_cache(redis)
        with DrivenLink(url(redis)) as link:
            assert memory(link).used < 6 * MIB
            assert link.wait(link.link.count_subscribers(b"redmq:news")) == 0
        redis.command("CONFIG", "SET", "appendfsync", "everysec")
        assert "`appendfsync everysec`" in refusal(url(redis))


@pytest.mark.parametrize("kind", [SentinelGroup, pytest.param(Cluster, marks=pytest.mark.slow)])
def test_a_replica_can_be_fenced_and_let_back(tmp_path, kind):
    group = kind(tmp_path, SERVER_LINE)
    sentinels = getattr(group, "sentinels", [])
    for sentinel in sentinels:
        sentinel.configure(SENTINEL_LINE)
    with group, DrivenLink(url(group)) as link:
        primary = group.primary() if sentinels else group.owner(group.slot(list_key("a")))
        replica = group.replicas_of(primary)[0]
        with Writer(link, "a") as writer:
            replica.kill()
            writer.advance()
            replica.start()
            group.settle()
        assert link.link.blocking_client().llen(list_key("a")) == writer.confirmed
        assert denials(*group.servers, *sentinels) == []
