"""Confirms go on without a replica that has died, which is then not promoted until it has caught up."""

import pytest

from tests.store.links import DrivenLink, Writer, append, list_key, waits
from tests.support.redis import Cluster, SentinelGroup, wait_for_redis


def quorums(group):
    replies = [each.command("SENTINEL", "MASTER", group.name) for each in group.sentinels if each.running]
    return {int(reply[reply.index("quorum") + 1]) for reply in replies}


def flags(group):
    reply = group.sentinels[0].command("SENTINEL", "MASTER", group.name)
    return reply[reply.index("flags") + 1]


@pytest.mark.slow
def test_sentinels_wait_for_the_primary_when_only_a_stale_replica_is_left(tmp_path):
    with SentinelGroup(tmp_path, replicas=1, down_after_ms=1000) as group:
        primary, replica = group.servers
        with DrivenLink(group.url) as link, Writer(link, "a") as writer:
            replica.kill()
            writer.advance()
            primary.kill()
            replica.start()
            wait_for_redis(lambda: "s_down" in flags(group), "the sentinels to miss the primary")
            assert waits(link.start(append("b", 1), lane="control"), 6)
            assert not replica.is_primary()
            primary.start()
            writer.advance()
            group.settle()
        writer.assert_intact(group)


@pytest.mark.slow
def test_a_replica_in_step_takes_over_while_a_stale_one_stays_fenced(tmp_path):
    with SentinelGroup(tmp_path, down_after_ms=1000) as group:
        primary, stale, whole = group.servers
        with DrivenLink(group.url) as link, Writer(link, "a") as writer:
            stale.kill()
            writer.advance()
            primary.kill()
            wait_for_redis(whole.is_primary, "a failover")
            writer.advance()
            whole.kill()
            stale.start()
            assert waits(link.start(append("b", 1), lane="control"), 7)
            assert not stale.is_primary()
            whole.start()
            writer.advance()
        writer.assert_intact(whole)


@pytest.mark.slow
def test_another_broker_turns_failover_on_again(tmp_path):
    with SentinelGroup(tmp_path, down_after_ms=1000) as group:
        primary, replica, _ = group.servers
        with DrivenLink(group.url) as link, Writer(link, "a") as writer:
            replica.kill()
            group.sentinels[2].kill()
            writer.advance()
        assert min(quorums(group)) > 1000
        replica.start()
        group.sentinels[2].start()
        with DrivenLink(group.url):
            group.settle()
        primary.kill()
        wait_for_redis(lambda: group.primary() is not primary, "a failover")
        writer.assert_intact(group)


@pytest.mark.slow
def test_a_replica_that_is_never_promoted_pauses_no_failover(tmp_path):
    group = SentinelGroup(tmp_path)
    group.servers[2].configure("replica-priority 0")
    with group:
        for sentinel in group.sentinels:
            wait_for_redis(lambda each=sentinel: "'slave-priority', '0'" in str(replicas(each, group)), "its priority")
        with DrivenLink(group.url) as link, Writer(link, "a") as writer:
            group.servers[2].pause()
            writer.advance()
            assert quorums(group) == {2}


def replicas(sentinel, group):
    return sentinel.command("SENTINEL", "REPLICAS", group.name)


@pytest.mark.slow
def test_without_the_right_to_fence_a_replica_confirms_wait_for_it(tmp_path, caplog):
    with SentinelGroup(tmp_path) as group:
        for sentinel in group.sentinels:
            sentinel.command("ACL", "SETUSER", "app", "on", ">secret", "+@all", "-sentinel|set")
        with DrivenLink(f"{group.url}?sentinel_username=app&sentinel_password=secret") as link:
            group.servers[2].kill()
            write = link.start(append("a", 1))
            wait_for_redis(lambda: "needs SENTINEL SET" in caplog.text, "the reason")
            assert not write.done()
            group.servers[2].start()
            assert write.result(30) == [1]


@pytest.mark.slow
def test_a_replica_that_its_primary_lists_under_another_name_is_fenced_only_when_it_is_lost(tmp_path, caplog):
    with Cluster(tmp_path, "replica-announce-ip localhost") as cluster, DrivenLink(cluster.url) as link:
        [replica] = cluster.replicas_of(cluster.owner(cluster.slot(list_key("a"))))
        with Writer(link, "a") as writer:
            assert "out of the Cluster" not in caplog.text
            replica.pause()
            writer.advance()
            assert "out of the Cluster" in caplog.text
            replica.resume()
            cluster.settle()
        assert link.link.unsafe is None


@pytest.mark.slow
def test_a_cluster_forgets_a_stale_replica_until_another_broker_sees_it_catch_up(tmp_path):
    with Cluster(tmp_path) as cluster:
        primary = cluster.owner(cluster.slot(list_key("a")))
        [replica] = cluster.replicas_of(primary)
        identity = replica.command("CLUSTER", "MYID")
        with DrivenLink(cluster.url) as link, Writer(link, "a") as writer:
            replica.pause()
            writer.advance()
        others = [each for each in cluster.servers if each is not replica]
        assert not any(identity in each.command("CLUSTER", "NODES") for each in others)
        replica.resume()
        with DrivenLink(cluster.url):
            cluster.settle()
        primary.kill()
        wait_for_redis(replica.is_primary, "a failover")
        wait_for_redis(lambda: replica.command("LLEN", list_key("a")), "the Cluster to serve")
        writer.assert_intact(replica)
