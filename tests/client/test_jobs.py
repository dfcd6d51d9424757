"""Groups, rates, pauses, moments, schedules and tracebacks, as the client offers them."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from redmq_client import Invalid
from tests.protocols.http.api import Api
from tests.support.channels import bodies, counts, fill, listed, take, wait_for_messages
from tests.support.wait import wait_until


def test_a_group_stays_in_order_through_a_retry_while_others_go_on(client, name):
    done = []
    client.send_many((step, name, {"group": "ö" if step == "other" else "a"}) for step in ["created", "paid", "other"])
    with client.channel(name) as channel:
        for message in channel.messages(limit=4):
            if (message.body, message.attempt) == ("created", 1):
                message.retry(0.2)
            else:
                done.append((message.group, message.body))
                message.ack()
    assert done == [("ö", "other"), ("a", "created"), ("a", "paid")]


@pytest.mark.parametrize("group", ["", 7, "g" * 256])
def test_a_bad_group_is_refused(other, name, group):
    with pytest.raises(Invalid, match="group"):
        other.send_many([(1, name, {"group": group})])
    assert listed(other, name) is None


def test_an_items_group_joins_the_options_of_the_whole_call(other, name):
    other.send_many([(b"x", name, {"group": "a"}), ("y", f"channel@{name}", {"group": "b"})], priority=3)
    assert [(each.body, each.group, each.priority) for each in other.peek(name)] == [(b"x", "a", 3), ("y", "b", 3)]


def test_a_busy_worker_reads_nothing_ahead_under_a_rate(client, other, name):
    fill(client, name, 10)
    with client.channel(name, rate=20, prefetch=10) as channel:
        for message in channel.messages(limit=2):
            time.sleep(0.15)
            assert counts(other, name)[1] == 1
            message.ack()


def test_a_rate_that_is_set_later_stops_the_reading_ahead(client, other, name):
    with client.channel(name, prefetch=10) as channel:
        channel.send(0, name)
        messages = iter(channel)
        next(messages).ack()
        other.channel(name, rate=20)
        fill(other, name, 10)
        with next(messages), next(messages):
            time.sleep(0.15)
            assert counts(other, name) == (8, 2)
        messages.close()


def test_a_paused_channel_takes_sends_and_delivers_nothing(client, name):
    with client.channel(name) as channel:
        client.pause(name)
        channel.send("job", name)
        assert channel.receive(0) is None
        assert listed(client, name)["paused"]
        client.resume(name)
        assert bodies(take(channel, 1)) == ["job"]


def test_a_message_for_a_moment_is_seen_waiting_and_can_be_cancelled(client, name):
    moment = datetime.now(UTC) + timedelta(days=1)
    receipt = client.send("reminder", name, at=moment)
    client.send("overdue", name, at=datetime.min.replace(tzinfo=UTC))
    (waiting,) = client.peek(name, state="delayed")
    assert (waiting.id, waiting.due) == (receipt.id, pytest.approx(moment.timestamp(), abs=0.01))
    assert [client.cancel(name, receipt.id), client.cancel(name, receipt.id)] == [True, False]
    assert bodies(client.peek(name)) == ["overdue"]
    for bad in {"at": 5}, {"at": moment, "delay": 1}:
        with pytest.raises(Invalid):
            client.send("never", name, **bad)


def test_a_delayed_release_uses_no_attempt(client, name):
    with client.channel(name) as channel:
        channel.send("job", name)
        channel.receive(10).release(delay=0.3)
        assert bodies(client.peek(name, state="delayed")) == ["job"]
        assert channel.receive(10).attempt == 1


def test_a_schedule_sends_until_it_is_removed(client, name):
    with client.channel(name) as channel:
        made = client.schedule(name, {"report": 1}, name, every=0.1, headers={"by": "clock"})
        assert (made["name"], made["every"]) == (name, 0.1)
        ticks = take(channel, 2)
        assert [(tick.body, tick.headers["by"]) for tick in ticks] == [({"report": 1}, "clock")] * 2
    client.schedule(name, "nightly", name, cron="0 3 * * *", timezone="Europe/Paris")
    for bad in {"cron": "61 * * * *"}, {"every": 1, "timezone": "Mars/Base"}, {"every": "1h"}, {}:
        with pytest.raises(Invalid):
            client.schedule(name, "never", name, **bad)
    assert [row["cron"] for row in client.schedules() if row["name"] == name] == ["0 3 * * *"]
    assert [client.unschedule(name), client.unschedule(name)] == [True, False]


def test_a_dead_letter_keeps_the_traceback_of_its_last_failure(client, name, background):
    def charge_card(message):
        raise ValueError(f"attempt {message.attempt}" + "!" * 20_000)

    with client.channel(name, max_attempts=2, backoff=0) as channel:
        channel.send("job", name)
        running = background(channel.consume, charge_card)
        (letter,) = wait_for_messages(client, f"{name}.dead", 1)
        channel.stop()
        running.result()
    assert "in charge_card" in letter.death.traceback
    assert letter.death.traceback.splitlines()[-1].startswith("ValueError: attempt 2")
    assert letter.headers["x-death"][0]["traceback"] == letter.death.traceback


def test_a_connection_is_listed_under_its_name(server, connect, name):
    api = Api(server)
    connect(server.url, name=name)
    connect(f"{server.url}?name={name}%202")
    wait_until(lambda: {name, f"{name} 2"} <= {row["client_properties"].get("name") for row in api.get("connections")})
