"""Faults of Redis servers and sentinels, and of the brokers' connections to them."""

import time

from tests.chaos.faults.targets import LEASE_SECONDS, busy_primary, busy_slot, pause, restart
from tests.support.redis import wait_for_redis


def cut_redis_mid_reply(rig, observer, rng):
    for _ in range(3):
        assert rig.redis_proxy.cut_next_reply(after=b"redmq:channel:").wait(60), "no commit came to be cut"
        time.sleep(rng.uniform(0, 0.2))
    yield


def drop_redis_links(rig, observer, rng):
    primary = busy_primary(rig, rng)
    for _ in range(5):
        time.sleep(rng.uniform(0, 0.3))
        for kind in "normal", "pubsub":
            primary.command("CLIENT", "KILL", "TYPE", kind)
    yield


def forget_scripts(rig, observer, rng):
    busy_primary(rig, rng).command("SCRIPT", "FLUSH")
    yield


def pause_redis(rig, observer, rng):
    pause(busy_primary(rig, rng), rng.uniform(0.2, 1.5))
    yield


def pause_redis_past_the_leases(rig, observer, rng):
    pause(rig.redis, LEASE_SECONDS + rng.uniform(1, 4))
    yield


def kill_redis(rig, observer, rng):
    rig.redis.kill()
    # A broker starts its private Redis again by itself.
    if rig.topology != "private":
        time.sleep(rng.uniform(0, 1))
        restart(rig.redis)
    yield


def kill_primary(rig, observer, rng):
    primary = busy_primary(rig, rng)
    primary.kill()
    yield
    restart(primary)


def pause_primary_past_a_failover(rig, observer, rng):
    primary = busy_primary(rig, rng)
    replicas = rig.redis.replicas_of(primary)
    primary.pause()
    wait_for_redis(lambda: any(replica.is_primary() for replica in replicas), "a failover")
    primary.resume()
    yield


def manual_failover(rig, observer, rng):
    rig.redis.failover(*([busy_primary(rig, rng)] if rig.topology == "cluster" else []))
    yield


def kill_replica(rig, observer, rng):
    replica = rng.choice(rig.redis.replicas_of(busy_primary(rig, rng)))
    replica.kill()
    yield
    restart(replica)


def kill_sentinel(rig, observer, rng):
    sentinel = rng.choice(rig.redis.sentinels)
    sentinel.kill()
    yield
    sentinel.start()


def reshard(rig, observer, rng):
    for _ in range(2):
        slot = busy_slot(rig, rng)
        owner = rig.redis.owner(slot)
        target = rng.choice([primary for primary in rig.redis.primaries() if primary is not owner])
        rig.redis.move_slot(slot, target, between_keys=lambda: time.sleep(rng.uniform(0, 0.05)))
        rig.redis.settle()
    yield
