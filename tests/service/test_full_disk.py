"""A private Redis on a small volume, which its own log or another program fills."""

import contextlib
import os

import pytest
from redis import RedisError

from redmq_client import Client, Full
from tests.service.helpers import send, take
from tests.support.volume import MIB, ServerOnVolume, Volume
from tests.support.wait import wait_until

LARGE = 2**16
# Small enough that handing one to a reader logs it again.
SMALL = 300
RESTART = "restarting it"


@pytest.fixture
def volume(request, tmp_path):
    mebibytes, ext4 = getattr(request, "param", (128, False))
    with Volume(tmp_path, mebibytes * MIB, ext4=ext4) as volume:
        yield volume


def serve(volume, *options):
    return ServerOnVolume(volume, "--wait-seconds", "1", *options)


def bodies(count, size):
    return (number.to_bytes(4).ljust(size, b".") for number in range(count))


def drain(server, count):
    """Ack `count` messages, which must come in order."""
    with Client(server.url) as client, client.channel("jobs") as reader:
        numbers = []
        for message in reader.messages(limit=count, idle=30):
            numbers.append(int.from_bytes(message.body[:4]))
            message.ack()
    assert numbers == list(range(count))


def send_until_refused(server):
    with Client(server.url) as client:
        for count, body in enumerate(bodies(10_000, LARGE)):
            try:
                client.send(body, "jobs")
            except Full:
                return count
    raise AssertionError("no send was refused")


def accepts_a_send(server):
    try:
        send(server.url, "jobs", "room again")
    except Full:
        return False
    return True


def test_traffic_that_is_all_acked_flows_through_many_times_the_volumes_size(volume):
    with serve(volume, "--wait-seconds", "30") as server:
        for _ in range(30):
            send(server.url, "jobs", *bodies(160, LARGE))
            drain(server, 160)
        assert RESTART not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_sends_are_refused_while_there_is_room_to_drain_and_then_resume(volume, workers):
    with serve(volume, "--workers", workers) as server:
        count = send_until_refused(server)
        assert count * LARGE > 32 * MIB
        drain(server, count)
        wait_until(lambda: accepts_a_send(server))
        assert RESTART not in server.log


@pytest.mark.parametrize(
    ("volume", "count", "size", "options", "left"),
    [
        ((384, False), 1600, LARGE, {}, 59 * MIB),
        ((128, False), 400, LARGE, {"ttl": 3600}, 0),
        pytest.param((512, True), 1600, LARGE, {"delay": 0.1}, 0, marks=pytest.mark.slow),
        pytest.param((384, True), 250_000, SMALL, {}, 0, marks=pytest.mark.slow),
    ],
    ids=["59 MiB left", "nothing left", "delayed on ext4", "small on ext4"],
    indirect=["volume"],
)
def test_a_backlog_drains_after_another_program_has_taken_the_disk(volume, count, size, options, left):
    with serve(volume, "--wait-seconds", "30") as server:
        with Client(server.url) as client:
            client.send_many(((body, "jobs") for body in bodies(count, size)), **options)
        volume.fill(leaving=left)
        drain(server, count)
        # Redis may write before the server has seen that nothing is left.
        assert server.log.count(RESTART) <= (0 if left else 1)


@pytest.mark.slow
def test_a_reader_that_keeps_returning_messages_cannot_fill_the_disk(volume):
    with serve(volume) as server:
        count = send_until_refused(server)
    with serve(volume, "--wait-seconds", "30") as server:
        with Client(server.url) as client, client.channel("jobs", prefetch=16) as reader:
            # Each return logs the message again: more than the volume in all.
            for message in reader.messages(limit=2500, idle=30):
                message.release()
        with Client(server.url) as client:
            assert client.purge("jobs") == count


@pytest.mark.parametrize("action", ["purge", pytest.param("delete_channel", marks=pytest.mark.slow)])
def test_a_server_starts_on_a_full_disk_and_emptying_a_channel_makes_room(volume, action):
    with serve(volume) as server:
        send_until_refused(server)
        server.stop()
        volume.fill()
        server.start()
        assert not accepts_a_send(server)
        with Client(server.url) as client:
            getattr(client, action)("jobs")
        wait_until(lambda: accepts_a_send(server))
        assert take(server.url, "jobs", 1) == ["room again"]
        assert RESTART not in server.log


def use_up_the_reserve(server, volume):
    def take_what_is_released():
        volume.fill()
        with contextlib.suppress(RedisError), server.redis() as redis:
            redis.set("a plugin's key", bytes(LARGE))
        return "It will start again once there is room" in server.log

    send(server.url, "jobs", *(number.to_bytes(4) + os.urandom(LARGE) for number in range(400)))
    wait_until(take_what_is_released, timeout=90)


@pytest.mark.slow
def test_with_its_reserve_gone_too_redis_waits_for_room_instead_of_restarting_in_a_loop(volume):
    with serve(volume, "--wait-seconds", "30") as server:
        use_up_the_reserve(server, volume)
        restarts = server.log.count("is running again")
        volume.unfill()
        drain(server, 400)
        assert server.log.count("is running again") == restarts + 1


@pytest.mark.slow
def test_with_its_reserve_gone_too_a_restart_and_a_purge_make_room(volume):
    with serve(volume, "--wait-seconds", "30") as server:
        use_up_the_reserve(server, volume)
        server.kill()
        with Client(server.start().url) as client:
            assert client.purge("jobs") == 400
        wait_until(lambda: volume.free + (server.data_dir / "reserve").stat().st_size > 20 * MIB)
