"""RabbitMQ's tools, each on both brokers. What passes on RabbitMQ shows that a test asks no more than its tool does."""

import os

import pika
import pytest

from tests.protocols.http.api import Api
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis import free_port
from tests.support.server import Server


@pytest.fixture(scope="package")
def redmq(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("redmq")) as server:
        server.metrics_port = server.http_port
        yield server


@pytest.fixture(scope="package")
def rabbitmq(tmp_path_factory):
    port = free_port()
    settings = ("collect_statistics_interval = 500", "prometheus.tcp.ip = 127.0.0.1", f"prometheus.tcp.port = {port}")
    folder = tmp_path_factory.mktemp("rabbitmq")
    with RabbitMQ(folder, *settings, management=True, plugins=["rabbitmq_prometheus"], name="rabbit") as server:
        server.metrics_port = port
        yield server


@pytest.fixture(params=["redmq", pytest.param("rabbitmq", marks=pytest.mark.compat)])
def root(request):
    """`guest`, in the virtual host `/` of either broker."""
    return Api(request.getfixturevalue(request.param))


@pytest.fixture
def api(root, name):
    yield root.new_vhost(name)
    root.request("DELETE", f"vhosts/{name}")


@pytest.fixture
def busy(api):
    """The queue `jobs` has had 3 messages through `amq.topic`, and a consumer holds the first."""
    with pika.BlockingConnection(pika.URLParameters(api.amqp_url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("jobs", durable=True)
        channel.queue_bind("jobs", "amq.topic", "#")
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("jobs", lambda *delivery: None, consumer_tag="worker")
        for _ in range(3):
            channel.basic_publish("amq.topic", "a", b"body", pika.BasicProperties(timestamp=1_700_000_000))
        yield api


@pytest.fixture
def bare_environment(tmp_path):
    """With no proxy, and none of the settings of whoever runs the tests, which could send a tool elsewhere."""
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
