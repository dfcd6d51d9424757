"""Jobs across several brokers, and through their deaths and restarts."""

import itertools
import random
import threading
import time
from collections import defaultdict

import pytest

from redmq_client import Client, DeliveryLost
from tests.jobs.helpers import drain, figures, receive_all, send_groups
from tests.support.channels import bodies, counts, put, take
from tests.support.server import Server
from tests.support.wait import wait_until


@pytest.fixture(scope="module")
def pair(any_redis, tmp_path_factory):
    options = ("--lease-seconds", "2")
    with (
        Server(tmp_path_factory.mktemp("first"), *options, redis=any_redis) as first,
        Server(tmp_path_factory.mktemp("second"), *options, redis=any_redis) as second,
    ):
        yield first, second


def work(channel, callback, **options):
    thread = threading.Thread(target=channel.consume, args=[callback], kwargs=options, daemon=True)
    thread.start()
    return thread


def test_groups_stay_in_order_through_retries_and_a_killed_broker(pair, connect, name):
    first, second = pair
    client, seen, chance = connect(second), defaultdict(list), random.Random(1)
    client.channel(name, backoff=0, max_attempts=None)
    client.send_many((n, name, {"group": str(n % 20)}) for n in range(2000))

    def job(message):
        seen[message.group].append(message.body)
        if chance.random() < 0.1:
            message.retry()

    channels = [connect(*brokers).channel(name) for brokers in ([first], [first], [second])]
    threads = [work(channel, job, threads=2) for channel in channels]
    wait_until(lambda: sum(map(len, list(seen.values()))) > 300)
    first.kill()
    first.start()
    wait_until(lambda: figures(client, name, "ready", "in_flight", "delayed", "groups") == (0, 0, 0, 0), timeout=60)
    for channel, thread in zip(channels, threads, strict=True):
        channel.stop()
        thread.join()
    for group in range(20):
        assert [body for body, _ in itertools.groupby(seen[str(group)])] == list(range(group, 2000, 20))


def test_a_broker_that_has_never_met_a_group_keeps_its_order(pair, connect, name):
    sender, reader = (connect(broker).channel(name) for broker in pair)
    send_groups(sender, "a1", "a2", "b1")
    out = receive_all(reader)
    assert list(out) == ["a1", "b1"]
    out["a1"].ack()
    reader.flush()
    assert drain(sender) == ["a2"]


@pytest.mark.slow
def test_a_broker_that_has_never_met_a_group_ends_the_delay_of_its_messages(pair, connect, name):
    first, second = pair
    send_groups(connect(first).channel(name), "a1", "a2", delay=1)
    first.stop()
    first.start()
    reader = connect(second).channel(name)
    assert bodies(take(reader, 2)) == ["a1", "a2"]


def test_brokers_share_a_rate_a_pause_and_a_view_of_what_is_in_flight(pair, connect, name):
    clients, times = [connect(broker) for broker in pair], []
    channels = [client.channel(name, rate=40) for client in clients]
    clients[0].pause(name)
    put(channels[0], range(30))
    threads = [
        work(channel, lambda _, at=at: times.append((time.monotonic(), at))) for at, channel in enumerate(channels)
    ]
    wait_until(lambda: figures(clients[0], name, "readers") == (2,))
    began = time.monotonic()
    assert times == []
    clients[1].resume(name)
    wait_until(lambda: len(times) == 30)
    for channel, thread in zip(channels, threads, strict=True):
        channel.stop()
        thread.join()
    assert all(moment - began >= (n - 0.1) / 40 for n, (moment, _) in enumerate(sorted(times)))
    assert {at for _, at in times} == {0, 1}

    channels[0].send("held", name)
    channels[0].receive(5)
    assert [message.body for message in clients[1].peek(name, state="in_flight")] == ["held"]


@pytest.mark.parametrize("single_active", [False, True])
def test_a_job_outlasts_the_graceful_restart_of_its_broker(pair, connect, name, single_active):
    first, second = pair
    worker, other = connect(first).channel(name, single_active=single_active), connect(second)
    send_groups(worker, "a1", "a2")
    job = worker.receive(5)
    standby = other.channel(name)
    assert standby.receive(0) is None
    first.stop()
    other.send("-free", name)
    assert list(receive_all(standby)) == ([] if single_active else ["-free"])
    first.start()
    job.ack()
    worker.flush()
    worker.close()
    assert [body for body in drain(standby) if body != "-free"] == ["a2"]


@pytest.mark.slow
def test_a_job_whose_worker_never_comes_back_returns_at_no_cost(timed_redis, timed, user, start_server, name):
    leaving = start_server(redis=timed_redis)
    worker = Client(leaving.url, timeout=0.2)
    worker.send("job", user.channel(name).name)
    job = worker.channel(name).receive(5)
    leaving.stop()
    assert counts(user, name) == (0, 1)
    user.channel(name)
    timed.advance(31)
    wait_until(lambda: counts(user, name) == (1, 0))
    assert user.peek(name)[0].attempt == 1
    leaving.start()
    with pytest.raises(DeliveryLost), worker:
        job.ack()


@pytest.mark.slow
def test_busy_workers_run_each_job_once_and_in_order_through_restarts_of_the_only_server(start_server, connect, name):
    server, seen = start_server(), []
    client = connect(server)
    client.channel(name, ack_timeout=30)
    client.pause(client.channel("paused").name)
    client.send_many((n, name, {"group": str(n % 10)}) for n in range(1500))

    def job(message):
        seen.append((message.body, message.attempt))
        time.sleep(0.005)

    channels = [connect(server).channel(name) for _ in range(2)]
    threads = [work(channel, job, threads=2) for channel in channels]
    for progress in (200, 600, 1000):
        wait_until(lambda: len(seen) > progress)  # noqa: B023
        server.stop()
        server.start()
    wait_until(lambda: counts(client, name) == (0, 0), timeout=60)
    for channel, thread in zip(channels, threads, strict=True):
        channel.stop()
        thread.join()
    assert sorted(seen, key=lambda pair: pair[0] % 10) == [
        (n, 1) for group in range(10) for n in range(group, 1500, 10)
    ]
    assert figures(client, "paused", "paused") == (True,)
