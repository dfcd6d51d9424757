import os
import signal
import subprocess
import sys
import time

import pytest

from redmq_client import Client
from tests.support.channels import bodies, browse, listed, put, take, wait_for_messages, waiting
from tests.support.wait import wait_until


def test_a_retry_waits_twice_as_long_each_time_and_ends_as_a_dead_letter(client, name):
    channel = client.channel(name, backoff=0.05, max_attempts=4)
    sent = channel.send("job", name)
    for attempt, least in enumerate([0, 0.05, 0.1, 0.2], 1):
        if attempt == 1:
            failed_at = time.time()
        message = channel.receive(30)
        assert (message.attempt, message.id) == (attempt, sent.id)
        assert time.time() - failed_at >= least
        failed_at = time.time()
        message.retry(error=f"failure {attempt}")

    [dead] = wait_for_messages(client, f"{name}.dead", 1)
    assert (dead.body, dead.id, dead.attempt) == ("job", sent.id, 1)
    story = dead.headers["x-death"][0]
    assert (story["reason"], story["error"], story["attempts"]) == ("attempts", "failure 4", 4)
    assert (story["address"], story["channel"]) == (f"channel@{name}", name)
    assert waiting(client, name) == []


def test_the_defaults_are_five_attempts_from_one_second(client, name):
    channel = client.channel(name)
    channel.send("job", name)
    failed_at = time.time()
    channel.receive(30).retry()
    for attempt in (2, 3, 4, 5):
        message = channel.receive(30)
        assert message.attempt == attempt
        assert time.time() - failed_at >= 1
        message.retry(delay=0)
    assert bodies(wait_for_messages(client, f"{name}.dead", 1)) == ["job"]


def test_a_dead_channel_has_no_limit_on_attempts(client, name):
    dead = client.channel(f"{name}.dead")
    dead.send("job", dead.name)
    for attempt in range(1, 9):
        message = dead.receive(30)
        assert message.attempt == attempt
        message.retry(delay=0)


def test_a_clean_close_costs_no_attempt(server, client, name):
    put(client.channel(name, max_attempts=1), range(5))
    with Client(server.url) as other:
        next(iter(other.channel(name, prefetch=5)))
    assert [(message.body, message.attempt) for message in browse(client, name)] == [(n, 1) for n in range(5)]


WORKER = """
import os, sys
from redmq_client import Client
with Client(sys.argv[1]) as client:
    for message in client.channel(sys.argv[2], prefetch=10).messages(idle=1):
        if message.body == "poison":
            os._exit(1)
        message.ack()
"""


def test_a_message_that_keeps_killing_its_worker_ends_as_a_dead_letter_alone(server, client, name):
    put(client.channel(name, max_attempts=2), ["poison", "a", "b"])
    statuses = []
    while not statuses or statuses[-1]:
        statuses.append(subprocess.run([sys.executable, "-c", WORKER, server.url, name], check=False).returncode)
        wait_until(lambda: listed(client, name)["in_flight"] == 0)
    assert statuses == [1, 1, 0]
    assert bodies(wait_for_messages(client, f"{name}.dead", 1)) == ["poison"]


HOLDER = """
import sys, time
from redmq_client import Client
channel = Client(sys.argv[1]).channel(sys.argv[2], prefetch=int(sys.argv[3]))
held = [message for message in channel.messages(limit=int(sys.argv[3]))]
print("holding", flush=True)
time.sleep(120)
"""


@pytest.mark.parametrize("count", [5, 20_000])
def test_what_a_killed_worker_held_returns_in_order_at_the_front(server, client, name, count):
    channel = client.channel(name)
    put(channel, range(count + 3))
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, server.url, name, str(count)], stdout=subprocess.PIPE
    ) as worker:
        assert worker.stdout.readline() == b"holding\n"
        os.kill(worker.pid, signal.SIGKILL)
    wait_until(lambda: listed(client, name)["in_flight"] < count)
    assert bodies(take(channel, count + 3)) == list(range(count + 3))


def test_messages_released_one_by_one_regain_their_order(client, name):
    channel = client.channel(name)
    put(channel, range(4))
    held = [channel.receive(30) for _ in range(3)]
    for at in (0, 2, 1):
        held[at].release()
        channel.flush()
    assert waiting(client, name) == [0, 1, 2, 3]


def test_twenty_thousand_acks_out_of_order_leave_exactly_the_rest(client, name):
    with client.channel(name, prefetch=20_000) as channel:
        put(channel, range(20_000))
        for message in reversed(list(channel.messages(limit=20_000))):
            if message.body % 1000:
                message.ack()
    assert waiting(client, name) == list(range(0, 20_000, 1000))
