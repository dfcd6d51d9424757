"""Deadlines, rates, groups, pausing, cancelling and schedules, from a shell."""

import time
from datetime import UTC, datetime

import pytest


def row_of(redmq, name):
    return next(channel for channel in redmq.json("channels") if channel["name"] == name)


def test_deadlines_and_rates_take_units_and_can_be_taken_off(redmq, client, name):
    redmq("declare", "channel", name, "--ack-timeout", "2m", "--rate", "30/m", "--ttl", "7d", "--max-bytes", "1mb")
    redmq("declare", "channel", name, "--unlimited", "ttl")
    options = row_of(redmq, name)["options"]
    assert [options[each] for each in ("ack_timeout", "rate", "ttl", "max_bytes")] == [120, 0.5, None, 2**20]
    assert "not a rate" in redmq.fails("declare", "channel", name, "--rate", "5/0s")


@pytest.mark.slow
def test_a_message_for_a_date_can_be_seen_and_cancelled(redmq, name):
    due = datetime.fromtimestamp(int(time.time()) + 86400, UTC)
    identity = redmq("send", name, "stand up", "--at", due.isoformat(), "--print-id").stdout.decode().strip()
    [message] = redmq.json_lines("peek", name, "--state", "delayed")
    assert message["id"] == identity and abs(message["due"] - due.timestamp()) < 5
    redmq("cancel", name, identity)
    assert "no delayed message" in redmq.fails("cancel", name, identity)


def test_a_held_message_shows_its_group_and_reader(redmq, client, name):
    redmq("send", name, "--group", "customer-42", stdin=b"created\npaid\n")
    with client.channel(name) as jobs, jobs.receive(10):
        header, row = redmq("peek", name, "--state", "in_flight").stdout.decode().splitlines()
    assert {"GROUP", "READER", "AGE_S"} <= set(header.split()) and {"customer-42", "created"} <= set(row.split())


@pytest.mark.slow
def test_a_paused_channel_delivers_nothing_until_it_is_resumed(redmq, client, name):
    client.send("hello", name)
    redmq("pause", name)
    assert redmq("receive", name, "--idle", "100ms").stdout == b""
    assert "PAUSED" in redmq("channels").stdout.decode().split()
    redmq("resume", name)
    assert redmq("receive", name, "--count", "1").stdout == b"hello\n"


@pytest.mark.slow
def test_a_schedule_is_made_listed_and_deleted(redmq, client, name):
    assert "Mars" in redmq.fails("schedule", name, name, "--cron", "0 2 * * *", "--timezone", "Mars/Olympus")
    assert "either --cron or --every" in redmq.fails("schedule", name, name)
    redmq("schedule", name, name, '{"report": 1}', "--json", "--every", "200ms", "-H", "tenant=acme")
    with client.channel(name) as jobs, jobs.receive(10) as message:
        assert (message.body, message.headers["tenant"]) == ({"report": 1}, "acme")
    [line] = [line for line in redmq("schedules").stdout.decode().splitlines() if line.startswith(name)]
    assert "every 0.2s" in line
    redmq("unschedule", name)
    assert name not in [schedule["name"] for schedule in client.schedules()]
