"""How full the link takes Redis to be."""

import pytest

from redmq_server.store.redis import Script, ScriptCall
from tests.store.links import DrivenLink
from tests.support.redis import RedisServer

MIB = 2**20
# Like the store's scripts, it begins with a write that lets it run past maxmemory.
GROW = Script("redis.call('HDEL', KEYS[2], '') return redis.call('RPUSH', KEYS[1], ARGV[1])")


def memory(link):
    return link.wait(link.link.memory())


def fill_cache(redis, database=0):
    """Until Redis evicts."""
    with redis.client(db=database) as client:
        for batch in range(1000):
            pipeline = client.pipeline(transaction=False)
            for number in range(500):
                pipeline.set(f"cache:{batch}:{number}", bytes(500 + number * 4), ex=3600)
            pipeline.execute()
            if redis.info("stats")["evicted_keys"]:
                return


def test_memory_is_what_redis_reports(tmp_path):
    with RedisServer(tmp_path) as redis, DrivenLink(redis.url) as link:
        assert memory(link).limit == redis.info("memory")["total_system_memory"] // 2
        redis.command("CONFIG", "SET", "maxmemory", 100_000_000)
        used, limit = memory(link)
        assert 0 < used < 5_000_000 and limit == 100_000_000


@pytest.mark.parametrize("database", [0, 3])
def test_a_full_cache_is_room_until_it_has_been_evicted(tmp_path, database):
    with RedisServer(tmp_path, "maxmemory 24mb", "maxmemory-policy volatile-lru") as redis:
        fill_cache(redis, database)
        with DrivenLink(redis.url) as link:
            assert memory(link).used < 12 * MIB
            stored = 0
            while (used := memory(link).used) < 0.9 * 24 * MIB:
                assert used > stored - 2 * MIB
                link.run(ScriptCall(GROW, [b"redmq:list", b"redmq:none"], [bytes(100_000)]))
                stored += 100_000
            assert 14 * MIB < stored < 22 * MIB
            assert redis.info("memory")["used_memory"] < 26 * MIB


def test_keys_that_redis_will_not_evict_are_no_room(tmp_path):
    with RedisServer(tmp_path, "maxmemory 8mb", "maxmemory-policy volatile-lru") as redis:
        fill_cache(redis)
        redis.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
        with DrivenLink(redis.url) as link:
            assert memory(link).used > 7 * MIB
