"""Routing as a user meets it: a real client, broker and Redis."""

import pytest

from redmq_client import Client, UnknownExchange, Unroutable
from redmq_client.protocol.errors import Invalid
from tests.routing.test_rabbitmq_cases import GROUPS


def bodies(client, channel):
    return [message.body for message in client.peek(channel, count=100)]


@pytest.mark.parametrize("number", range(len(GROUPS)))
def test_messages_reach_the_queues_that_they_reach_in_rabbitmq(client, name, number):
    group = GROUPS[number]
    messages = group["messages"]
    client.declare_exchange(name, group["type"])
    for queue, key, arguments in group["bindings"]:
        client.bind((name, key), arguments, channel=f"{name}.{queue}")
    sends = [(i, (name, message["key"]), {"headers": message["headers"]}) for i, message in enumerate(messages)]
    client.send_many(sends, mandatory=False)
    for queue in {queue for queue, _, _ in group["bindings"]}:
        expected = [i for i, message in enumerate(messages) if queue in message["reaches"]]
        assert bodies(client, f"{name}.{queue}") == expected


def test_chains_and_alternates_keep_the_address_that_was_sent_to(client, name):
    client.declare_exchange(f"{name}.rest", "fanout")
    client.declare_exchange(f"{name}.inner", "direct", alternate=f"{name}.rest")
    client.declare_exchange(name, "topic")
    client.bind(f"{name}@#", exchange=f"{name}.inner")
    client.bind(f"{name}.inner@a", exchange=name)
    client.bind(f"{name}.inner@a", channel=f"{name}.a")
    client.bind(f"{name}.rest@", channel=f"{name}.b")
    for key in "ab":
        assert client.send(key, f"{name}@{key}").routed == 1
        assert [message.address for message in client.peek(f"{name}.{key}")] == [f"{name}@{key}"]


def test_errors_say_what_was_nearly_right(client, name):
    client.declare_exchange(name, "topic")
    client.bind(f"{name}@*.orange.*", channel=name)
    with pytest.raises(Unroutable, match="word 2 is `Orange`, the binding wants `orange`"):
        client.send("fox", f"{name}@quick.Orange.fox")
    with pytest.raises(UnknownExchange, match="did you mean 'topic'"):
        client.send("fox", "topik@a")
    with pytest.raises(Invalid, match="weight"):
        client.bind("hash@heavy", channel=name)
    with pytest.raises(Invalid, match="takes no bindings"):
        client.bind("channel@a", channel=name)


def test_explain_sends_and_creates_nothing(client, name):
    [place] = client.explain(name)["destinations"]
    assert (place["name"], place["created"]) == (name, True)
    assert name not in [channel["name"] for channel in client.channels()]


def test_a_tap_sees_a_message_without_routing_it(client, name):
    client.declare_exchange(name, "topic")
    with client.listen(f"{name}@a.#") as tap:
        client.send("unwatched", f"{name}@b", mandatory=False)
        assert client.send("watched", f"{name}@a.b", mandatory=False).routed == 0
        message = tap.receive(timeout=30)
        assert (message.address, message.body) == (f"{name}@a.b", "watched")
        with pytest.raises(Unroutable):
            client.send("watched", f"{name}@a.b")


def test_an_exchanges_arguments_reach_its_handler(client, name):
    with pytest.raises(Invalid, match="app_id"):
        client.declare_exchange(name, "hash", arguments={"hash-property": "app_id"})
    client.declare_exchange(name, "hash", arguments={"hash-header": "user"})
    for channel in "abc":
        client.bind(f"{name}@1", channel=f"{name}.{channel}")
    client.send_many(((number, f"{name}@{number}") for number in range(20)), headers={"user": "ann"})
    assert sorted(bodies(client, f"{name}.{channel}") for channel in "abc") == [[], [], list(range(20))]


def test_bindings_and_hashed_keys_outlive_the_broker(start_server):
    server = start_server()

    def send_all():
        with Client(server.url) as client:
            client.send_many((number, f"hash@{number}") for number in range(30))
            return [bodies(client, channel) for channel in "abc"]

    with Client(server.url) as client:
        for channel in "abc":
            client.bind("hash@1", channel=channel)
    before = send_all()
    assert all(before)
    server.kill()
    server.start()
    assert send_all() == [numbers * 2 for numbers in before]
