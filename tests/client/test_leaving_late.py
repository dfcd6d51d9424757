"""A program that missed a deadline, and settled nothing, has lost no ack."""

from redmq_client import Client
from tests.support.channels import listed
from tests.support.wait import wait_until


def test_closing_after_a_missed_deadline_is_no_error(server, client, name):
    with client.channel(name, ack_timeout=0.05) as channel, Client(server.url) as observer:
        client.send("job", name)
        channel.receive(10)
        wait_until(lambda: listed(observer, name)["ready"] == 1)
    assert client.peek(name)[0].attempt == 2
