"""What the tests of the service share."""

import contextlib
import socket

import psutil

from redmq_client import Client
from tests.support.wait import wait_until


def send(url, channel, *bodies):
    with Client(url) as client, client.channel() as sender:
        sender.send_many((body, channel) for body in bodies)


def take(url, channel, count):
    """The next `count` bodies, acked."""
    bodies = []
    with Client(url) as client, client.channel(channel) as reader:
        for _ in range(count):
            with reader.receive(timeout=30) as message:
                bodies.append(message.body)
    return bodies


def one_line(output):
    assert len(output.splitlines()) == 1, output
    return output


def accepts(port, host="127.0.0.1"):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((host, port), timeout=30):
        return True
    return False


def redis_process(server):
    with server.redis() as redis:
        return psutil.Process(redis.info("server")["process_id"])


def wait_for_end(*processes):
    def ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(ended, processes)))
