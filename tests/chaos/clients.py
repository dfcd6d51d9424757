"""How the harness's processes reach the brokers."""

import contextlib
import json
import sys
import time
import urllib.request
from typing import NamedTuple

from redmq_client import Client

PATIENCE_SECONDS = 60


class Ports(NamedTuple):
    """One port of each broker, for each protocol."""

    native: list[int]
    amqp: list[int]
    http: list[int]

    def starting_at(self, index):
        return Ports(*(ports[index % len(ports) :] + ports[: index % len(ports)] for ports in self))

    def client(self):
        return Client("redmq://" + ",".join(f"127.0.0.1:{port}" for port in self.native), timeout=PATIENCE_SECONDS)


def note(*words):
    print(f"{time.monotonic():.3f}", *words, file=sys.stderr, flush=True)


@contextlib.contextmanager
def amqp_connection(port):
    """Gives a function that connects and opens a channel. A failure ends the `with` block, and is only noted."""
    import amqp

    connection = amqp.Connection(f"127.0.0.1:{port}", connect_timeout=PATIENCE_SECONDS, read_timeout=PATIENCE_SECONDS)

    def open_channel():
        connection.connect()
        return connection.channel()

    try:
        yield open_channel
    except (OSError, amqp.AMQPError) as error:
        note(port, repr(error))
        time.sleep(0.1)
    finally:
        with contextlib.suppress(OSError):
            connection.collect()


def call_api(port, method, path, body=None):
    headers = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"}  # guest:guest
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/{path}", data, headers, method=method)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS).close()
