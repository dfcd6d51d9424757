"""Returning what readers held costs in proportion to what they held."""

import subprocess
import sys

import pytest

from tests.support.channels import counts
from tests.support.wait import wait_until

CONSUMERS = """
import contextlib, os, sys, time, pika
channels = [pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel() for _ in range(int(sys.argv[2]))]
for channel in channels:
    channel.basic_qos(prefetch_count=4)
    channel.basic_consume("jobs", print)
sys.stdin.read()
# The oldest messages come back first, so each later return belongs behind all the earlier ones.
for descriptor in range(3, 5 * len(channels)):
    with contextlib.suppress(OSError):
        os.close(descriptor)
        time.sleep(0.001)
os._exit(0)
"""


@pytest.mark.parametrize("consumers", [25, pytest.param(500, marks=pytest.mark.slow)])
def test_many_consumers_that_disconnect_add_little_to_the_log(start_pair, connect, consumers):
    redis, server = start_pair("auto-aof-rewrite-percentage 0")
    client, count = connect(server), 4 * consumers
    client.send_many((b"%4096d" % number, "jobs") for number in range(count))
    command = [sys.executable, "-c", CONSUMERS, server.amqp_url, str(consumers)]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        wait_until(lambda: counts(client, "jobs") == (0, count))
        before = redis.info("persistence")["aof_current_size"]
    wait_until(lambda: counts(client, "jobs") == (count, 0))
    logged = redis.info("persistence")["aof_current_size"] - before
    assert logged < 4 * count * 4096
