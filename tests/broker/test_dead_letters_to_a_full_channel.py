"""A dead letter that a full channel refuses is kept once, whatever that channel does with what it refuses."""

import pytest

from tests.broker.outside import amqp
from tests.support.channels import ready, waiting
from tests.support.wait import wait_until


def reject_and_forward(client, *channels):
    """Reject a message of the first channel. A deletion waits for a channel's dead letters."""
    client.send("letter", channels[0])
    with client.channel(channels[0]) as channel:
        channel.receive(10).reject()
    for each in channels:
        client.delete_channel(each)


@pytest.mark.parametrize(
    ("options", "keeper"),
    [
        ({"overflow": "reject-dead-letter"}, "-full.dead"),
        ({"overflow": "reject-dead-letter", "dead_letter": False}, ".dead"),
        ({"overflow": "reject"}, ".dead"),
    ],
    ids=["makes a dead letter", "has no dead letters", "only refuses"],
)
def test_it_is_kept_once(client, name, options, keeper):
    client.channel(full := f"{name}-full", max_length=1, **options)
    client.send("first", full)
    client.channel(name, dead_letter=full)
    expected = {client.channel(name + each).name: [] for each in (".dead", "-full.dead")} | {name + keeper: ["letter"]}
    reject_and_forward(client, name, full)
    assert {each: waiting(client, each) for each in expected} == expected


def test_it_follows_the_full_queues_dead_letter_exchange(server, client, name):
    full, last = f"{name}-full", f"{name}-last"
    with amqp(server) as connection:
        channel = connection.channel()
        channel.queue_declare(last, durable=True)
        limit = {"x-max-length": 1, "x-overflow": "reject-publish-dlx"}
        for queue, target, more in (name, full, {}), (full, last, limit):
            arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
            channel.queue_declare(queue, durable=True, arguments=arguments | more)
    client.send("first", full)
    before = ready(client, failed := client.channel("redmq.failed").name)
    reject_and_forward(client, name, full)
    [letter] = client.peek(last)
    assert [(death.channel, death.reason) for death in letter.deaths] == [(full, "overflow"), (name, "rejected")]
    assert ready(client, failed) == before


def test_two_full_channels_do_not_pass_it_round_for_ever(client, name):
    first, second = f"{name}-first", f"{name}-second"
    for each, other in (first, second), (second, first):
        client.channel(each, max_length=1, overflow="reject-dead-letter", dead_letter=other)
        client.send("first", each)
    client.channel(name, dead_letter=first)
    dead = [client.channel(f"{each}.dead").name for each in (name, first, second)]
    reject_and_forward(client, name)
    wait_until(lambda: client.peek(dead[2]))
    assert [waiting(client, each) for each in dead] == [[], [], ["letter"]]
