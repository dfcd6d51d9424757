"""The command that stores moved messages."""

import pytest

from redmq_client import AccessDenied, Client, Invalid, NotFound

NO_PROPERTIES = b"\0\0"


def take_in(client, channel, first, *bodies, properties=NO_PROPERTIES):
    words = [word for body in bodies for word in ("gone", "order.paid", properties, body)]
    client.call("REDMQ.INTAKE", channel, "series", first, 1, *words)


def test_a_number_is_stored_once_under_the_address_that_it_had(client, server, name):
    client.channel(name, max_length=1).close()
    take_in(client, name, 1, "a", "b")
    with Client(server.url) as another:
        take_in(another, name, 2, "b", "c")
    assert [(each.address, each.body) for each in client.peek(name)] == [
        ("gone@order.paid", b) for b in (b"a", b"b", b"c")
    ]


def test_bad_input_stores_nothing(client, name):
    with pytest.raises(NotFound):
        take_in(client, name, 1, "a")
    client.channel(name).close()
    with pytest.raises(Invalid, match="properties"):
        take_in(client, name, 1, "a", properties=b"\xff\xff")
    with pytest.raises(Invalid):
        client.call("REDMQ.INTAKE", name, "series", 1, 1, "", "key", NO_PROPERTIES)
    assert client.peek(name) == []


def test_it_is_for_administrators(client, server, name):
    client.channel(name).close()
    client.add_user(name, "password")
    client.grant(name, configure=".*", write=".*", read=".*")
    with Client(server.url.replace("//", f"//{name}:password@")) as user, pytest.raises(AccessDenied):
        take_in(user, name, 1, "a")
