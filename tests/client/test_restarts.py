"""A graceful stop of the broker does not make a worker's current job run again."""

import shutil
import time

import pytest

from redmq_client import AsyncClient, Client, DeliveryLost
from tests.support.channels import counts, fill, listed
from tests.support.redis import RedisServer
from tests.support.wait import wait_until


@pytest.fixture
def both(loop_thread):
    """A client of each kind, so that they can share one restart."""
    return lambda url, **options: [Client(url, **options), loop_thread.call(AsyncClient, url, **options)]


def test_the_job_in_hand_is_settled_after_the_restart(start_server, both):
    server, cases = start_server(), []
    clients = both(server.url)
    for client in clients:
        for ack_while_down in False, True:
            for options in {}, {"single_active": True}, {"ack_timeout": 60}, {"name": None}:
                channel = client.channel(**{"name": f"jobs{len(cases)}", "prefetch": 3} | options)
                fill(client, channel.name, 5)
                messages = iter(channel.messages(limit=5))
                next(messages).ack()
                cases.append((channel, messages, next(messages), ack_while_down))
    reads = []
    for number, client in enumerate(clients):
        stream = client.stream(f"events{number}")
        fill(client, stream.name, 3)
        messages = iter(stream.read("first", "billing", limit=3))
        next(messages).ack()
        reads.append((stream, messages, next(messages)))
    with Client(server.url) as rival:
        standing_by = rival.channel("jobs1")
        server.stop()
        for _, _, job, ack_while_down in cases:
            if ack_while_down:
                job.ack()
        server.start()
        assert standing_by.receive(0.2) is None
    for channel, messages, job, _ in cases:
        job.extend()
        job.ack()
        rest = []
        for message in messages:
            rest.append((message.body, message.attempt))
            message.ack()
        assert rest == [(2, 1), (3, 1), (4, 1)]
        channel.flush()
        assert (counts(clients[0], channel.name), listed(clients[0], channel.name)["acked"]) == ((0, 0), 5)
        channel.close()
    for stream, messages, job in reads:
        job.ack()
        assert [(message.offset, message.ack()) for message in messages] == [(2, None)]
        stream.close()
        assert clients[0].cursors(stream.name)[0]["lag"] == 0
    for client in clients:
        client.close()


def test_leaving_waits_for_the_broker_only_if_an_ack_is_at_stake(start_server, both, background):
    server = start_server()
    patient, hasty = both(server.url), both(server.url, timeout=1)
    held = {}
    for number, client in enumerate(patient + hasty):
        for what in "acked", "dropped":
            channel = client.channel(f"{what}{number}")
            channel.send("job", channel.name)
            held[what, number] = channel, channel.receive(10)
    server.stop()
    closing = []
    for number in range(4):
        channel, message = held["acked", number]
        message.ack()
        closing.append(background(channel.close))
        held["dropped", number][0].close()
    assert all(isinstance(each.exception(), DeliveryLost) for each in closing[2:])
    assert not any(each.done() for each in closing[:2])
    server.start()
    for number, client in enumerate(patient):
        closing[number].result()
        assert counts(client, f"acked{number}") == (0, 0)
        wait_until(lambda: counts(client, f"dropped{number}") == (1, 0))  # noqa: B023
        assert client.peek(f"dropped{number}")[0].attempt == 1
    for client in patient + hasty:
        client.close()


@pytest.mark.slow
def test_another_broker_takes_over_the_job_and_its_group_waits_meanwhile(start_server, tmp_path):
    with RedisServer(tmp_path) as redis:
        first, second = start_server(redis=redis), start_server(redis=redis)
        with Client(f"redmq://127.0.0.1:{first.port},127.0.0.1:{second.port}") as worker, Client(second.url) as rival:
            worker.send_many([("created", "orders"), ("paid", "orders")], group="42")
            job = worker.channel("orders").receive(10)
            first.stop()
            assert rival.channel("orders").receive(0.3) is None
            job.ack()
            assert rival.channel("orders").receive(10).body == "paid"
        second.stop()


def test_a_job_that_blocks_the_event_loop_through_the_restart_keeps_its_message(start_server, loop_thread):
    async def work():
        async with AsyncClient(server.url) as client, client.channel("jobs") as channel:
            await channel.send_many([(1, "jobs"), (2, "jobs")])
            jobs = [await channel.receive(10), await channel.receive(10)]
            server.stop()
            server.start()
            # The second write fails before the event loop has read what the broker said as it stopped.
            for job in jobs:
                await job.ack()
                time.sleep(0.05)
            await channel.flush()
            return await channel.receive(0)

    server = start_server()
    assert loop_thread.call(work) is None


@pytest.mark.slow
def test_busy_workers_run_each_job_once_through_restarts(start_server, both, background):
    server, seen = start_server(), []
    clients = both(server.url)
    fill(clients[0], "jobs", 30_000)
    channels = [client.channel("jobs") for client in clients]
    running = [background(channel.consume, lambda job: seen.append(job.body), threads=2) for channel in channels]
    for _ in range(3):
        goal = min(len(seen) + 500, 29_999)
        wait_until(lambda: len(seen) > goal)  # noqa: B023
        server.stop()
        server.start()
    wait_until(lambda: counts(clients[0], "jobs") == (0, 0), timeout=90)
    for channel, each, client in zip(channels, running, clients, strict=True):
        channel.stop()
        each.result()
        client.close()
    assert sorted(seen) == list(range(30_000))


@pytest.mark.slow
def test_a_worker_carries_on_if_its_private_channel_has_gone_meanwhile(start_server, connect):
    server = start_server()
    channel = connect(server.url).channel()
    channel.send(1, channel.name)
    job = channel.receive(10)
    server.stop()
    shutil.rmtree(server.data_dir)
    server.start()
    channel.send(2, channel.name)
    assert channel.receive(10).body == 2
    with pytest.raises(DeliveryLost):
        job.ack()


@pytest.mark.slow
def test_requests_go_on_after_a_restart_that_left_a_late_reply_unread(start_server, connect, background):
    server = start_server()
    client = connect(server.url)
    service = connect(server.url).channel("service")
    for number in range(2):
        asking = background(client.request, number, "service", timeout=20)
        with service.receive(10) as request:
            request.reply(number)
            assert asking.result().body == number
            request.reply("late")
        server.stop()
        server.start()
