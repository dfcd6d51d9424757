"""The faults, and the seeded schedule of them.

Each is a generator. It does its harm and yields at the fault's end, from which recovery is timed, with any detail worth
printing. What follows the yield is repair that the system must not need, such as starting a server that was replaced.
"""

import random

from tests.chaos.faults import archive, brokers, clients, machines, partitions, plugins, redis

# How many of each there are in a deck. A schedule is one shuffled deck after another, so every kind comes up.
EVERYWHERE = {
    brokers.kill_broker: 3,
    brokers.kill_broker_in_a_large_transaction: 1,
    brokers.pause_broker: 2,
    brokers.rolling_restart: 1,
    clients.kill_reader: 3,
    clients.pause_reader: 1,
    clients.cut_clients: 2,
    clients.cut_clients_mid_reply: 3,
    redis.drop_redis_links: 2,
    redis.forget_scripts: 1,
    redis.pause_redis: 2,
    machines.cap_memory: 2,
    machines.slow_syncs: 2,
    machines.step_clock: 2,
    machines.cut_power: 2,
    archive.kill_broker_in_a_move: 4,
    archive.fail_archive: 1,
    archive.stall_archive: 1,
    plugins.reload_plugins: 2,
}
ONE_REDIS = {**EVERYWHERE, redis.kill_redis: 3, redis.pause_redis_past_the_leases: 1, machines.cut_power: 4}
SEVERAL_BROKERS = {brokers.pause_broker_past_its_lease: 1, partitions.partition: 5}
REPLICATED = {
    **EVERYWHERE,
    **SEVERAL_BROKERS,
    partitions.strand_primary: 1,
    redis.kill_primary: 1,
    redis.pause_primary_past_a_failover: 1,
    redis.manual_failover: 1,
    redis.kill_replica: 1,
}
DECKS = {
    "private": {**ONE_REDIS, machines.fill_disk: 3, machines.fill_disk_to_the_last_byte: 2},
    "single": {**ONE_REDIS, **SEVERAL_BROKERS, redis.cut_redis_mid_reply: 3, brokers.kill_broker_while_syncs_stall: 1},
    "sentinel": {**REPLICATED, redis.kill_sentinel: 1},
    "cluster": {**REPLICATED, redis.reshard: 3},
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
