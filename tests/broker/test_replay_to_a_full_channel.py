"""A channel that makes dead letters of what it refuses must not make more of those that are replayed to it."""

import pika
import pytest

from redmq_client import Full
from tests.support.channels import listed
from tests.support.wait import wait_until


@pytest.mark.parametrize("options", [{}, {"priority": 1}], ids=["plain", "priority"])
def test_a_letter_that_is_refused_again_stays_one_letter(client, name, options):
    client.channel(name, max_length=1, overflow="reject-dead-letter")
    client.channel(dead := f"{name}.dead")
    client.send("first", name)
    with pytest.raises(Full):
        client.send("second", name, **options)
    wait_until(lambda: client.peek(dead))

    assert [client.replay(dead)["failed"] for _ in range(3)] == [1, 1, 1]
    assert listed(client, name)["dead_lettered"] == 1
    client.purge(name)
    assert client.replay(dead)["replayed"] == 1
    assert ([message.body for message in client.peek(name)], client.peek(dead)) == (["second"], [])


def test_a_letter_that_waits_for_room_is_not_copied_at_each_try(server, client, name):
    client.channel(target := f"{name}-target", max_length=1, overflow="reject-dead-letter")
    client.send("first", target)
    arguments = {
        "x-queue-type": "quorum",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": target,
    }
    with pika.BlockingConnection(pika.URLParameters(server.amqp_url)) as connection:
        connection.channel().queue_declare(name, durable=True, arguments=arguments)
    client.send("second", name)
    earlier = len(server.log)
    with client.channel(name) as channel:
        channel.receive(10).reject()
    wait_until(lambda: "their address is full" in server.log[earlier:])
    client.purge(target)
    wait_until(lambda: client.peek(target))
    assert listed(client, target)["dead_lettered"] == 0
