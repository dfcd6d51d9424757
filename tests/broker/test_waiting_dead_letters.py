"""With `x-dead-letter-strategy=at-least-once`, dead letters wait until their address takes them."""

import pytest

from tests.broker.outside import amqp
from tests.support.channels import fill, ready, reject_all, waiting
from tests.support.wait import wait_until

COUNT = 1200


@pytest.mark.parametrize("obstacle", ["full queue", "missing queue", "missing exchange"])
def test_all_are_kept_until_the_target_takes_them(server, client, name, obstacle):
    target = f"{name}.target"
    arguments = {
        "x-queue-type": "quorum",
        "x-overflow": "reject-publish",
        "x-dead-letter-strategy": "at-least-once",
        "x-dead-letter-exchange": name if obstacle == "missing exchange" else "",
        "x-dead-letter-routing-key": target,
    }
    if obstacle == "full queue":
        client.channel(target, max_length=5)
    with amqp(server) as connection:
        connection.channel().queue_declare(name, durable=True, arguments=arguments)
    fill(client, name, COUNT)
    reject_all(source := client.channel(name), COUNT)
    source.flush()

    client.channel(target, max_length=None)
    client.declare_exchange(name, "direct")
    client.bind(f"{name}@{target}", channel=target)
    wait_until(lambda: ready(client, target) >= COUNT, timeout=15)
    assert sorted(waiting(client, target)) == list(range(COUNT))
