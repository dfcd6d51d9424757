"""A transaction is stored whole or not at all."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import AMQPError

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
