"""A request runs only while its caller waits, and its failure is the caller's to hear."""

import contextlib
import time

import pytest

from redmq_client import Client, NoReply, RemoteError
from tests.support.channels import counts, wait_for_messages, waiting
from tests.support.wait import wait_until


@pytest.fixture
def serve(connect, server, name, background):
    with contextlib.ExitStack() as stack:

        def serve(callback, **options):
            channel = connect(server.url).channel(name, backoff=0)
            running = background(channel.consume, callback, **options)
            stack.callback(running.result)
            stack.callback(channel.stop)

        yield serve


def test_an_exception_reaches_the_caller_and_the_request_is_not_retried(client, serve, name):
    calls = []

    def divide(message):
        calls.append(message.body)
        message.reply(12 // message.body)

    serve(divide)
    with pytest.raises(RemoteError, match="ZeroDivisionError: integer division") as caught:
        client.request(0, name)
    assert caught.value.exception == "ZeroDivisionError"
    assert client.request(4, name).body == 3
    (letter,) = wait_for_messages(client, f"{name}.dead", 1)
    assert (letter.body, letter.death.reason, calls) == (0, "rejected", [0, 4])


def test_the_caller_hears_of_a_rejection_and_of_a_body_that_does_not_fit(other, serve, name):
    serve(lambda message: message.reject("out of stock"), type=int)
    with pytest.raises(RemoteError, match=r"^out of stock$") as caught:
        other.request(1, name)
    assert caught.value.exception is None
    with pytest.raises(RemoteError, match="does not fit int"):
        other.request([], name)


def test_a_message_that_only_names_a_reply_address_is_still_retried(other, serve, name):
    serve(lambda message: message.reply(1 // (message.attempt - 1)))
    with other.channel() as replies:
        other.send("x", name, reply_to=replies.name)
        assert replies.receive(10).body == 1


def test_a_dead_request_is_an_ordinary_job_to_whoever_reads_the_dead_letters(other, serve, name):
    serve(lambda message: message.reject())
    with pytest.raises(RemoteError):
        other.request("x", name)
    with other.channel(f"{name}.dead", backoff=0) as dead:
        with pytest.raises(KeyError), dead.receive(10):
            raise KeyError
        assert dead.receive(10).attempt == 2


def test_a_listener_can_answer_a_request(client, other, name, background):
    with other.listen(f"broadcast@{name}") as listener:
        asking = background(client.request, 1, f"broadcast@{name}")
        listener.receive(10).reply(2)
    assert asking.result().body == 2


def test_a_request_that_nobody_took_in_time_expires(client, name):
    with client.channel(name) as channel:
        with pytest.raises(NoReply):
            client.request("late", name, timeout=0.3)
        assert wait_for_messages(client, f"{name}.dead", 1)[0].death.reason == "expired"
        assert channel.receive(0) is None


def test_a_request_that_waited_for_a_connection_has_only_what_is_left_of_its_time(proxy, other, name):
    other.channel(name)
    with Client(proxy.url) as client:
        with pytest.raises(NoReply):
            client.request("warm", f"{name}.unread", timeout=0.01)
        proxy.stall()
        with pytest.raises(NoReply):
            client.request("late", name, timeout=0.2)
        proxy.cut()
        proxy.resume()
        client.send("next", name)
    assert waiting(other, name) == ["next"]


def test_a_request_that_expires_in_a_readers_read_ahead_is_not_run(client, other, name, background):
    seen = []
    with client.channel(name, prefetch=10) as channel:
        channel.send("first", name)
        for message in channel.messages(limit=2):
            seen.append(message.body)
            if message.body == "first":
                asking = background(other.request, "late", name, timeout=1)
                wait_until(lambda: counts(other, name) == (0, 2))
                assert isinstance(asking.exception(), NoReply)
                time.sleep(0.1)
                other.send("last", name)
            message.ack()
    assert seen == ["first", "last"]
    assert wait_for_messages(other, f"{name}.dead", 1)[0].death.reason == "expired"
