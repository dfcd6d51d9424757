"""One RabbitMQ for all these tests, and a virtual host for each."""

import base64
import contextlib
import json
import urllib.request

import pika
import pytest

from tests.support.rabbitmq import RabbitMQ
from tests.support.wait import wait_until


class Side:
    """One broker's end of a test's virtual host, as an AMQP program sees it."""

    def __init__(self, port, vhost):
        self.url = f"amqp://guest:guest@127.0.0.1:{port}/{vhost}"

    @contextlib.contextmanager
    def channel(self):
        with pika.BlockingConnection(pika.URLParameters(f"{self.url}?heartbeat=0")) as connection:
            yield connection.channel()

    def fill(self, queue, bodies, arguments=None, **flags):
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, arguments=arguments, **flags)
            count = channel.queue_declare(queue, passive=True).method.message_count
            for body in bodies:
                channel.basic_publish("", queue, body)
                count += 1
            wait_until(lambda: channel.queue_declare(queue, passive=True).method.message_count == count, timeout=120)

    def depth(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def drain(self, queue):
        """The bodies of all that wait."""
        with self.channel() as channel:
            count = channel.queue_declare(queue, passive=True).method.message_count
            deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=30)
            return [body for _, (_, _, body) in zip(range(count), deliveries, strict=False)]


def call_api(broker, method, path, body=None):
    headers = {
        "Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}",
        "Content-Type": "application/json",
    }
    data = None if method == "GET" else json.dumps(body or {}).encode()
    request = urllib.request.Request(f"{broker.http_url}/api/{path}", data, headers, method=method)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.loads(response.read() or "null")


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), management=True, plugins=["rabbitmq_shovel"]) as rabbitmq:
        yield rabbitmq


@pytest.fixture
def old(source, name):
    call_api(source, "PUT", f"vhosts/{name}")
    return Side(source.port, name)


@pytest.fixture
def new(server, name):
    return Side(server.amqp_port, name)


@pytest.fixture
def migrate(source, old):
    """The words of the command."""
    return "migrate", old.url, "--management", source.http_url
