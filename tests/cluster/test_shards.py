"""A broker on a Cluster: fan-out and dead letters across shards, while shards move and fail."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from redmq_client import DeliveryLost
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def broker(shared_cluster, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("broker"), redis=shared_cluster) as broker:
        yield broker
        assert "Traceback" not in broker.log


@pytest.fixture
def client(broker, cluster, connect):
    return connect(broker)


def key(channel):
    return f"redmq:channel:{{/:{channel}}}"


def shard(cluster, channel):
    return cluster.owner(cluster.slot(key(channel)))


@pytest.fixture
def channels(cluster, client, name):
    """A channel on each shard, all bound to the fanout exchange `name`. The first shares a shard with the topology."""
    found = {shard(cluster, f"{name}{number}"): f"{name}{number}" for number in range(40)}
    names = [found.pop(cluster.owner(cluster.slot("{%control}"))), *found.values()]
    assert len(names) == 3
    client.declare_exchange(name, "fanout")
    for each in names:
        client.channel(each).bind(f"{name}@")
    return names


def drain(client, name):
    [count] = (each["ready"] for each in client.channels() if each["name"] == name)
    with client.channel(name) as channel:
        return [message.ack() or message.body for message in channel.messages(limit=count, idle=30)]


def test_each_channel_is_the_documented_list_on_its_own_shard(cluster, client, channels, name):
    assert client.send("hi", f"{name}@").routed == 3
    assert [shard(cluster, each).command("LLEN", key(each)) for each in channels] == [1, 1, 1]


def test_a_fan_out_is_confirmed_only_once_every_shard_has_it(cluster, client, channels, name):
    prompt, late = (shard(cluster, each) for each in channels[1:])
    late.command("CONFIG", "SET", "min-replicas-to-write", 9)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(client.send, "hi", f"{name}@")
        try:
            wait_until(lambda: prompt.command("LLEN", key(channels[1])))
            assert not wait([sent], timeout=0.5).done
        finally:
            late.command("CONFIG", "SET", "min-replicas-to-write", 0)
        assert sent.result().routed == 3
    assert [drain(client, each) for each in channels] == [["hi"]] * 3


def test_a_half_made_fan_out_is_completed_by_another_broker_with_nothing_doubled(
    cluster, broker, client, channels, name, start_server, connect
):
    doomed = start_server(redis=cluster)
    prompt, late = (shard(cluster, each) for each in channels[1:])
    with Proxy(doomed.port) as proxy, connect(proxy) as sender, ThreadPoolExecutor() as pool:
        sender.send("first", f"{name}@")
        late.command("CONFIG", "SET", "min-replicas-to-write", 9)
        try:
            sent = pool.submit(sender.send, "second", f"{name}@")
            wait_until(lambda: prompt.command("LLEN", key(channels[1])) == 2)
            proxy.target_port = broker.port
            doomed.kill()
        finally:
            late.command("CONFIG", "SET", "min-replicas-to-write", 0)
        assert sent.result().routed == 3
    assert [drain(client, each) for each in channels] == [["first", "second"]] * 3


def test_dead_letters_reach_another_shard_once_though_their_broker_dies_halfway(
    cluster, client, channels, start_server, connect
):
    source, grave = channels[1:]
    client.channel(source, dead_letter=grave)
    client.send_many((number, source) for number in range(50))
    doomed = start_server(redis=cluster)
    with connect(doomed) as reader:
        channel = reader.channel(source)
        held = [channel.receive(30) for _ in range(50)]
        shard(cluster, grave).command("CONFIG", "SET", "min-replicas-to-write", 9)
        try:
            for message in held:
                message.reject()
            outbox = f"redmq:outbox:{{/:{source}}}"
            wait_until(lambda: shard(cluster, source).command("LLEN", outbox))
            doomed.kill()
        finally:
            shard(cluster, grave).command("CONFIG", "SET", "min-replicas-to-write", 0)
        doomed.start()
        with contextlib.suppress(DeliveryLost):
            channel.flush()
    # A rejection that had not been committed leaves its message in the first channel.
    wait_until(lambda: sum(shard(cluster, each).command("LLEN", key(each)) for each in (source, grave)) >= 50)
    dead = drain(client, grave)
    assert dead and dead + drain(client, source) == list(range(50))


def send_through(client, address, disturbance):
    """Send numbers for as long as `disturbance` runs and a little longer, and return them."""
    with ThreadPoolExecutor() as pool:
        disturbed = pool.submit(disturbance)
        sent, over = [], False
        while not over:
            over = disturbed.done()
            client.send(len(sent), address)
            sent.append(len(sent))
        disturbed.result()
    return sent


def test_sending_and_reading_go_on_through_resharding(cluster, client, channels, name):
    def reshard():
        for tag in *map(key, channels), "{%control}":
            slot = cluster.slot(tag)
            cluster.move_slot(slot, next(each for each in cluster.primaries() if each is not cluster.owner(slot)))
            cluster.settle()

    client.send("held", channels[0])
    channel = client.channel(channels[0])
    held = channel.receive(30)
    sent = send_through(client, f"{name}@", reshard)
    held.ack()
    channel.flush()
    assert [drain(client, each) for each in channels] == [sent] * 3


@pytest.mark.parametrize("manner", ["manual", pytest.param("killed", marks=pytest.mark.slow)])
def test_sending_goes_on_through_a_shards_failover(cluster, client, channels, name, manner):
    primary = shard(cluster, channels[0])

    def fail():
        if manner == "manual":
            cluster.failover(primary)
        else:
            [replica] = cluster.replicas_of(primary)
            primary.kill()
            wait_until(replica.is_primary)
            primary.start()

    sent = send_through(client, f"{name}@", fail)
    assert [drain(client, each) for each in channels] == [sent] * 3
