"""Nothing that a durable run has confirmed is lost when a replica takes over."""

import socket

import pytest

from tests.store.links import DrivenLink, Writer, append, appended, list_key, waits
from tests.support.proxy import Proxy
from tests.support.redis import HOST, RedisServer, SentinelGroup, wait_for_redis
from tests.support.wait import wait_until


@pytest.fixture
def group(tmp_path):
    with SentinelGroup(tmp_path, down_after_ms=1000) as group:
        yield group


@pytest.fixture
def pair(tmp_path):
    with RedisServer(tmp_path) as primary, RedisServer(tmp_path, f"replicaof {HOST} {primary.port}") as replica:
        wait_for_redis(primary.online_replicas, "the replica")
        yield primary, replica


def test_a_manual_failover_then_a_killed_primary_lose_nothing(group):
    with DrivenLink(group.url) as link, Writer(link, "a") as writer:
        _, heard = link.listen(b"redmq:news")
        old = group.primary()
        new = group.failover()
        writer.advance()
        assert heard.get(timeout=30) is None
        new.command("PUBLISH", "redmq:news", "moved")
        wait_until(lambda: heard.get(timeout=30) == b"moved")
        # Sentinel would take another ten seconds to do this.
        old.command("REPLICAOF", HOST, new.port)
        group.settle()
        writer.advance()
        new.kill()
        wait_for_redis(lambda: group.primary() is not new, "a failover")
        writer.advance()
    writer.assert_intact(group)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_manual_failovers_led_by_a_sentinel_that_the_url_does_not_name(tmp_path, replicas):
    with SentinelGroup(tmp_path, replicas=replicas) as group:
        url = f"redis+sentinel://{HOST}:{group.sentinels[-1].port}/{group.name}"
        with DrivenLink(url) as link, Writer(link, "a") as writer:
            for _ in range(2):
                group.failover()
                writer.advance()
                group.settle()
        writer.assert_intact(group)


@pytest.mark.slow
def test_a_primary_that_wakes_after_its_failover_confirms_nothing(group):
    with DrivenLink(group.url) as link, Writer(link, "a") as writer:
        old = group.primary()
        old.pause()
        wait_for_redis(lambda: group.primary() is not old, "a failover")
        old.resume()
        writer.advance()
        group.settle()
    writer.assert_intact(group)


@pytest.mark.slow
def test_with_no_replica_left_confirms_go_on_with_a_warning(tmp_path, caplog):
    with SentinelGroup(tmp_path, replicas=1) as group:
        with DrivenLink(group.url) as link, Writer(link, "a") as writer:
            old = group.primary()
            old.kill()
            wait_for_redis(lambda: group.primary() is not old, "a failover")
            writer.advance()
            assert "no longer wait for the Redis replica" in caplog.text

            old.start()
            group.settle()
            writer.advance()
            old.pause()
            assert waits(link.start(append("b", 1), lane="control"))
            old.resume()
        writer.assert_intact(group)


@pytest.mark.slow
def test_sentinels_are_needed_only_while_a_replica_is_missing(group):
    with DrivenLink(group.url) as link:
        replica = next(server for server in group.servers if not server.is_primary())
        link.run(append("a", 1))
        for sentinel in group.sentinels[:2]:
            sentinel.kill()
        assert link.run(append("a", 2)) == [2]
        replica.kill()
        write = link.start(append("a", 3))
        assert waits(write, 3)
        group.sentinels[0].start()
        assert write.result(30) == [3]


@pytest.mark.slow
def test_a_password_that_the_sentinels_do_not_want(tmp_path):
    with SentinelGroup(tmp_path, "user app on >secret ~redmq:* resetchannels &redmq:* +@all") as group:
        with DrivenLink(group.url.replace("//", "//app:secret@") + "/2") as link:
            link.run(append("a", 1))
            assert link.link.blocking_client().llen(list_key("a")) == 1

            async def look():
                return await link.link.async_client().llen(list_key("a"))

            assert link.wait(look()) == 1


def test_on_a_plain_url_a_durable_run_waits_for_the_replica(pair):
    primary, replica = pair
    with DrivenLink(primary.url) as link:
        replica.pause()
        assert link.run(append("a", 1), durable=False) == [1]
        # This repeat writes nothing, yet it reports a write that the replica lacks.
        repeat = link.start(append("a", 1), lane="control")
        assert waits(repeat)
        replica.resume()
        assert repeat.result(30) == [1]
        assert appended(replica, "a") == [1]


def test_on_a_plain_url_nothing_is_confirmed_once_the_replica_is_promoted(pair):
    primary, replica = pair
    with Proxy(primary.port) as name, DrivenLink(f"redis://{HOST}:{name.port}") as link:
        with Writer(link, "a") as writer:
            replica.command("REPLICAOF", "NO", "ONE")
            link.hurry_until(lambda: not link.link.reachable)
            # As a hosted Redis moves its DNS name.
            name.target_port = replica.port
            primary.kill()
            writer.advance()
        writer.assert_intact(replica)


def test_on_a_plain_url_a_dead_replica_is_not_waited_for(pair):
    primary, replica = pair
    with DrivenLink(primary.url) as link, Writer(link, "a") as writer:
        replica.kill()
        goal = writer.confirmed + 20
        link.hurry_until(lambda: writer.confirmed > goal)
    writer.assert_intact(primary)


def test_on_a_plain_url_a_replica_that_is_cut_off_but_alive_is_waited_for(tmp_path, caplog):
    with RedisServer(tmp_path) as primary, Proxy(primary.port) as path:
        with RedisServer(tmp_path, f"replicaof {HOST} {path.port}") as replica:
            wait_for_redis(primary.online_replicas, "the replica")
            with DrivenLink(primary.url) as link:
                path.close()
                write = link.start(append("a", 1))
                link.hurry_until(lambda: "is cut off" in caplog.text or write.done())
                assert not write.done()
                replica.command("CONFIG", "SET", "replica-priority", 0)
                assert write.result(30) == [1]


def test_min_replicas_to_write_holds_from_the_moment_that_a_replica_hangs(pair, caplog):
    primary, replica = pair
    primary.command("CONFIG", "SET", "min-replicas-to-write", 1)
    with DrivenLink(primary.url) as link:
        replica.pause()
        write = link.start(append("a", 1))
        link.hurry_until(lambda: "min-replicas-to-write" in caplog.text or write.done())
        assert not write.done()
        replica.resume()
        assert write.result(30) == [1]


@pytest.mark.slow
def test_a_hung_replica_is_left_behind_until_it_catches_up(group):
    replica = next(server for server in group.servers if not server.is_primary())
    with DrivenLink(group.url) as link, Writer(link, "a") as writer:
        replica.pause()
        writer.advance()
        replica.resume()
        wait_until(lambda: len(appended(replica, "a")) >= writer.confirmed)
        writer.advance()
        replica.pause()
        assert waits(link.start(append("b", 1), lane="control"))
        replica.resume()


def test_a_backup_that_poses_as_a_replica_is_not_waited_for(pair, caplog):
    primary, _ = pair
    with DrivenLink(primary.url) as link, socket.create_connection((HOST, primary.port)) as backup:
        backup.sendall(b"SYNC\r\n")
        wait_for_redis(lambda: primary.online_replicas() == 2, "the backup")
        with Writer(link, "a"):
            pass
        assert link.link.unsafe is None
    assert "no longer wait" not in caplog.text


def test_where_wait_is_blocked_the_replicas_reports_are_used(tmp_path, caplog):
    with RedisServer(tmp_path, 'rename-command WAIT ""') as primary:
        with RedisServer(tmp_path, f"replicaof {HOST} {primary.port}") as replica:
            wait_for_redis(primary.online_replicas, "the replica")
            with DrivenLink(primary.url) as link:
                assert "blocks WAIT" in caplog.text
                replica.pause()
                write = link.start(append("a", 1))
                assert waits(write, 0.5)
                replica.resume()
                assert write.result(30) == [1]
