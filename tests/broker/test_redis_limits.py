"""Redis's own limits and settings cost a send a clear error, and never a silent loss."""

import pytest

from redmq_client import TooLarge, Unavailable
from tests.broker.outside import readiness
from tests.support.channels import waiting
from tests.support.wait import wait_until

MIB = 2**20


def test_a_send_too_large_for_the_query_buffer_fails_alone(start_pair, connect):
    _, server = start_pair("client-query-buffer-limit 2mb")
    client = connect(server)
    with pytest.raises(TooLarge, match="client-query-buffer-limit"):
        client.send(bytes(8 * MIB), "large")
    client.send("small", "jobs")
    assert waiting(client, "jobs") == ["small"]
    # Together these are as large, and must not be put into one command.
    client.send_many([(bytes(MIB // 4), "many")] * 32)
    assert len(waiting(client, "many")) == 32


@pytest.mark.slow
def test_a_large_message_to_three_broadcasts_is_heard_or_its_listeners_are_told(start_pair, connect):
    _, server = start_pair()
    client = connect(server)
    client.declare_exchange("news", "fanout")
    listeners = []
    for name in "abc":
        client.bind("news@", broadcast=name)
        listeners.append(connect(server).listen(f"broadcast@{name}"))
    client.send(bytes(12 * MIB), "news@")
    for listener in listeners:
        wait_until(lambda: listener.receive(0.05) or listener.gaps, timeout=10)  # noqa: B023


def test_sends_are_refused_while_redis_may_evict(start_pair, connect):
    redis, server = start_pair("maxmemory 64mb", options=("--wait-seconds", 0.5))
    client = connect(server)
    client.send("before", "jobs")
    redis.command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    wait_until(lambda: readiness(server) == 503, timeout=10)
    with pytest.raises(Unavailable, match="allkeys-lru"):
        client.send("during", "jobs")
    assert "allkeys-lru" in server.log
    redis.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
    wait_until(lambda: readiness(server) == 200)
    client.send("after", "jobs")
    assert waiting(client, "jobs") == ["before", "after"]
