"""Several brokers on a Redis of the user's own, which share one archive."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from redmq_client import Client, Full
from tests.archive.backlog import COUNT, MEMORY, body, drain, files, fill, number, send, wait_until_empty
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until


def test_a_broker_whose_archive_is_not_the_groups_refuses_to_start(start_broker, redis, folder, tmp_path):
    start_broker()

    def refusal(*options, redis=redis):
        return Server(tmp_path / "refused", *options, redis=redis).refusal()

    assert f"use the archive at {folder}: name it with --archive" in refusal()
    assert f"use the archive at {folder}, and {tmp_path / 'other'} is not" in refusal("--archive", tmp_path / "other")
    assert not (tmp_path / "other").exists()
    with RedisServer(tmp_path) as stranger:
        assert "belongs to another Redis" in refusal("--archive", folder, redis=stranger)


@pytest.mark.slow
def test_an_archive_can_be_moved_while_the_brokers_are_stopped(start_broker, start_server, redis, folder, tmp_path):
    with Client((first := start_broker()).url) as client:
        fill(client, "jobs")
    first.stop()
    shutil.move(folder, tmp_path / "moved")
    with Client(start_server("--archive", tmp_path / "moved", redis=redis).url) as client:
        assert drain(client, "jobs", COUNT) == list(range(COUNT))


@pytest.mark.slow
def test_two_brokers_fill_and_drain_one_channel_together(start_broker, redis, folder):
    def read(client):
        with client.channel("jobs") as channel:
            return [(message.ack(), number(message))[1] for message in channel.messages(idle=5)]

    with Client(start_broker().url) as one, Client(start_broker().url) as two, ThreadPoolExecutor() as threads:
        list(threads.map(send, [one, two], ["jobs"] * 2, [range(0, 2 * COUNT, 2), range(1, 2 * COUNT, 2)]))
        assert files(folder)
        shares = list(threads.map(read, [one, two]))
    assert sorted(shares[0] + shares[1]) == list(range(2 * COUNT))
    for share in shares:
        for parity in (0, 1):
            assert share and (own := [each for each in share if each % 2 == parity]) == sorted(own)
    wait_until_empty(redis.client(), folder)


@pytest.mark.slow
def test_workers_share_the_private_archive_and_feed_a_plain_client_after_a_crash(start_server):
    server = start_server("--redis-max-memory", MEMORY, "--workers", 2)
    with Client(server.url) as client:
        fill(client, "jobs")
    server.kill()
    redis = server.start().redis()
    assert all(body(each) in redis.blpop("redmq:channel:{/:jobs}", timeout=30)[1] for each in range(COUNT))
    wait_until_empty(redis, server.data_dir / "archive")


@pytest.mark.slow
def test_with_no_archive_a_backlog_must_fit_in_redis(redis, start_server):
    with Client(start_server(redis=redis).url) as client, pytest.raises(Full):
        send(client, "jobs", range(COUNT))


@pytest.mark.slow
def test_an_emptied_redis_does_not_have_the_segments_deleted(start_broker, redis, folder):
    server = start_broker()
    with Client(server.url) as client:
        fill(client, "jobs")
    wait_until(lambda: redis.info("memory")["used_memory"] < 8 * 2**20)
    kept = set(files(folder))
    redis.command("FLUSHALL")
    wait_until(lambda: "belongs to another Redis, or to this one before it was emptied" in server.log)
    assert kept <= set(files(folder))
