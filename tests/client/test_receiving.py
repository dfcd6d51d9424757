import random
import time

import pytest

from redmq_client import DeliveryLost, Locked, NotFound, RedMQError, Unroutable
from tests.support.channels import counts, fill, listed, waiting
from tests.support.wait import wait_until


def test_receive_reads_nothing_ahead(client, other, name):
    fill(client, name, 3)
    with client.channel(name) as channel:
        assert counts(other, name) == (3, 0)
        assert channel.receive().body == 0
        assert channel.receive(0).body == 1
        assert counts(other, name) == (1, 2)
    assert waiting(other, name) == [0, 1, 2]


def test_a_receive_that_timed_out_takes_nothing_later(client, other, name):
    with client.channel(name) as channel:
        assert channel.receive(0) is None
        assert channel.receive(0.05) is None
        wait_until(lambda: listed(other, name)["readers"] == 0)
        other.send("late", name)
        assert counts(other, name) == (1, 0)
        assert not channel.receive(30).redelivered


def test_threads_that_receive_together_get_one_each(client, name, background):
    with client.channel(name) as channel:
        results = [background(channel.receive, 60) for _ in range(5)]
        fill(client, name, 7)
        assert sorted(result.result().body for result in results) == [0, 1, 2, 3, 4]
        assert counts(client, name) == (2, 5)


def test_an_ack_leaves_with_no_further_call(client, other, name):
    fill(client, name, 300)
    channel = client.channel(name, prefetch=300)
    loop = iter(channel)
    for message in [next(loop) for _ in range(300)]:
        message.ack()
    wait_until(lambda: counts(other, name) == (0, 0))


def test_leaving_a_loop_commits_acks_and_returns_what_was_read_ahead(client, other, name):
    fill(client, name, 50)
    channel = client.channel(name, prefetch=20)
    for message in channel:
        if message.body == 5:
            assert counts(other, name)[1] <= 21
            break
        message.ack()
    assert counts(other, name) == (44, 1)
    message.ack()
    channel.flush()
    assert counts(other, name) == (44, 0)
    assert [(each.body, each.attempt) for each in channel.messages(limit=44)] == [(n, 1) for n in range(6, 50)]


def test_a_limit_is_never_read_past_and_idle_ends_a_loop(client, other, name):
    fill(client, name, 30)
    with client.channel(name, prefetch=1000) as channel:
        assert [message.body for message in channel.messages(limit=10)] == list(range(10))
        assert not any(message.redelivered for message in other.peek(name, 0, 20))
        assert [message.body for message in channel.messages(idle=0)] == list(range(10, 30))


def test_acks_in_any_order_settle_exactly_those_messages(client, other, name):
    fill(client, name, 400)
    with client.channel(name) as channel:
        messages = list(channel.messages(limit=400))
        random.Random(1).shuffle(messages)
        for message in messages[:300]:
            message.ack()
    assert waiting(other, name) == sorted(message.body for message in messages[300:])


def test_the_first_settlement_counts(client, name):
    fill(client, name, 2)
    with client.channel(name) as channel:
        first, second = channel.messages(limit=2)
        first.ack()
        first.reject()
        second.release()
        second.ack()
    assert [(message.body, message.attempt) for message in client.peek(name)] == [(1, 1)]


def test_with_message_retries_on_an_exception_until_it_is_a_dead_letter(client, name):
    client.send("job", name, headers={"a": 1})
    with client.channel(name, max_attempts=2, backoff=0) as channel:
        for attempt in 1, 2:
            with pytest.raises(KeyError), channel.receive(30) as message:
                assert message.attempt == attempt
                raise KeyError("boom")
    with client.channel(f"{name}.dead") as dead, dead.receive(30) as letter:
        assert (letter.death.reason, letter.death.channel, letter.headers["a"]) == ("attempts", name, 1)
        assert letter.headers["x-death"] == [
            {
                "reason": "attempts",
                "error": "KeyError: 'boom'",
                "attempts": 2,
                "address": f"channel@{name}",
                "channel": name,
                "count": 1,
                "time": pytest.approx(time.time(), abs=120),
                "traceback": letter.death.traceback,
            }
        ]
    assert counts(client, f"{name}.dead") == (0, 0)


def test_an_escaping_exception_costs_an_attempt_only_for_what_was_handed_over(client, name):
    fill(client, name, 3)
    with pytest.raises(KeyError), client.channel(name, prefetch=3, backoff=0) as channel:
        for _ in channel:
            raise KeyError
    wait_until(lambda: counts(client, name) == (3, 0))
    assert {message.body: message.attempt for message in client.peek(name)} == {0: 2, 1: 1, 2: 1}


def test_an_ack_after_closing_is_refused(client, name):
    fill(client, name, 1)
    with client.channel(name) as channel:
        message = channel.receive()
    with pytest.raises(DeliveryLost, match="closed"):
        message.ack()
    with pytest.raises(RedMQError, match="closed"):
        channel.receive(0)
    client.close()
    with pytest.raises(RedMQError, match="closed"):
        client.send("x", name)


def test_a_slow_loop_leaves_the_backlog_to_others(client, other, name):
    fill(client, name, 20)
    for message in client.channel(name).messages(limit=4):
        time.sleep(0.03)
        assert counts(other, name)[1] <= 2
        message.ack()


def test_a_fast_loop_reads_ahead_and_gives_it_back_when_it_stalls(client, other, name):
    fill(client, name, 20_000)
    loop = iter(client.channel(name))
    taken = 0

    def reads_ahead():
        nonlocal taken
        for _ in range(100):
            next(loop).ack()
            taken += 1
        return counts(client, name)[1] > 1

    wait_until(reads_ahead)
    wait_until(lambda: counts(other, name) == (20_000 - taken, 0))
    message = next(loop)
    assert (message.body, message.attempt) == (taken, 1)
    other.delete_channel(name)


def test_a_reader_is_told_that_its_channel_was_deleted(client, other, name, background):
    channel = client.channel(name)
    results = [background(channel.receive), background(list, channel)]
    wait_until(lambda: listed(other, name)["readers"] == 2)
    other.delete_channel(name)
    for result in results:
        with pytest.raises(NotFound, match=name):
            result.result(30)


def test_a_private_channel_is_its_owners_and_ends_with_it(client, other):
    with client.channel() as channel:
        assert channel.name.startswith("redmq.private.")
        other.send("hi", channel.name)
        with pytest.raises(Locked):
            other.channel(channel.name).receive(0)
        assert channel.receive(30).body == "hi"
    left_open = client.channel()
    client.close()
    for name in channel.name, left_open.name:
        with pytest.raises(Unroutable):
            other.send("late", name)


def test_a_single_active_reader_keeps_its_turn_until_it_leaves_its_loop(client, other, name, background):
    channel = client.channel(name, single_active=True)
    fill(client, name, 3000)
    for message in channel:
        message.ack()
        if message.body == 500:
            standby = background(other.channel(name).receive, 60)
            # Long enough for a loop on any other channel to give its read-ahead back.
            time.sleep(2.2)
            assert not standby.done()
            break
    assert standby.result().body == 501


def test_replay_reports_its_progress(client, name):
    fill(client, name, 3)
    with client.channel(name) as channel:
        ids = [message.reject() or message.id for message in channel.messages(limit=3)]
    wait_until(lambda: listed(client, f"{name}.dead") and counts(client, f"{name}.dead") == (3, 0))
    assert client.replay(f"{name}.dead", ids[1:2])["replayed"] == 1
    reports = []
    assert client.replay(f"{name}.dead", progress=reports.append) == reports[-1]
    assert (reports[-1]["total"], reports[-1]["replayed"]) == (2, 2)
    assert waiting(client, name) == [1, 0, 2]
