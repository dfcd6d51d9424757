import time

import pika
import pytest
import redis

from redmq_client import DeadlinePassed, DeliveryLost, Invalid
from tests.jobs.helpers import figures, receive_all, send_groups
from tests.support.channels import counts, put, wait_for_messages
from tests.support.wait import wait_until


def started(client, name):
    return [message.body for message in client.peek(name, state="in_flight") if message.started]


def test_a_hung_job_uses_an_attempt_and_its_late_ack_is_refused(timed, user, name):
    channel = user.channel(name, ack_timeout=60)
    channel.send("job", name)
    late = channel.receive(5)
    wait_until(lambda: started(user, name))
    timed.advance(55)
    assert counts(user, name) == (0, 1)
    timed.advance(5)
    with timed.client() as other:
        again = other.channel(name).receive(5)
        assert (again.body, again.attempt) == ("job", 2)
        with pytest.raises(DeadlinePassed):
            late.ack()
        assert counts(user, name) == (0, 1)


def test_a_job_that_always_hangs_becomes_a_dead_letter_and_frees_its_group(timed, user, name):
    channel = user.channel(name, ack_timeout=60, max_attempts=2)
    send_groups(channel, "a1", "a2")
    for attempt in (1, 2):
        message = channel.receive(5)
        assert (message.body, message.attempt) == ("a1", attempt)
        wait_until(lambda: started(user, name))
        timed.advance(60)
    [dead] = wait_for_messages(user, f"{name}.dead", 1)
    assert "ack_timeout of 60 s" in dead.headers["x-death"][0]["error"]
    assert channel.receive(5).body == "a2"


def test_the_clock_does_not_run_for_what_is_only_read_ahead(timed, user, name):
    channel = user.channel(name, ack_timeout=60, prefetch=10)
    put(channel, range(4))
    for message in channel.messages(limit=4, idle=30):
        assert message.attempt == 1
        wait_until(lambda: started(user, name) == [message.body])  # noqa: B023
        timed.advance(45)
        message.ack()
    channel.flush()
    assert counts(user, name) == (0, 0)


def test_what_a_hung_worker_had_read_ahead_goes_back_at_no_cost(timed, user, name):
    channel = user.channel(name, ack_timeout=60, prefetch=10)
    put(channel, range(4))
    loop = channel.messages()
    next(loop)
    wait_until(lambda: counts(user, name) == (0, 4) and started(user, name) == [0])
    timed.advance(60)
    wait_until(lambda: counts(user, name) == (4, 0))
    assert [(message.body, message.attempt) for message in user.peek(name)] == [(0, 2), (1, 1), (2, 1), (3, 1)]
    loop.close()


def test_extend_moves_one_deadline(timed, user, name):
    channel = user.channel(name, ack_timeout=60)
    put(channel, ["long", "renewed", "short", "left"])
    out = receive_all(channel)
    timed.advance(30)
    out["long"].extend(600)
    out["renewed"].extend()
    out["short"].extend(5)
    for seconds, held in [(10, ["long", "renewed", "left"]), (30, ["long", "renewed"]), (30, ["long"]), (600, [])]:
        timed.advance(seconds)
        assert started(user, name) == held
    with pytest.raises(DeliveryLost):
        out["long"].extend()


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), 1e12])
def test_a_bad_deadline_is_refused(client, name, seconds):
    with pytest.raises(Invalid):
        client.channel(name, ack_timeout=seconds)
    channel = client.channel(name, ack_timeout=60)
    channel.send("job", name)
    message = channel.receive(5)
    with pytest.raises(Invalid):
        message.extend(seconds)
    message.ack()


def test_a_deadline_that_is_set_later_frees_a_job_that_already_hangs(timed, user, name):
    channel = user.channel(name)
    channel.send("job", name)
    channel.receive(5)
    wait_until(lambda: started(user, name))
    timed.advance(3600)
    user.channel(name, ack_timeout=60)
    timed.advance(50)
    assert counts(user, name) == (0, 1)
    timed.advance(10)
    assert counts(user, name) == (1, 0)


def test_an_amqp_consumer_is_timed_on_its_oldest_message_and_loses_its_channel(timed, user, name):
    with pika.BlockingConnection(pika.URLParameters(timed.amqp_url)) as connection:
        amqp = connection.channel()
        amqp.queue_declare(name, arguments={"x-consumer-timeout": 60_000})
        user.send_many((n, name) for n in range(4))
        deliveries = amqp.consume(name)
        for _ in range(2):
            method, _, _ = next(deliveries)
            timed.advance(45)
            amqp.basic_ack(method.delivery_tag)
            amqp.queue_declare(name, passive=True)
        timed.advance(61)
        with pytest.raises(pika.exceptions.ChannelClosedByBroker) as closed:
            list(deliveries)
        assert closed.value.reply_code == 406
    wait_until(lambda: counts(user, name) == (2, 0))
    assert [(message.body, message.attempt) for message in user.peek(name)] == [(2, 2), (3, 1)]


def test_peek_shows_who_has_held_what_for_how_long(timed, user, name):
    channel = user.channel(name, ack_timeout=600)
    put(channel, ["old", "done", "young", "waiting"])
    channel.receive(5)
    done = channel.receive(5)
    wait_until(lambda: len(started(user, name)) == 2)
    timed.advance(100)
    with timed.client() as other:
        other.channel(name).receive(5)
        done.ack()
        channel.flush()
        old, young = user.peek(name, state="in_flight")
        assert [message.body for message in user.peek(name, 1, 5, state="in_flight")] == ["young"]
    assert (old.body, young.body, old.reader_user) == ("old", "young", "guest")
    assert old.reader != young.reader
    assert 100 <= old.age < 130
    assert young.age < 30
    assert old.age + old.deadline == pytest.approx(600, abs=10)


def test_a_delayed_release_uses_no_attempt_and_keeps_its_group(timed, user, name):
    channel = user.channel(name, max_attempts=1)
    send_groups(channel, "a1", "a2")
    channel.receive(5).release(delay=60)
    assert receive_all(channel) == {}
    [waiting] = user.peek(name, state="delayed")
    assert waiting.body == "a1"
    assert waiting.due > time.time()
    assert figures(user, name, "delayed", "blocked") == (1, 1)
    timed.advance(61)
    again = channel.receive(5)
    assert (again.body, again.attempt) == ("a1", 1)


def test_a_dead_letter_keeps_the_traceback_of_its_last_failure(client, name):
    def fail(message):
        raise ValueError(f"attempt {message.attempt}")

    channel = client.channel(name, max_attempts=2, backoff=0)
    channel.send("job", name)
    for message in channel.messages(limit=2, idle=30):
        with pytest.raises(ValueError, match="attempt"), message:
            fail(message)
    [dead] = wait_for_messages(client, f"{name}.dead", 1)
    traceback = dead.headers["x-death"][0]["traceback"]
    assert "in fail" in traceback
    assert traceback.rstrip().endswith("ValueError: attempt 2")


def test_a_plain_client_extends_its_deadline_and_hears_of_a_late_ack(timed, user, name):
    user.channel(name, ack_timeout=60).send("job", name)
    with redis.Redis.from_url(timed.url.replace("redmq:", "redis:"), single_connection_client=True) as plain:
        receipt, *_ = plain.execute_command("RECEIVE", name)
        plain.execute_command("EXTEND", receipt, 100)
        timed.advance(90)
        assert counts(user, name) == (0, 1)
        timed.advance(11)
        with pytest.raises(redis.ResponseError, match="LATE|LOST"):
            plain.execute_command("ACK", receipt)
    assert user.peek(name)[0].attempt == 2
