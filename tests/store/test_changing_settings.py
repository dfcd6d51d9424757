"""Settings that change while a link is open are noticed, on replicas too."""

import subprocess

import pytest

from redmq_server.store.redis import ReplyError, Script, ScriptCall
from tests.store.links import DrivenLink, append
from tests.support.redis import HOST, RedisServer, wait_for_redis

MIB = 2**20
LENGTH = Script("return #ARGV[1]")


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path, "user blind on >secret ~* &* +@all -config") as redis:
        yield redis


@pytest.fixture
def link(redis):
    with DrivenLink(redis.url) as link:
        yield link


def test_each_unsafe_setting_is_noticed_and_so_is_its_repair(tmp_path, redis, link):
    changes = [
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
        ("appendfsync", "everysec", "always"),
        ("appendonly", "no", "yes"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
    ]
    with RedisServer(tmp_path, f"replicaof {HOST} {redis.port}") as replica:
        wait_for_redis(redis.online_replicas, "the replica")
        for server in redis, replica:
            for name, unsafe, safe in changes:
                server.command("CONFIG", "SET", name, unsafe)
                text = link.hurry_until(lambda: link.link.unsafe)
                assert f"{HOST}:{server.port}" in text and f"`{name} {safe}`" in text
                server.command("CONFIG", "SET", name, safe)
                link.hurry_until(lambda: not link.link.unsafe)


def test_a_new_append_only_file_counts_only_once_it_is_complete(redis, link):
    link.run(append("a", 1))
    redis.command("CONFIG", "SET", "appendonly", "no")
    link.hurry_until(lambda: link.link.unsafe)
    redis.command("CONFIG", "SET", "rdb-key-save-delay", 500_000)
    redis.command("CONFIG", "SET", "appendonly", "yes")
    link.hurry_until(lambda: "not complete" in (link.link.unsafe or ""))
    link.hurry_until(lambda: not link.link.unsafe)


def test_an_unsafe_replica_counts_from_when_it_comes_until_it_goes(tmp_path, redis, link):
    with RedisServer(tmp_path, f"replicaof {HOST} {redis.port}", "appendonly no") as replica:
        assert f"replica at {HOST}:{replica.port}" in link.hurry_until(lambda: link.link.unsafe)
    link.hurry_until(lambda: not link.link.unsafe)


def test_an_accepted_risk_is_not_reported(redis):
    with DrivenLink(redis.url, allow_volatile=True) as link:
        redis.command("CONFIG", "SET", "appendonly", "no")
        redis.command("CONFIG", "SET", "proto-max-bulk-len", "3mb")
        link.hurry_until(lambda: link.link.max_argument_bytes == 3 * MIB)
        assert link.link.unsafe is None


def test_a_backup_is_not_taken_for_an_unsafe_replica(tmp_path, redis, link):
    redis.command("CONFIG", "SET", "repl-diskless-sync-delay", 60)
    command = ["redis-cli", "-h", HOST, "-p", str(redis.port), "--rdb", tmp_path / "backup.rdb"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as backup:
        try:
            wait_for_redis(lambda: redis.info("replication")["connected_slaves"], "the backup")
            redis.command("CONFIG", "SET", "proto-max-bulk-len", "3mb")
            link.hurry_until(lambda: link.link.max_argument_bytes == 3 * MIB)
            assert link.link.unsafe is None
            assert link.run(append("a", 1)) == [1]
        finally:
            backup.kill()


def test_the_pubsub_limit_is_kept_current(redis, link):
    assert link.link.max_pubsub_bytes == 32 * MIB
    for setting, limit in ("pubsub 4mb 1mb 60", 4 * MIB), ("pubsub 0 0 0", None):
        redis.command("CONFIG", "SET", "client-output-buffer-limit", setting)
        link.hurry_until(lambda limit=limit: link.link.max_pubsub_bytes == limit)


@pytest.mark.parametrize("setting", ["client-query-buffer-limit", "proto-max-bulk-len"])
@pytest.mark.parametrize("login", ["", "blind:secret@"], ids=["seen", "hidden"])
def test_a_call_that_is_too_large_fails_alone_and_teaches_the_limit(redis, setting, login):
    with DrivenLink(redis.url.replace("//", f"//{login}"), allow_volatile=bool(login)) as link:
        redis.command("CONFIG", "SET", setting, "2mb")
        before, error, after = link.run(append("a", 1), ScriptCall(LENGTH, [], [bytes(8 * MIB)]), append("b", 1))
        assert (before, after) == (1, 1)
        assert isinstance(error, ReplyError) and setting in str(error)
        limit = link.link.max_argument_bytes
        assert MIB < limit <= 2 * MIB
        assert link.run(*[ScriptCall(LENGTH, [], [bytes(limit)] * 4 + [b"small"] * 100_000)] * 2) == [limit] * 2
