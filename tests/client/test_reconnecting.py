import contextlib
import time

import pytest

from redmq_client import AccessDenied, DeliveryLost, Unavailable
from tests.support.channels import counts, fill, listed, waiting
from tests.support.proxy import Proxy
from tests.support.redis import free_port
from tests.support.wait import wait_until


def test_a_send_whose_confirm_was_lost_is_stored_once(connect, proxy, other, name):
    client = connect(proxy.url)
    cut = proxy.cut_next_reply(after=b"MUXSEND")
    receipt = client.send("once", name)
    assert cut.wait(30)
    assert [(message.id, message.body) for message in other.peek(name)] == [(receipt.id, "once")]


def test_send_many_through_many_cuts_loses_and_doubles_nothing(connect, proxy, other, name):
    def items():
        for number in range(6000):
            if number % 1500 == 700:
                proxy.cut_next_reply(after=b"MUXSEND")
            yield number, name

    assert connect(proxy.url).send_many(items()).sent == 6000
    assert proxy.connections > 1
    assert waiting(other, name) == list(range(6000))


def test_a_loop_resumes_and_its_stale_ack_is_refused(connect, proxy, other, name):
    fill(other, name, 3)
    client = connect(proxy.url)
    loop = iter(client.channel(name, prefetch=3, backoff=0))
    held = next(loop)
    client.channels()
    proxy.cut()
    wait_until(lambda: counts(client, name) == (3, 0))
    with pytest.raises(DeliveryLost):
        held.ack()
    assert [(message.body, message.attempt) for _, message in zip(range(3), loop)] == [(0, 2), (1, 1), (2, 1)]  # noqa: B905


def test_a_pipelined_ack_that_was_lost_is_reported_by_the_next_call(connect, proxy, other, name):
    fill(other, name, 1)
    channel = connect(proxy.url).channel(name)
    message = channel.receive()
    proxy.stall()
    message.ack()
    proxy.cut()
    proxy.resume()
    with pytest.raises(DeliveryLost, match="1 earlier ack"):
        channel.flush()
    assert channel.receive(30).id == message.id


def test_private_channels_and_listeners_come_back(connect, proxy, name):
    client = connect(proxy.url)
    with client.channel(max_length=5) as channel, client.listen(f"topic@{name}.*") as listener:
        channel.bind(f"topic@{name}.kept")
        channel.send("before", channel.name)
        proxy.cut()
        client.send("after", f"topic@{name}.kept")
        assert [message.body for message in channel.messages(limit=2)] == ["before", "after"]
        assert listener.receive(30).body == "after"


def test_a_listener_is_told_of_the_gap_that_reconnecting_leaves(connect, proxy, name, caplog):
    client = connect(proxy.url)
    with client.listen(f"broadcast@{name}") as listener:
        assert listener.gaps == 0
        proxy.cut()
        client.send("after", f"broadcast@{name}")
        assert (listener.receive(30).body, listener.gaps) == ("after", 1)
    assert f"'broadcast@{name}' may have missed messages" in caplog.text


def test_a_client_whose_user_is_gone_fails_clearly_and_recovers_when_it_is_back(
    connect, proxy, other, name, background
):
    def add_user():
        other.add_user(name, "s3cret")
        other.grant(name, configure=".*", write=".*", read=".*")

    def sent():
        with contextlib.suppress(AccessDenied):
            return client.send("again", name)

    add_user()
    client = connect(f"redmq://{name}:s3cret@127.0.0.1:{proxy.port}")
    loop = background(next, iter(client.channel(name)))
    wait_until(lambda: listed(other, name)["readers"])
    other.delete_user(name)
    wait_until(lambda: proxy.connections > 1)
    for _ in range(100):
        for call in client.channels, lambda: client.send("refused", name):
            with pytest.raises(AccessDenied, match="login refused"):
                call()
    assert proxy.connections <= 4
    add_user()
    wait_until(sent)
    assert loop.result(30).body == "again"


def test_a_broker_that_knows_nothing_of_the_client_gets_its_private_channel(connect, proxy, start_server, name):
    client = connect(proxy.url)
    with client.channel(max_length=5) as channel:
        channel.bind(f"direct@{name}")
        channel.bind("direct@dropped")
        channel.unbind("direct@dropped")
        proxy.target_port = start_server().port
        proxy.cut()
        assert [row["key"] for row in client.bindings()] == [name]
        assert listed(client, channel.name)["options"]["max_length"] == 5


def test_a_call_that_is_unsafe_to_repeat_is_not(connect, proxy, other, name):
    fill(other, name, 1)
    client = connect(proxy.url)
    proxy.cut_next_reply(after=b"PURGE")
    with pytest.raises(Unavailable):
        client.purge(name)
    proxy.cut_next_reply(after=b"BIND")
    client.bind(f"direct@{name}", channel=name)
    assert client.send("x", f"direct@{name}").routed == 1


def test_calls_give_up_at_the_deadline_and_the_client_recovers(connect, proxy, server, other, name):
    client = connect(proxy.url, timeout=0.3)
    channel = client.channel(name)
    proxy.target_port = free_port()
    proxy.cut()
    for call in lambda: client.send("lost", name), channel.receive, client.channels:
        began = time.monotonic()
        with pytest.raises(Unavailable, match=r"within 0\.3 s"):
            call()
        assert time.monotonic() - began >= 0.3
    proxy.target_port = server.port

    def connected():
        with contextlib.suppress(Unavailable):
            return client.channels()

    wait_until(connected)
    client.send("found", name)
    assert waiting(other, name) == ["found"]


def test_the_client_fails_over_from_dead_and_silent_hosts(connect, proxy, server, other, name):
    with Proxy(server.port) as spare:
        client = connect(f"redmq://127.0.0.1:{free_port()},127.0.0.1:{proxy.port},127.0.0.1:{spare.port}", timeout=3)
        channel = client.channel(name)
        assert (proxy.connections, spare.connections) == (1, 0)
        proxy.stall()
        other.send("x", name)
        assert channel.receive(60).body == "x"
        assert spare.connections == 1
        client.close()
