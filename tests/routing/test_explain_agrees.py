"""What `explain` says is what a send then does."""

import random

from redmq_client import Client, RedMQError, Unroutable


def test_explain_foretells_each_send(server, client, name):
    chance = random.Random(15)
    channels = [f"{name}.{word}" for word in ("a", "b", "small", "tiny", "secret")]
    client.channel(channels[2], max_length=2)
    client.channel(channels[3], max_bytes=10)
    exchanges = [f"{name}.{handler}" for handler in ("direct", "topic", "fanout")]
    for exchange in exchanges:
        client.declare_exchange(exchange, exchange.rpartition(".")[2], alternate=chance.choice([None, exchanges[0]]))
    for _ in range(8):
        address = f"{chance.choice(exchanges)}@{chance.choice('xyz*')}"
        client.bind(address, channel=chance.choice(channels))
    client.add_user(name, "secret")
    client.grant(name, configure=r"\.new\d$", write=r"^(?!.*secret)", read=".*")
    keys = [*channels, f"{name}.new1", f"{name}.forbidden"]
    addresses = [f"{exchange}@{key}" for exchange in exchanges for key in "xyzw"] + [f"channel@{key}" for key in keys]

    def attempt(action, *arguments):
        try:
            return action(*arguments)
        except RedMQError as error:
            return error

    seen = set()
    with Client(server.url.replace("//", f"//{name}:secret@")) as user:
        for _ in range(120):
            address, body = chance.choice(addresses), "x" * chance.randrange(6)
            told, outcome = attempt(user.explain, address, body), attempt(user.send, body, address)
            seen.add(getattr(outcome, "code", "stored"))
            if isinstance(told, RedMQError):
                assert (type(told), str(told)) == (type(outcome), str(outcome))
            elif isinstance(outcome, Unroutable):
                assert (told["error"], told["destinations"]) == (None, [])
            elif isinstance(outcome, RedMQError):
                assert told["code"] == outcome.code
                assert {each["name"] for each in told["destinations"]} == set(getattr(outcome, "stored", ()))
            else:
                assert (told["error"], len(told["destinations"])) == (None, outcome.routed)
                assert [each["name"] for each in told["destinations"] if each["created"]] == list(outcome.created)
    assert seen == {"stored", "FULL", "DENIED", "UNROUTABLE"}
