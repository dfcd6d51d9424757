import msgspec
import pytest

from redmq_client import LimitReached, UnknownExchange
from redmq_client.protocol.wire import Hello, encode
from tests.protocols.native.helpers import Raw
from tests.support.wait import wait_until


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
    beside = client if unread == "by the client" else other
    with client.listen(f"broadcast@{name}") as listener, beside.listen(f"broadcast@{name}") as witness:
        if unread == "in the socket":
            proxy.stall()
        for _ in range(80):
            other.send(bytes(2**20), f"broadcast@{name}")
            # A send is confirmed before its copies are out, and late ones would find the listener reading again.
            assert witness.receive(30)
        proxy.resume()
        heard = []
        with pytest.raises(LimitReached, match="behind"):
            heard.extend(len(message.body) for message in listener.messages(idle=30))
    assert 0 < len(heard) < 80
    assert client.call("PING") == "PONG"


def test_a_listener_is_told_when_redis_drops_the_brokers_subscription(connect, start_server, caplog):
    server = start_server()
    client = connect(server.url)
    with client.listen("broadcast@news") as listener, Raw(server.port) as plain:
        # A client that has not asked for the event would take it for a broken protocol.
        plain.ask("MUX", 1, encode(Hello("plain")))
        plain.ask("MUXCALL", 1, "MUXLISTEN", 2, "broadcast@news")
        server.redis().client_kill_filter(_type="pubsub")
        wait_until(lambda: listener.receive(0.05) or listener.gaps)
        client.send("after", "broadcast@news")
        assert (listener.receive(30).body, listener.gaps) == ("after", 1)
        assert msgspec.msgpack.decode(plain.read())[0] == "delivery"
    assert "'broadcast@news' may have missed messages" in caplog.text
    client.close()
