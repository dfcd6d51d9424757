"""A broker acts on no change to the topology that a failover could still undo."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from redmq_client import Client
from tests.support.channels import listed
from tests.support.redis import SentinelGroup
from tests.support.server import Server
from tests.support.wait import wait_until

TOPOLOGY = "redmq:topology:{%control}"


@pytest.mark.slow
def test_another_broker_sees_a_change_only_once_the_replicas_have_it(tmp_path):
    """Otherwise it could wipe a channel whose deletion is then undone, and let sends into what is deleted again."""
    with (
        SentinelGroup(tmp_path / "redis", down_after_ms=60_000) as group,
        Server(tmp_path / "a", redis=group) as first,
        Server(tmp_path / "b", redis=group) as second,
        Client(first.url) as writer,
        Client(second.url) as reader,
        ThreadPoolExecutor() as pool,
    ):
        primary = group.primary()
        replicas = [server for server in group.servers if server is not primary]
        before = primary.command("HLEN", TOPOLOGY)
        for replica in replicas:
            replica.pause()
        try:
            declared = pool.submit(writer.channel, "jobs")
            wait_until(lambda: primary.command("HLEN", TOPOLOGY) > before)
            seen = pool.submit(listed, reader, "jobs")
            assert not wait([declared, seen], timeout=1).done
        finally:
            for replica in replicas:
                replica.resume()
        assert seen.result()["name"] == declared.result().name == "jobs"
