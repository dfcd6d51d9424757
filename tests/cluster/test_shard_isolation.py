"""A shard that is paused, or a slot that is half moved, holds up only its own channels."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Client
from tests.broker.outside import readiness
from tests.support.channels import bodies, fill, take
from tests.support.redis import Cluster
from tests.support.server import Server

BATCH = [(b"%d" % number).ljust(500) for number in range(200)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shards")
    with Cluster(directory, replicas=0, node_timeout_ms=60_000) as cluster, Server(directory, redis=cluster) as server:
        yield cluster, server


def slot_of(cluster, name):
    return cluster.slot(f"{{/:{name}}}")


def name_on(cluster, shard, prefix):
    names = (f"{prefix}{number}" for number in itertools.count())
    return next(name for name in names if cluster.owner(slot_of(cluster, name)) is shard)


def round_trip(client, name):
    client.send_many((body, name) for body in BATCH)
    with client.channel(name) as channel:
        assert bodies(take(channel, len(BATCH))) == BATCH


@pytest.mark.parametrize("fault", ["slot", "shard"])
def test_other_channels_go_on_and_the_held_up_one_resumes_in_order(shards, name, fault):
    cluster, server = shards
    control = cluster.owner(cluster.slot("{%control}"))
    troubled, healthy = (shard for shard in cluster.servers if shard is not control)
    stuck = name_on(cluster, troubled, name)
    free = [name_on(cluster, shard, f"{name}free") for shard in (control, healthy, troubled)]
    if fault == "shard":
        free.pop()
    with Client(server.url) as blocked, Client(server.url, timeout=10) as client, ThreadPoolExecutor() as pool:
        for each in free:
            round_trip(client, each)
        fill(blocked, stuck, 10)
        sending = []

        def meanwhile():
            if sending:
                return
            sending.append(pool.submit(blocked.send_many, ((body, stuck) for body in BATCH)))
            for each in free * 3:
                round_trip(client, each)
                assert readiness(server) == 200
            assert not sending[0].done()

        if fault == "slot":
            cluster.move_slot(slot_of(cluster, stuck), healthy, meanwhile)
        else:
            troubled.pause()
            try:
                meanwhile()
            finally:
                troubled.resume()
        assert sending[0].result(30).sent == len(BATCH)
        assert bodies(take(blocked.channel(stuck), 10 + len(BATCH))) == [*range(10), *BATCH]
        assert blocked.channel(stuck).receive(0) is None
