"""Redis goes back to older data, and the archive stays as it is."""

import shutil

import pytest

from redmq_client import Client
from tests.archive.backlog import alarms, drain, files, fill, indexed, send, wait_until_empty, wait_until_tidy
from tests.support.wait import wait_until

COUNT = 3000
CONTROL = "redmq:archive:{%control}"
NEWER = "has segments that are newer than Redis's data"


def settle(redis, folder):
    wait_until(lambda: redis.info("memory")["used_memory"] < 8 * 2**20)
    wait_until_tidy(redis.client(), folder)


def save(redis, copy):
    redis.stop()
    shutil.copytree(redis.directory, copy)
    redis.start()


def load(redis, copy):
    redis.stop()
    shutil.rmtree(redis.directory)
    shutil.copytree(copy, redis.directory)
    redis.start()


@pytest.mark.slow
def test_trying_an_older_snapshot_takes_nothing_from_the_newer_data(start_broker, redis, folder, tmp_path):
    for at, copy in enumerate(["older", "newer"]):
        with Client((server := start_broker()).url) as client:
            send(client, "jobs", range(at * COUNT, (at + 1) * COUNT))
            send(client, copy, range(COUNT))
            settle(redis, folder)
        server.stop()
        save(redis, tmp_path / copy)
    needed = set(files(folder))

    load(redis, tmp_path / "older")
    assert set() < set(indexed(redis.client())) < needed
    # The second start must remember it, though the trial has written segments of its own by then.
    for name in "jobs", "older":
        with Client((server := start_broker()).url) as client:
            assert drain(client, name, COUNT) == list(range(COUNT))
            fill(client, f"after {name}", COUNT)
            assert needed <= set(files(folder))
            assert NEWER in alarms(server)["archive"]
        server.stop()

    load(redis, tmp_path / "newer")
    with Client((server := start_broker()).url) as client:
        assert drain(client, "jobs", 2 * COUNT) == list(range(2 * COUNT))
        for name in "older", "newer":
            assert drain(client, name, COUNT) == list(range(COUNT))
    redis.command("HDEL", CONTROL, "kept")
    wait_until_empty(redis.client(), folder)
    wait_until(lambda: not alarms(server))


@pytest.mark.slow
def test_a_running_broker_serves_on_and_collects_the_files_once_their_time_is_up(start_broker, redis, folder, tmp_path):
    with Client((server := start_broker()).url) as client:
        send(client, "other", [0])
        save(redis, tmp_path / "older")
        fill(client, "jobs", COUNT)
        settle(redis, folder)
    forgotten = set(files(folder))
    load(redis, tmp_path / "older")
    wait_until(lambda: NEWER in server.log)
    with Client(server.url) as client:
        fill(client, "later", COUNT)
        assert drain(client, "later", COUNT) == list(range(COUNT))
    wait_until(lambda: set(files(folder)) == forgotten)

    up_to, ends = map(int, redis.client().hget(CONTROL, "kept").split())
    week = 7 * 86_400_000
    assert ends / 1000 == pytest.approx(redis.client().time()[0] + week / 1000, abs=300)
    redis.command("HSET", CONTROL, "kept", f"{up_to} {ends - week}")
    wait_until_empty(redis.client(), folder)
    wait_until(lambda: not alarms(server))
