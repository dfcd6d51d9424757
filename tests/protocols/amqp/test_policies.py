"""Policies beside a queue's arguments. Under `make compat`, RabbitMQ must answer alike."""

import json

import pytest

from tests.protocols.http.api import Api
from tests.support.rabbitmq import RabbitMQ
from tests.support.wait import wait_until

QUORUM = {"x-queue-type": "quorum"}


@pytest.fixture
def declare(broker, connect, name):
    """Declare the queue `name` under a policy of its own, and return a channel with confirms."""

    def declare(arguments, definition):
        if isinstance(broker, RabbitMQ):
            broker.ctl("set_policy", name, f"^{name}$", json.dumps(definition))
        else:
            Api(broker).put(f"policies/~/{name}", pattern=f"^{name}$", definition=definition)
        channel = connect(broker)
        channel.confirm_delivery()
        channel.queue_declare(name, durable=True, arguments=arguments)
        return channel

    yield declare
    if not isinstance(broker, RabbitMQ):
        Api(broker).request("DELETE", f"policies/~/{name}")


def next_tag(channel, queue):
    return wait_until(lambda: channel.basic_get(queue)[0], timeout=10).delivery_tag


def test_a_policy_with_a_delivery_limit_does_not_match_a_classic_queue(declare, name):
    channel = declare({}, {"delivery-limit": 1})
    channel.basic_publish("", name, b"kept")
    for _ in range(5):
        channel.basic_nack(next_tag(channel, name), requeue=True)
    assert next_tag(channel, name) == 6


def test_a_policy_with_mirroring_does_not_match_a_quorum_queue(declare, name):
    channel = declare(QUORUM, {"ha-mode": "all", "max-length": 1})
    for body in (b"1", b"2", b"3"):
        channel.basic_publish("", name, body)
    assert channel.basic_get(name)[2] == b"1"


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_policy_gives_the_key_for_a_dead_letter_exchange_that_is_an_argument(declare, name, kind):
    arguments = {"x-queue-type": kind, "x-dead-letter-exchange": "amq.direct"}
    channel = declare(arguments, {"dead-letter-routing-key": f"{name}.key"})
    channel.queue_declare(f"{name}.letters")
    channel.queue_bind(f"{name}.letters", "amq.direct", f"{name}.key")
    channel.basic_publish("", name, b"dies")
    channel.basic_reject(next_tag(channel, name), requeue=False)
    assert next_tag(channel, f"{name}.letters") == 2


@pytest.mark.parametrize(
    ("kind", "argument", "policy"),
    [("classic", "drop-head", "reject-publish"), ("quorum", "reject-publish", "drop-head")],
)
def test_overflow_is_the_arguments_on_a_classic_queue_and_the_policys_on_a_quorum_queue(
    declare, name, kind, argument, policy
):
    channel = declare({"x-queue-type": kind, "x-max-length": 1, "x-overflow": argument}, {"overflow": policy})
    for body in (b"1", b"2", b"3", b"4"):
        channel.basic_publish("", name, body)
    assert channel.basic_get(name)[2] == b"4"
