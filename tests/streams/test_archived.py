"""A stream that is longer than Redis's memory."""

import contextlib
import random
import subprocess
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from redmq_client import Client, Conflict, Overtaken, Unavailable
from tests.support.files import files_in
from tests.support.redis import RedisServer
from tests.support.server import REDMQ, Server
from tests.support.wait import wait_until

COUNT, SIZE = 3000, 4096


def body(number):
    return random.Random(number).randbytes(SIZE)


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archived")
    with (
        RedisServer(folder, "maxmemory 8mb") as redis,
        Server(folder / "one", "--archive", folder / "archive", redis=redis) as one,
        Server(folder / "other", "--archive", folder / "archive", redis=redis) as other,
    ):
        yield SimpleNamespace(
            redis=redis,
            one=one,
            other=other,
            files=lambda: [each for each in files_in(folder / "archive") if each.suffix == ".seg"],
        )


@pytest.fixture
def client(group):
    """With the stream `events`, most of it archived. `moments` has the time before each hundredth message."""
    with Client(group.one.url) as client:
        client.stream("events")
        group.moments = {}
        for first in range(0, COUNT, 100):
            time.sleep(0.003)
            group.moments[first] = datetime.now(UTC)
            client.send_many((body(number), "events") for number in range(first, first + 100))
        wait_until(lambda: row(client)["archived"] > 0.6 * COUNT)
        yield client
        client.delete_channel("events")
        wait_until(lambda: not group.files())


def row(client):
    return next(each for each in client.channels() if each["name"] == "events")


def first_offset(stream, start):
    [message] = stream.read(start, limit=1)
    assert message.body == body(message.offset)
    return message.offset


def test_any_broker_reads_it_whole_and_seeks_in_it(group, client):
    with Client(group.other.url) as other, other.stream("events") as events:
        read = [(message.offset, message.body) for message in events.read("first", limit=COUNT)]
        assert read == [(number, body(number)) for number in range(COUNT)]
        assert [first_offset(events, offset) for offset in (1, 777, 2999)] == [1, 777, 2999]
        assert [first_offset(events, moment) for moment in group.moments.values()] == [*group.moments]
        assert [each.body for each in other.peek("events", 500, 2)] == [body(500), body(501)]
    assert row(client)["bytes"] == COUNT * SIZE


def test_retention_and_a_purge_free_its_segments(group, client):
    before = group.files()
    events = client.stream("events", retain_bytes=2000 * SIZE)
    wait_until(lambda: row(client)["first_offset"] > 900)
    assert first_offset(events, "first") <= 1000
    wait_until(lambda: sum(not path.exists() for path in before) >= 900 * SIZE // 2**19)
    assert client.purge("events") >= 2000
    wait_until(lambda: not group.files())


def test_a_reader_waits_at_a_missing_segment_until_it_is_given_up(group, client):
    events, lost = client.stream("events"), group.files()[3]
    lost.unlink()
    name = f"{lost.parent.name}/{lost.name}"
    before = []
    with Client(group.one.url, timeout=1) as hasty, pytest.raises(Unavailable, match=name):
        for message in hasty.stream("events").read("first", idle=0.2):
            before.append(message.offset)
    assert before == list(range(len(before)))
    assert name in group.one.log
    subprocess.run([*REDMQ, "abandon-segment", name, "--redis", group.redis.url, "--yes"], check=True)
    with pytest.raises(Overtaken) as caught:
        first_offset(events, len(before))
    assert first_offset(events, len(before) + caught.value.missed) < COUNT


@pytest.mark.slow
def test_a_replay_whose_broker_is_killed_goes_on_through_another(group, client):
    def kill_once_under_way(progress):
        if progress["seen"] > 500:
            group.other.kill()

    def finish():
        with contextlib.suppress(Conflict):
            return client.replay_stream("events", "copy")

    with Client(group.other.url, timeout=1) as doomed, pytest.raises(Unavailable):
        doomed.replay_stream("events", "copy", progress=kill_once_under_way)
    assert wait_until(finish)["resumed"]
    bodies = []
    for message in client.channel("copy").messages(idle=1):
        bodies.append(message.body)
        message.ack()
    assert bodies == [body(number) for number in range(COUNT)]
    group.other.start()
