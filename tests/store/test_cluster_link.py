"""The link to a Redis Cluster: slots, resharding and a shard's failover."""

from concurrent.futures import wait

import pytest

from redmq_server.store.redis import Script, ScriptCall
from tests.store.links import DrivenLink, Writer, append, list_key
from tests.support.redis import Cluster, wait_for_redis


@pytest.fixture
def link(cluster):
    with DrivenLink(cluster.url) as link:
        yield link


@pytest.fixture
def names(cluster, name):
    """A name for each shard."""
    found = {cluster.owner(cluster.slot(list_key(f"{name}{n}"))): f"{name}{n}" for n in range(40)}
    assert len(found) == 3
    return list(found.values())


def other_primary(cluster, slot):
    return next(primary for primary in cluster.primaries() if primary is not cluster.owner(slot))


def test_slots_agree_with_redis(cluster, link):
    for key in b"plain", b"a{b}c", b"{}b", b"a{{b}}", b"a{b", b"a}{b}{c}", "{é}".encode(), b"":
        assert link.link.slot(key) == cluster.slot(key)


def test_a_script_sees_its_own_keys_and_is_heard_from_any_shard(link, names):
    _, heard = link.listen(b"redmq:news")
    script = Script("redis.call('PUBLISH', 'redmq:news', KEYS[1]) return KEYS")
    keys = [list_key(name) for name in names]
    assert link.run(*(ScriptCall(script, [key], []) for key in keys)) == [[key] for key in keys]
    assert {heard.get(timeout=30) for _ in keys} == set(keys)


def test_plugins_get_cluster_clients(link, names):
    link.run(*(append(name, 1) for name in names))

    async def look(name):
        return await link.link.async_client().llen(list_key(name))

    for name in names:
        assert link.link.blocking_client().llen(list_key(name)) == link.wait(look(name)) == 1


def test_writes_go_on_while_their_slots_move(cluster, link, names):
    with Writer(link, *names) as writer:
        for name in names * 2:
            slot = cluster.slot(list_key(name))
            cluster.move_slot(slot, other_primary(cluster, slot))
            writer.advance()
            cluster.settle()
    writer.assert_intact(cluster)


@pytest.mark.slow
def test_writes_follow_their_slot_to_a_new_shard(tmp_path):
    with Cluster(tmp_path, replicas=0) as cluster, DrivenLink(cluster.url) as link:
        with Writer(link, "a", "b") as writer:
            cluster.move_slot(cluster.slot(list_key("a")), cluster.add_shard())
            writer.advance()
        cluster.settle()
        writer.assert_intact(cluster)


def test_a_script_that_empties_a_key_does_not_fail_halfway_in_a_moving_slot(cluster, link, name):
    key, slot = list_key(name), cluster.slot(list_key(name))
    link.run(append(name, 1))
    pop = ScriptCall(Script("return {redis.call('LPOP', KEYS[1]), redis.call('LLEN', KEYS[1])}"), [key], [])
    started = []

    def meanwhile():
        if not started:
            started.append(link.start(pop))
        wait(started, timeout=0.1)

    cluster.move_slot(slot, other_primary(cluster, slot), meanwhile)
    assert started[0].result(30) == [[b"1", 0]]


def test_memory_is_that_of_the_fullest_shard(cluster, link):
    fullest = cluster.primaries()[-1]
    fullest.command("CONFIG", "SET", "maxmemory", 50_000_000)
    try:
        assert 0 < link.wait(link.link.memory()).limit == 50_000_000
    finally:
        fullest.command("CONFIG", "SET", "maxmemory", 0)


def test_a_manual_failover_loses_nothing(cluster, link, names):
    with Writer(link, *names) as writer:
        cluster.failover(cluster.primaries()[0])
        writer.advance()
    writer.assert_intact(cluster)


@pytest.mark.slow
@pytest.mark.parametrize("manner", ["FORCE", "TAKEOVER"])
def test_a_failover_that_does_not_consult_the_primary_loses_nothing(cluster, link, names, manner):
    with Writer(link, *names) as writer:
        [replica] = cluster.replicas_of(cluster.primaries()[0])
        replica.command("CLUSTER", "FAILOVER", manner)
        wait_for_redis(replica.is_primary, "a failover")
        writer.advance()
        cluster.settle()
    writer.assert_intact(cluster)


@pytest.mark.slow
@pytest.mark.parametrize(("harm", "heal"), [("kill", "start"), ("pause", "resume")])
@pytest.mark.parametrize("victim", ["primary", "replica"])
def test_losing_a_node_loses_nothing(cluster, link, names, victim, harm, heal):
    with Writer(link, *names) as writer:
        server = cluster.primaries()[0]
        if victim == "replica":
            [server] = cluster.replicas_of(server)
        getattr(server, harm)()
        try:
            writer.advance()
        finally:
            getattr(server, heal)()
        writer.advance()
        cluster.settle()
    writer.assert_intact(cluster)
