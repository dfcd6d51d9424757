"""A Redis with its default `aof-load-truncated yes`, whose file a power cut has left ending inside a script."""

import contextlib
import os

import psutil
import pytest

from redmq_server.store.redis import Script, ScriptCall
from tests.store.links import DrivenLink, append, list_key, waits
from tests.support.redis import RedisServer, wait_for_redis

TWO_WRITES = "redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])"
LATER = ScriptCall(Script(TWO_WRITES), [b"redmq:c", b"redmq:d"], [])


def cut_power_inside_a_script(redis):
    redis.command("SET", "whole", 1)
    redis.command("EVAL", TWO_WRITES, 2, "half", "b" * 8)
    redis.kill()
    log = max(redis.directory.rglob("*.aof"), key=lambda path: path.stat().st_mtime_ns)
    os.truncate(log, log.stat().st_size - 18)
    redis.start()


def after_a_restart(redis):
    redis.kill()
    redis.start()
    return redis.command("MGET", "whole", "half", "redmq:d")


def test_a_broker_that_starts_after_the_cut_keeps_the_half_script_out(tmp_path):
    with RedisServer(tmp_path) as redis:
        cut_power_inside_a_script(redis)
        with DrivenLink(redis.url) as link:
            link.run(LATER)
        assert after_a_restart(redis) == ["1", None, "1"]


def test_running_brokers_hold_their_writes_for_one_rewrite(tmp_path):
    with RedisServer(tmp_path) as redis, DrivenLink(redis.url) as first, DrivenLink(redis.url) as second:
        redis.configure("rdb-key-save-delay 1500000")
        cut_power_inside_a_script(redis)
        writes = [first.start(LATER), second.start(LATER)]
        assert waits(writes[0]) and redis.command("GET", "redmq:d") is None
        assert sorted(write.result(30) for write in writes) == [[1], [2]]
        assert redis.log.count("Background append only file rewriting started") == 1
        assert after_a_restart(redis) == ["1", None, "2"]


def test_a_second_crash_during_the_rewrite_loses_and_revives_nothing(tmp_path):
    with RedisServer(tmp_path) as redis, DrivenLink(redis.url) as link:
        redis.configure("rdb-key-save-delay 30000000")
        cut_power_inside_a_script(redis)
        write = link.start(LATER)
        [child] = wait_for_redis(psutil.Process(redis.process.pid).children, "the rewrite")
        redis.kill()
        child.kill()
        redis.configure("rdb-key-save-delay 0")
        with contextlib.suppress(RuntimeError):
            redis.start()
        if not redis.running:
            assert "the truncated file is not the last file" in redis.log
            redis.start()
        assert write.result(30) == [1]
        assert after_a_restart(redis) == ["1", None, "1"]


def test_a_rewrite_that_fails_is_tried_again_before_any_write(tmp_path, caplog):
    with RedisServer(tmp_path) as redis, DrivenLink(redis.url) as link:
        redis.configure("rdb-key-save-delay 30000000")
        cut_power_inside_a_script(redis)
        write = link.start(LATER)
        [child] = wait_for_redis(psutil.Process(redis.process.pid).children, "the rewrite")
        redis.command("CONFIG", "SET", "rdb-key-save-delay", 0)
        child.kill()
        assert waits(write) and "Waiting for Redis" in caplog.text
        link.hurry_until(write.done)
        assert after_a_restart(redis) == ["1", None, "1"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_empty_file_or_a_strict_redis_needs_no_rewrite(tmp_path, strict):
    with RedisServer(tmp_path, *["aof-load-truncated no", 'rename-command BGREWRITEAOF ""'] * strict) as redis:
        if strict:
            redis.command("SET", "whole", 1)
        with DrivenLink(redis.url) as link:
            link.run(append("a", 1))
            link.run(append("a", 2), lane="another")
        assert redis.command("EXISTS", list_key("a")) and "rewriting started" not in redis.log
