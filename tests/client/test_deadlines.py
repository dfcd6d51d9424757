"""A message that is not settled within its channel's `ack_timeout` goes to another reader."""

import signal
import time

import pytest
import redis

from redmq_client import DeadlinePassed, DeliveryLost, Invalid
from tests.support.channels import bodies, counts, fill, listed, take, wait_for_messages
from tests.support.wait import wait_until


@pytest.mark.parametrize("settle", ["ack", "retry", "extend"])
def test_a_late_settlement_is_told_that_it_did_not_count(client, other, name, settle):
    with client.channel(name, ack_timeout=0.1) as channel:
        channel.send("job", name)
        late = channel.receive(10)
        wait_until(lambda: counts(other, name) == (1, 0))
        with pytest.raises(DeadlinePassed, match=r"0\.1 s"):
            getattr(late, settle)()
        other.channel(name, ack_timeout=None)
        with channel.receive(10) as again:
            assert (again.body, again.attempt) == ("job", 2)
    assert counts(other, name) == (0, 0)


def test_an_ack_that_crosses_the_news_is_reported_by_the_next_call(connect, proxy, other, name):
    with connect(proxy.url).channel(name, ack_timeout=0.3) as channel:
        channel.send("job", name)
        message = channel.receive(10)
        wait_until(lambda: other.peek(name, state="in_flight")[0].started)
        proxy.stall()
        wait_until(lambda: counts(other, name) == (1, 0))
        message.ack()
        proxy.resume()
        with pytest.raises(DeadlinePassed, match="up to 1 "):
            channel.flush()


def test_the_clock_starts_when_the_application_gets_the_message(client, other, name):
    fill(client, name, 3)
    with client.channel(name, ack_timeout=0.4, prefetch=3) as channel:
        messages = iter(channel)
        first = next(messages)
        first.extend(30)
        started, *ahead = other.peek(name, state="in_flight")
        assert (started.body, started.started, started.reader_user) == (0, True, "guest")
        assert 20 < started.deadline <= 30
        assert [(each.started, each.deadline) for each in ahead] == [(False, None)] * 2
        time.sleep(0.5)
        first.ack()
        for _ in ahead:
            with next(messages) as message:
                assert not message.redelivered
        messages.close()
    assert listed(other, name)["acked"] == 3


@pytest.mark.parametrize("single_active", [False, True])
def test_a_hung_worker_loses_its_read_ahead_too(client, other, name, single_active):
    fill(client, name, 4)
    messages = iter(client.channel(name, ack_timeout=0.2, prefetch=3, single_active=single_active))
    next(messages)
    other.channel(name, ack_timeout=0.2)
    with other.channel(name) as channel:
        wait_until(lambda: counts(other, name) == (4, 0))
        other.channel(name, ack_timeout=None)
        taken = take(channel, 4)
    assert {message.body: message.attempt for message in taken} == {0: 2, 1: 1, 2: 1, 3: 1}
    assert not single_active or bodies(taken) == [0, 1, 2, 3]
    messages.close()


def test_messages_that_are_simply_dropped_leave_no_readers_behind(client, name):
    with client.channel(name, ack_timeout=0.05, max_attempts=3) as channel:
        channel.send("job", name)
        assert [channel.receive(10).attempt for _ in range(3)] == [1, 2, 3]
        assert "ack_timeout" in wait_for_messages(client, f"{name}.dead", 1)[0].death.error
        wait_until(lambda: not channel._readers.readers)


def test_a_worker_carries_on_after_a_job_that_took_too_long(worker, other, name):
    other.channel(name, ack_timeout=0.3)
    fill(other, name, 2)
    process = worker("print(message.body, message.attempt); time.sleep(message.attempt + message.body == 1 and 0.6)", 2)
    assert sorted(process.stdout.readline() for _ in range(3)) == ["0 1\n", "0 2\n", "1 1\n"]
    wait_until(lambda: counts(other, name) == (0, 0))


@pytest.mark.slow
def test_a_fast_worker_that_freezes_loses_even_what_it_had_not_reported(worker, other, name):
    other.channel(name, ack_timeout=0.5)
    fill(other, name, 5000)
    worker(f"message.body == 3000 and (print('frozen'), os.kill(os.getpid(), {signal.SIGSTOP:d}))").stdout.readline()
    wait_until(lambda: counts(other, name)[1] == 0)


def test_an_extension_is_checked_and_harmless_where_there_is_no_deadline(client, name):
    with client.channel(name) as channel:
        channel.send("job", name)
        with channel.receive(10) as message:
            message.extend()
            for bad in 0, -1, "soon":
                with pytest.raises(Invalid):
                    message.extend(bad)
        message.extend()


def test_a_plain_client_extends_and_is_told_when_it_is_late(server, other, name):
    other.channel(name, ack_timeout=30)
    other.send("job", name, group="a")
    with redis.Redis(port=server.port) as plain:
        receipt, *_, group = plain.execute_command("RECEIVE", name)
        assert group == b"a"
        assert b'"started":true' in plain.execute_command("PEEK", name, 0, 1, "in_flight")[0][0]
        plain.execute_command("EXTEND", receipt, 0.05)
        wait_until(lambda: counts(other, name) == (1, 0))
        with pytest.raises(redis.ResponseError, match=DeliveryLost.code):
            plain.execute_command("ACK", receipt)
