"""A stream with a bad segment in its middle."""

import contextlib

import pytest

from redmq_client import Client, Overtaken, Unavailable
from tests.archive.backlog import MEMORY, files, fill, redmq

COUNT = 3000


@pytest.fixture
def damaged(start_server):
    """A server whose stream `events` has lost two segments in a row, and their names."""
    server = start_server("--redis-max-memory", MEMORY)
    with Client(server.url) as client:
        client.stream("events").close()
        fill(client, "events", COUNT)
    lost = files(server.data_dir / "archive")[1:3]
    for name in lost:
        (server.data_dir / "archive" / name).unlink()
    return server, lost


@pytest.mark.slow
def test_a_reader_with_no_cursor_goes_on_behind_segments_that_were_given_up(damaged):
    server, lost = damaged
    for name in lost:
        assert redmq("abandon-segment", name, "--data-dir", server.data_dir, "--yes")[0] == 0
    offsets, missed = [], 0
    with Client(server.url) as client, client.stream("events") as events:
        for _ in range(len(lost) + 1):
            try:
                for message in events.read("first", idle=1):
                    offsets.append(message.offset)
            except Overtaken as error:
                missed += error.missed
    assert offsets == sorted(set(offsets))
    assert (offsets[-1], len(offsets) + missed) == (COUNT - 1, COUNT)


@pytest.mark.slow
def test_a_missing_segment_is_logged_once_however_long_a_reader_waits(damaged):
    server, lost = damaged
    with Client(server.url, timeout=3) as client, contextlib.suppress(Unavailable):
        list(client.stream("events").read("first", idle=0.2))
    assert sum("ERROR" in line and lost[0] in line for line in server.log.splitlines()) == 1
