"""Sending for a moment, and withdrawing what is delayed."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from redmq_client import AccessDenied, Invalid
from tests.jobs.helpers import drain, figures, keys_of, send_groups


def test_a_message_for_a_moment_is_due_then_or_at_once(client, name):
    channel, moment = client.channel(name), datetime(2100, 1, 1, tzinfo=UTC)
    channel.send("later", name, at=moment)
    channel.send("overdue", name, at=datetime.now(UTC) - timedelta(days=1))
    assert drain(channel) == ["overdue"]
    assert [(each.body, each.due) for each in client.peek(name, state="delayed")] == [("later", moment.timestamp())]


def test_cancel_withdraws_only_a_message_that_is_still_delayed(timed, timed_redis, user, name):
    channel = user.channel(name)
    ready, soon, cancelled, kept = (channel.send(n, name, delay=n).id for n in (0, 10, 100, 200))
    assert [user.cancel(name, each) for each in (cancelled, cancelled, ready)] == [True, False, False]
    assert user.cancel(name, channel.send("after the first cancel", name, delay=50).id)
    timed.advance(20)
    assert not user.cancel(name, soon)
    timed.advance(200)
    assert not user.cancel(name, kept)
    assert drain(channel) == [0, 10, 200]
    assert keys_of(timed_redis.client(), name) <= {"state", "readers"}


def test_cancel_finds_one_among_thousands_that_are_due_together(client, name):
    channel = client.channel(name)
    channel.send_many(((n, name) for n in range(5000)), at=datetime(2100, 1, 1, tzinfo=UTC))
    assert all(client.cancel(name, client.peek(name, n, 1)[0].id) for n in (4999, 2500, 0))
    assert figures(client, name, "delayed") == (4997,)
    assert [each.body for each in client.peek(name, 2497, 4, state="delayed")] == [2498, 2499, 2501, 2502]


def test_cancelling_a_retry_frees_its_group_and_cancelling_a_delay_does_not(client, name):
    channel = client.channel(name, backoff=600)
    first, _ = send_groups(channel, "a1", "a2")
    [later] = send_groups(channel, "a-later", delay=600)
    channel.receive(5).retry()
    assert client.cancel(name, later)
    assert drain(channel) == []
    assert client.cancel(name, first)
    assert drain(channel) == ["a2"]


def test_a_bad_id_is_refused(client, name):
    client.channel(name)
    with pytest.raises(Invalid, match="message id"):
        client.cancel(name, "42")


def test_a_user_who_may_only_send_can_neither_cancel_nor_pause_nor_look(server, client, connect, name):
    client.add_user(name, "a-secret")
    client.grant(name, write=".*", read="", configure="")
    client.channel(name)
    sender = connect(server, login=f"{name}:a-secret@")
    receipt = sender.send("later", name, delay=600)
    looks = [partial(sender.peek, name, state=state) for state in ("in_flight", "delayed")]
    for attempt in (partial(sender.cancel, name, receipt.id), partial(sender.pause, name), *looks):
        with pytest.raises(AccessDenied):
            attempt()
    assert figures(client, name, "delayed", "paused") == (1, False)
