"""Time in which a queue could not be used is not disuse."""

import time

import pytest

from tests.broker.outside import amqp, metric
from tests.support.channels import fill, listed, ready
from tests.support.redis import Cluster
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.mark.slow
@pytest.mark.parametrize("outage", ["stop", "kill", "redis"])
def test_a_queue_with_x_expires_outlasts_an_outage_and_its_expiry_is_counted(start_pair, connect, outage):
    redis, server = start_pair()
    client = connect(server)
    channel = amqp(server).channel()
    channel.queue_declare("jobs", durable=True, arguments={"x-expires": 6000})
    fill(client, "jobs", 100)
    if outage != "redis":
        channel.basic_consume("jobs", print)
    down = redis if outage == "redis" else server
    (down.stop if outage == "stop" else down.kill)()
    time.sleep(7)
    down.start()
    time.sleep(2)
    assert ready(client, "jobs") == 100
    wait_until(lambda: listed(client, "jobs") is None)
    wait_until(lambda: "has expired, with 100 messages" in server.log)
    assert metric(server, "messages_dropped") == 100


@pytest.mark.slow
def test_it_outlasts_an_outage_of_its_shard_alone(tmp_path, connect):
    with Cluster(tmp_path, replicas=0, node_timeout_ms=60_000) as cluster, Server(tmp_path, redis=cluster) as server:
        control = cluster.owner(cluster.slot("{%control}"))
        shards = {name: cluster.owner(cluster.slot(f"{{/:{name}}}")) for name in "abcdefgh"}
        name = next(name for name, shard in shards.items() if shard is not control)
        client = connect(server)
        client.channel(name, expires=5).close()
        fill(client, name, 100)
        shards[name].pause()
        time.sleep(8)
        shards[name].resume()
        for _ in range(2):
            client.send("after", name)
        assert ready(client, name) == 102
        wait_until(lambda: listed(client, name) is None)
