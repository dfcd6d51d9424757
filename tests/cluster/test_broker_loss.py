"""What the rest of a group does when one broker dies or hangs, and when Redis hangs."""

import time

import pytest

from redmq_client import DeliveryLost
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until

LEASE_SECONDS = 2


@pytest.fixture(scope="module")
def survivor(any_redis, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("survivor"), "--lease-seconds", LEASE_SECONDS, redis=any_redis) as broker:
        yield broker


@pytest.fixture
def victim(any_redis, survivor, start_server):
    return start_server("--lease-seconds", LEASE_SECONDS, redis=any_redis)


def hold(client, name, count):
    client.send_many((number, name) for number in range(count))
    channel = client.channel(name)
    return channel, [channel.receive(30) for _ in range(count)]


def counts(client, name):
    [channel] = (each for each in client.channels() if each["name"] == name)
    return channel["ready"], channel["in_flight"]


def assert_ack_is_refused(channel, message):
    with pytest.raises(DeliveryLost):
        message.ack()
        channel.flush()


def test_a_killed_brokers_work_passes_to_another(victim, survivor, connect, name):
    """Its messages return in order at the front, its timers fire, and its client carries on."""
    client = connect(victim, survivor)
    private = client.channel()
    private.bind(f"topic@{name}")
    channel, held = hold(client, name, 3)
    client.send(3, name)
    client.send("due", f"{name}.later", delay=1)
    victim.kill()

    other = connect(survivor)
    wait_until(lambda: counts(other, name) == (4, 0))
    assert [(each.body, each.redelivered) for each in other.peek(name)] == [(0, True), (1, True), (2, True), (3, False)]
    wait_until(lambda: counts(other, f"{name}.later") == (1, 0))
    assert_ack_is_refused(channel, held[0])
    client.send("still mine", f"topic@{name}")
    assert private.receive(30).body == "still mine"


def test_a_send_whose_confirm_was_lost_is_not_doubled_by_another_broker(victim, survivor, connect, name):
    with Proxy(victim.port) as proxy:
        client = connect(proxy, survivor)
        client.send("first", name)
        proxy.target_port = survivor.port
        cut = proxy.cut_next_reply(after=b"second")
        client.send("second", name)
        assert cut.wait(30)
        assert [each.body for each in client.peek(name)] == ["first", "second"]
        client.close()


def test_a_broker_paused_past_its_lease_settles_nothing_on_waking(victim, survivor, connect, name):
    channel, [message] = hold(connect(victim), name, 1)
    victim.pause()
    message.ack()
    other = connect(survivor)
    again = other.channel(name).receive(30)
    assert (again.id, again.redelivered) == (message.id, True)
    victim.resume()
    with pytest.raises(DeliveryLost):
        channel.flush()
    assert counts(other, name) == (0, 1)
    again.release()
    assert channel.receive(30).id == message.id


def test_a_pause_of_redis_takes_no_ones_messages_away(any_redis, victim, survivor, connect, name):
    holders = [hold(connect(broker), f"{name}{broker.port}", 1) for broker in (victim, survivor)]
    # Sentinels are paused too, or this would be a failover.
    servers = [any_redis] if isinstance(any_redis, RedisServer) else any_redis.servers
    servers = getattr(any_redis, "sentinels", []) + servers
    for server in servers:
        server.pause()
    time.sleep(1.5 * LEASE_SECONDS)
    for server in reversed(servers):
        server.resume()
    # Long enough for a wrong revocation to have been made.
    time.sleep(LEASE_SECONDS / 2)
    for channel, [message] in holders:
        message.ack()
        channel.flush()
        assert counts(connect(survivor), channel.name) == (0, 0)


@pytest.mark.slow
def test_with_the_default_lease_held_messages_are_back_within_15_seconds(tmp_path, start_server, connect, name):
    with RedisServer(tmp_path) as redis:
        victim, survivor = start_server(redis=redis), start_server(redis=redis)
        client = connect(victim, survivor)
        hold(client, name, 1)
        # Paused rather than killed, so that nothing but the lease can show that it has gone.
        victim.pause()
        with connect(survivor) as other:
            assert other.channel(name).receive(15)
        victim.kill()
        client.close()
        survivor.stop()
