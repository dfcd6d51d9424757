import asyncio
import logging
import threading

import pytest

from redmq_client import AsyncClient, Client, Invalid, NoReply
from tests.support.channels import counts, fill, listed
from tests.support.wait import wait_until


def test_consume_acks_on_return_and_retries_on_an_exception(client, name, caplog):
    fill(client, name, 3)
    channel = client.channel(name, backoff=0)
    done = []

    def work(message):
        if (message.body, message.attempt) == (1, 1):
            raise ValueError("not yet")
        done.append((message.body, message.attempt))
        if len(done) == 3:
            channel.stop()

    channel.consume(work)
    assert sorted(done) == [(0, 1), (1, 2), (2, 1)]
    assert counts(client, name) == (0, 0)
    assert [record.exc_info[1].args for record in caplog.records if record.levelno == logging.ERROR] == [("not yet",)]


def test_consume_runs_its_threads_at_once(client, name):
    fill(client, name, 4)
    channel = client.channel(name)
    together = threading.Barrier(4, action=channel.stop)
    channel.consume(lambda message: together.wait(30), threads=4)
    assert not together.broken
    assert counts(client, name) == (0, 0)


def test_stop_ends_an_idle_worker(client, name, background):
    channel = client.channel(name)
    worker = background(channel.consume, print)
    wait_until(lambda: listed(client, name)["readers"])
    channel.stop()
    worker.result(30)
    assert listed(client, name)["readers"] == 0


def test_the_blocking_client_refuses_a_coroutine_callback(other, name):
    async def work(message):
        pass

    fill(other, name, 1)
    with pytest.raises(TypeError, match="AsyncClient"):
        other.channel(name).consume(work)
    assert counts(other, name) == (1, 0)


def test_each_request_gets_its_own_reply(client, name, background):
    with client.channel(name) as service, client.channel() as channel:
        worker = background(service.consume, lambda message: message.reply(message.body * 2), threads=3)
        replies = [background(channel.request, number, name) for number in range(20)]
        assert [reply.result().body for reply in replies] == list(range(0, 40, 2))
        service.stop()
        worker.result(30)


def test_a_late_reply_is_not_taken_for_the_next(client, other, name, background):
    service = other.channel(name)
    asking = background(client.request, "first", name, timeout=1)
    first = service.receive(30)
    with pytest.raises(NoReply, match=name):
        asking.result()
    first.reply("late")
    reply = background(client.request, "second", name)
    service.receive(30).reply("timely")
    assert reply.result().body == "timely"


def test_replying_needs_a_request_but_not_a_living_requester(client, other, name, background):
    with client.channel(name) as channel:
        asking = background(other.request, "anyone?", name, timeout=1)
        request = channel.receive(30)
        assert isinstance(asking.exception(), TimeoutError)
        other.send("no question", name)
        other.close()
        assert request.reply("too late").routed == 0
        with pytest.raises(Invalid, match="reply_to"):
            channel.receive(30).reply("what?")


def test_consume_refuses_what_cannot_be_called_before_taking_a_message(server, name):
    async def consume():
        async with AsyncClient(server.url) as client, client.channel(name) as channel:
            await channel.consume(None)

    with Client(server.url) as client:
        fill(client, name, 1)
        with pytest.raises(Invalid, match="callable"):
            client.channel(name).consume(None)
        with pytest.raises(Invalid, match="callable"):
            asyncio.run(consume())
        assert not client.peek(name)[0].redelivered
