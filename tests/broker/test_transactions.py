"""A transaction is stored whole or not at all."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker

from tests.broker.outside import amqp
from tests.support.channels import ready
from tests.support.wait import wait_until

MIB = 2**20


@pytest.mark.parametrize(
    ("count", "arrived"), [(12, 8), *(pytest.param(40, n, marks=pytest.mark.slow) for n in (8, 40))]
)
def test_a_broker_that_is_killed_during_a_commit_stores_all_or_nothing(start_pair, connect, count, arrived):
    redis, server = start_pair()
    channel = amqp(server).channel()
    channel.queue_declare("jobs", durable=True)
    channel.tx_select()
    for _ in range(count):
        channel.basic_publish("", "jobs", bytes(MIB))
    with ThreadPoolExecutor() as pool, contextlib.suppress(AMQPError):
        commit = pool.submit(channel.tx_commit)
        wait_until(lambda: redis.info("stats")["total_net_input_bytes"] > arrived * MIB)
        server.kill()
        commit.result()
    assert ready(connect(server.start()), "jobs") in (0, count)


@pytest.mark.slow
def test_a_transaction_larger_than_the_query_buffer_is_all_or_nothing_and_stops_no_other_send(start_pair, connect):
    _, server = start_pair("client-query-buffer-limit 2mb")
    client, stored = connect(server), 0
    channel = amqp(server).channel()
    channel.queue_declare("jobs", durable=True)
    channel.tx_select()
    for _ in range(32):
        channel.basic_publish("", "jobs", bytes(MIB // 4))
    with contextlib.suppress(ChannelClosedByBroker):
        channel.tx_commit()
        stored = 32
    client.send("small", "jobs")
    assert ready(client, "jobs") == stored + 1
