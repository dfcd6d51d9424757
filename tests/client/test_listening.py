import pytest

from redmq_client import LimitReached, UnknownExchange


def test_every_listener_gets_a_copy(client, other, name):
    with client.listen(f"broadcast@{name}") as first, other.listen(f"broadcast@{name}") as second:
        assert first.receive(0) is None
        client.send_many((number, f"broadcast@{name}") for number in range(5))
        for listener in first, second:
            assert [message.body for message in listener.messages(limit=5)] == list(range(5))
    assert list(first) == []


def test_a_tap_hears_what_matches(client, name):
    with client.listen("headers@", {name: 1}) as tap:
        client.send("no", "headers@", headers={name: "1"}, mandatory=False)
        client.send("yes", "headers@", headers={name: 1}, mandatory=False)
        assert tap.receive(30).body == "yes"
    with pytest.raises(UnknownExchange):
        client.listen(f"{name}@x")


@pytest.mark.parametrize("unread", ["by the client", "in the socket"])
def test_a_stalled_listener_is_disconnected_with_a_reason(other, connect, proxy, name, unread):
    client = connect(proxy.url)
    with client.listen(f"broadcast@{name}") as listener:
        if unread == "in the socket":
            proxy.stall()
        for _ in range(80):
            other.send(bytes(2**20), f"broadcast@{name}")
            if unread == "by the client":
                client.call("PING")
        proxy.resume()
        heard = []
        with pytest.raises(LimitReached, match="behind"):
            heard.extend(len(message.body) for message in listener.messages(idle=30))
    assert 0 < len(heard) < 80
    assert client.call("PING") == "PONG"
