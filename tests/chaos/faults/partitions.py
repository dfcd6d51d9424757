"""Faults of the network between brokers, Redis servers and sentinels. Clients reach every broker throughout."""

import contextlib
import time

from tests.chaos import network
from tests.chaos.faults.targets import busy_primary
from tests.chaos.rig import DETECTION_MS
from tests.support.redis import wait_for_redis

# Longer than a broker might think it reasonable to wait for a replica, as the defaults of Sentinel and Cluster are.
SLOW_DETECTION_MS = 8000


def _partition(rig, side, other_side):
    return network.partition(*([rig.machines[server] for server in servers] for servers in (side, other_side)))


def partition(rig, observer, rng):
    """Any two sides, with each broker on one of them or on both."""
    servers = rig.servers + rig.sentinels
    servers = rng.sample(servers, len(servers))
    cut = rng.randint(1, max(1, len(servers) - 1))
    sides = servers[:cut], servers[cut:]
    for broker in rig.brokers:
        # With one Redis, the first broker is the other side.
        if (side := rng.randrange(3) if sides[1] else 1) < 2:
            sides[side].append(broker)
            if set(servers) - set(sides[side]):
                observer.excuse(broker)
    with _partition(rig, *sides):
        time.sleep(rng.uniform(1, 6))
    yield " | ".join(" ".join(_name(rig, server) for server in side) for side in sides)


def strand_primary(rig, observer, rng):
    """Cut a primary and one replica off from the replica that replaces it. The brokers reach both sides."""
    primary = rig.redis.owner(rig.redis.slot("{/:vault}")) if rig.topology == "cluster" else busy_primary(rig, rng)
    loyal, heir = rng.sample(rig.redis.replicas_of(primary), 2)
    rest = [server for server in rig.servers + rig.sentinels if server not in (primary, loyal)]
    with _slow_detection(rig), _partition(rig, [primary, loyal], rest):
        wait_for_redis(heir.is_primary, "a failover")
        time.sleep(rng.uniform(0.5, 1.5))
    yield


@contextlib.contextmanager
def _slow_detection(rig):
    def detect_in(milliseconds):
        for sentinel in rig.sentinels:
            sentinel.command("SENTINEL", "SET", rig.redis.name, "down-after-milliseconds", milliseconds)
        for node in rig.servers if rig.topology == "cluster" else ():
            node.command("CONFIG", "SET", "cluster-node-timeout", milliseconds)

    detect_in(SLOW_DETECTION_MS)
    try:
        yield
    finally:
        detect_in(DETECTION_MS)


def _name(rig, server):
    kinds = {"b": rig.brokers, "r": rig.servers, "s": rig.sentinels}
    return next(f"{letter}{servers.index(server)}" for letter, servers in kinds.items() if server in servers)
