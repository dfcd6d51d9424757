import warnings

import pika
import pytest

from tests.support.rabbitmq import RabbitMQ


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as rabbitmq:
        yield rabbitmq


@pytest.fixture(scope="session", params=["redmq", pytest.param("rabbitmq", marks=pytest.mark.compat)])
def broker(request, topology):
    """RedMQ; and under `make compat` RabbitMQ, which shows that the test asks no more than RabbitMQ gives.

    Naming `topology` has these tests repeated on Sentinel and Cluster.
    """
    return request.getfixturevalue("server" if request.param == "redmq" else "rabbitmq")


@pytest.fixture
def connect():
    """Open a pika channel on a new connection to a broker."""
    connections = []

    def connect(broker):
        # The tutorials, and so most programs, use the connection class that pika is retiring.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connections.append(pika.BlockingConnection(pika.URLParameters(broker.amqp_url)))
        return connections[-1].channel()

    yield connect
    for connection in connections:
        if connection.is_open:
            connection.close()
