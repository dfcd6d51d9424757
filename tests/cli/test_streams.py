"""Streams from a shell. docs/cli.md has the plain cases."""

import time
from datetime import UTC, datetime

import pytest


@pytest.fixture
def events(redmq, client, name):
    redmq("declare", "stream", name, "--retain", "7d")
    client.send_many((f"event {number}", name) for number in range(5))
    return name


def test_a_reader_starts_at_an_offset_or_a_date_and_takes_nothing(redmq, client, events):
    time.sleep(0.01)
    moment = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    client.send("late", events)
    assert [each["offset"] for each in redmq.json_lines("receive", events, "--start", "3", "--count", "2")] == [3, 4]
    assert redmq("receive", events, "--start", moment, "--count", "1").stdout == b"late\n"
    assert redmq("receive", events, "--idle", "100ms").stdout == b""
    assert len(client.peek(events)) == 6


def test_a_cursor_moves_only_past_what_was_written_out(redmq, client, events):
    redmq("receive", events, "--start", "first", "--cursor", "audit", "--count", "2")
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert redmq.start("receive", events, "--cursor", "audit", stdout=full).wait() == 1
    assert [cursor["offset"] for cursor in client.cursors(events)] == [2]
    redmq("delete", events, "--cursor", "audit")
    assert client.cursors(events) == [] and len(client.peek(events)) == 5


def test_a_replay_that_meets_a_full_channel_goes_on_and_doubles_nothing(redmq, client, events, waiting):
    copy = f"{events}.copy"
    client.channel(copy, max_length=2).close()
    assert "the same command goes on" in redmq.fails("replay", events, "--start", "1", "--to", copy)
    client.channel(copy, max_length=None).close()
    assert "--again" in redmq("replay", events, "--start", "1", "--to", copy).stderr
    assert waiting(copy) == [f"event {number}" for number in range(1, 5)]


@pytest.mark.slow
def test_mistakes_are_named_and_create_nothing(redmq, client, events):
    client.channel(f"{events}.jobs").close()
    assert "not a stream" in redmq.fails("receive", f"{events}.jobs", "--cursor", "audit")
    assert f"{events}x" in redmq.fails("receive", f"{events}x", "--start", "first")
    assert "an offset, a date" in redmq.fails("receive", events, "--start", "yesterday")
    assert "--to" in redmq.fails("replay", events)
    assert f"{events}x" not in [channel["name"] for channel in client.channels()]
