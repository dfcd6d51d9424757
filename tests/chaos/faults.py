"""The faults, and the seeded schedule of them.

Each is a generator. It does its harm and yields at the fault's end, from which recovery is timed. What follows the
yield is repair that the system must not need, such as starting a killed server that has already been replaced.
"""

import random
import time

from redmq_server.model.limits import Limits
from tests.chaos.workload import CHANNELS
from tests.support.redis import wait_for_redis
from tests.support.wait import wait_until


def _pause(process, seconds):
    process.pause()
    time.sleep(seconds)
    process.resume()


def _broker(rig, rng):
    """A broker that has clients."""
    order = rng.sample(range(len(rig.brokers)), len(rig.brokers))
    return rig.brokers[max(order, key=lambda index: any(proxies[index].in_use for proxies in rig.proxies.values()))]


def _primary(rig, rng):
    """A primary that holds a busy channel."""
    if rig.topology == "cluster":
        return rig.redis.owner(_slot(rig, rng))
    return rig.redis.primary() if rig.topology == "sentinel" else rig.redis


def _slot(rig, rng):
    return rig.redis.slot(rng.choice([*(f"{{/:{channel.name}}}" for channel in CHANNELS), "{%control}"]))


def kill_broker(rig, rng):
    broker = _broker(rig, rng)
    broker.kill()
    if len(rig.brokers) > 1:
        yield
        broker.start()
    else:
        time.sleep(rng.uniform(0, 1))
        broker.start()
        yield


def pause_broker(rig, rng):
    _pause(_broker(rig, rng), rng.uniform(0.2, 2))
    yield


def pause_broker_past_its_lease(rig, rng):
    _pause(_broker(rig, rng), Limits.lease_seconds + rng.uniform(1, 4))
    yield


def rolling_restart(rig, rng):
    for broker in rig.brokers:
        assert broker.stop() == 0, "a broker did not stop cleanly"
        broker.start()
    yield


def kill_reader(rig, rng):
    reader = rng.choice(rig.readers)
    reader.kill()
    time.sleep(rng.uniform(0, 0.5))
    reader.start()
    yield


def pause_reader(rig, rng):
    _pause(rng.choice(rig.readers), rng.uniform(0.2, 2))
    yield


def cut_clients(rig, rng):
    for proxies in rig.proxies.values():
        for proxy in proxies:
            proxy.cut()
    yield


def cut_clients_mid_reply(rig, rng):
    for _ in range(3):
        cuts = [proxy.cut_next_reply() for proxy in rig.proxies[rng.choice(["native", "native", "amqp"])]]
        wait_until(lambda cuts=cuts: any(cut.is_set() for cut in cuts), timeout=60)
    for proxies in rig.proxies.values():
        for proxy in proxies:
            proxy.disarm()
    yield


def cut_redis_mid_reply(rig, rng):
    for _ in range(3):
        assert rig.redis_proxy.cut_next_reply(after=b"redmq:channel:").wait(60), "no commit came to be cut"
        time.sleep(rng.uniform(0, 0.2))
    yield


def drop_redis_links(rig, rng):
    primary = _primary(rig, rng)
    for _ in range(5):
        time.sleep(rng.uniform(0, 0.3))
        for kind in "normal", "pubsub":
            primary.command("CLIENT", "KILL", "TYPE", kind)
    yield


def forget_scripts(rig, rng):
    _primary(rig, rng).command("SCRIPT", "FLUSH")
    yield


def pause_redis(rig, rng):
    _pause(_primary(rig, rng), rng.uniform(0.2, 1.5))
    yield


def pause_redis_past_the_leases(rig, rng):
    _pause(rig.redis, Limits.lease_seconds + rng.uniform(1, 4))
    yield


def kill_redis(rig, rng):
    rig.redis.kill()
    time.sleep(rng.uniform(0, 1))
    rig.redis.start()
    yield


def kill_primary(rig, rng):
    primary = _primary(rig, rng)
    primary.kill()
    yield
    primary.start()


def pause_primary_past_a_failover(rig, rng):
    primary = _primary(rig, rng)
    replicas = rig.redis.replicas_of(primary)
    primary.pause()
    wait_for_redis(lambda: any(replica.is_primary() for replica in replicas), "a failover")
    primary.resume()
    yield


def manual_failover(rig, rng):
    rig.redis.failover(*([_primary(rig, rng)] if rig.topology == "cluster" else []))
    yield


def kill_replica(rig, rng):
    replica = rng.choice(rig.redis.replicas_of(_primary(rig, rng)))
    replica.kill()
    yield
    replica.start()


def kill_sentinel(rig, rng):
    sentinel = rng.choice(rig.redis.sentinels)
    sentinel.kill()
    yield
    sentinel.start()


def reshard(rig, rng):
    for _ in range(2):
        slot = _slot(rig, rng)
        owner = rig.redis.owner(slot)
        target = rng.choice([primary for primary in rig.redis.primaries() if primary is not owner])
        rig.redis.move_slot(slot, target, between_keys=lambda: time.sleep(rng.uniform(0, 0.05)))
        rig.redis.settle()
    yield


# How many of each there are in a deck. A schedule is one shuffled deck after another, so every kind comes up.
EVERYWHERE = {
    kill_broker: 4,
    pause_broker: 3,
    rolling_restart: 1,
    kill_reader: 4,
    pause_reader: 2,
    cut_clients: 2,
    cut_clients_mid_reply: 4,
    drop_redis_links: 2,
    forget_scripts: 1,
    pause_redis: 2,
}
REPLICATED = {
    **EVERYWHERE,
    pause_broker_past_its_lease: 1,
    kill_primary: 2,
    pause_primary_past_a_failover: 1,
    manual_failover: 2,
    kill_replica: 1,
}
DECKS = {
    "single": {**EVERYWHERE, kill_redis: 5, cut_redis_mid_reply: 4, pause_redis_past_the_leases: 1},
    "sentinel": {**REPLICATED, kill_sentinel: 1},
    "cluster": {**REPLICATED, reshard: 4},
}


def schedule(topology, count, seed, only=()):
    """`count` faults, each with the source of its own choices. `only` names the kinds to use, in that order."""
    rng = random.Random(f"{seed}/{topology}")
    kinds = {fault.__name__: fault for fault in DECKS[topology]}
    deck = [fault for fault, copies in DECKS[topology].items() for _ in range(copies)]
    faults = []
    while len(faults) < count:
        faults += [kinds[name] for name in only] or rng.sample(deck, len(deck))
    return [(fault, random.Random(rng.getrandbits(64))) for fault in faults[:count]]
