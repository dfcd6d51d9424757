import datetime as dt
import itertools
import threading

import pytest

from redmq_client import Full, Invalid, NotFound, TooLarge, UnknownExchange, Unroutable
from tests.support.channels import listed, waiting
from tests.support.wait import wait_until

BODIES = [b"", b"\xff\r\n", "", "naïve ☃", '{"a": 1}', 0, 2**70, -1.5, 1.0, True, None, [], {"a": [1, {"b": None}]}]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_bodies_come_back_exactly_as_sent(client, name):
    with client.channel(name) as channel:
        for body in BODIES:
            channel.send(body, name)
        channel.send_many((body, name) for body in BODIES)
        bodies = [message.body for message in channel.messages(limit=2 * len(BODIES))]
    assert [(type(body), body) for body in bodies] == [(type(body), body) for body in BODIES * 2]


def test_send_many_takes_its_pairs_by_name(client, name):
    assert client.send_many(pairs=[("a", name)]).sent == client.channel(name).send_many(pairs=[("b", name)]).sent == 1


def test_a_message_says_where_it_came_from(client, name):
    headers = {"n": 1, "raw": b"\0", "when": dt.datetime(2020, 1, 2, tzinfo=dt.UTC), "list": [1.5, None]}
    with client.channel(name) as channel:
        channel.bind(f"topic@{name}.*")
        receipt = channel.send("hi", f"topic@{name}.é", headers=headers)
        message = channel.receive(30)
    assert (receipt.routed, receipt.created, receipt.duplicate) == (1, [], False)
    assert (message.id, message.address, message.headers) == (receipt.id, f"topic@{name}.é", headers)
    assert (message.sender, message.user, message.attempt, message.death) == (name, "guest", 1, None)


def test_a_receipt_tells_of_created_channels_and_duplicates(client, name):
    assert client.send("a", name, dedupe="k").created == [name]
    assert client.send("b", name, dedupe="k").duplicate
    assert waiting(client, name) == ["a"]


def test_a_pair_names_an_exchange_that_holds_an_at_sign(client, name):
    client.declare_exchange(f"{name}@x", "direct")
    with client.channel() as channel:
        channel.bind((f"{name}@x", "k@y"))
        channel.send(1, (f"{name}@x", "k@y"))
        message = channel.receive(30)
        assert (message.exchange, message.key) == (f"{name}@x", "k@y")
        channel.unbind((f"{name}@x", "k@y"))
        with pytest.raises(Unroutable):
            channel.send(1, (f"{name}@x", "k@y"))


def test_what_would_not_arrive_as_sent_is_refused(client, name):
    for body in [float("nan"), {1: 2}, {1, 2}, (1, 2), {"a": b"x"}, object(), "\ud800", dt.date(2020, 1, 2)]:
        with pytest.raises(Invalid, match="body"):
            client.send(body, name)
        with pytest.raises(Invalid, match="body"):
            client.send_many([(body, name)])
    assert listed(client, name) is None


def test_bad_addresses_and_options_are_refused_by_name(client, name):
    for address in ["", "@key", "topic@" + "k" * 256, "x" * 256, "topic@\ud800", 5, None, ("a", "b", "c")]:
        with pytest.raises(Invalid, match=r"address|key"):
            client.send("x", address)
        with pytest.raises(Invalid, match=r"address|key"):
            client.send_many([("x", address)])
    bad = {"delay": -1, "ttl": float("nan"), "priority": 256, "dedupe": 5, "headers": {1: 2}, "tll": 1}
    for option, value in bad.items():
        with pytest.raises(Invalid, match=option):
            client.send("x", name, **{option: value})
    with pytest.raises(Invalid, match="max_atempts"):
        client.channel(name, max_atempts=3)
    with pytest.raises(NotFound):
        client.channel(name, create=False)


def test_too_much_is_refused_and_the_client_carries_on(client, name):
    with pytest.raises(TooLarge, match="16777216"):
        client.send(bytes(2**24 + 1), name)
    for headers in {"h": "x" * 2**18}, {"h": nested(100)}, {"h": nested(100_000)}:
        with pytest.raises(TooLarge):
            client.send("x", name, headers=headers)
    with pytest.raises(TooLarge):
        client.call("ECHO", bytes(2**24 + 1))
    client.send(bytes(2**24), name)
    with client.channel(name) as channel, channel.receive(60) as message:
        assert message.body == bytes(2**24)


def test_the_brokers_refusals_keep_their_kind_and_detail(client, name):
    with pytest.raises(Unroutable):
        client.send("x", f"direct@{name}")
    with pytest.raises(UnknownExchange, match="topic"):
        client.send("x", "topik@a")
    assert client.send("x", f"direct@{name}", mandatory=False).routed == 0
    client.channel(name, max_length=0).bind(f"direct@{name}")
    client.channel(f"{name}.roomy").bind(f"direct@{name}")
    with pytest.raises(Full) as full:
        client.send("x", f"direct@{name}")
    assert (full.value.stored, full.value.refused) == ([f"{name}.roomy"], [name])


def test_send_many_keeps_order_and_gives_totals(client, name):
    extra = [("a", name, {"dedupe": "k"}), ["b", name, {"dedupe": "k"}], ("c", f"direct@{name}")]
    summary = client.send_many(itertools.chain(((n, name) for n in range(3000)), extra), mandatory=False)
    assert (summary.sent, summary.unrouted, summary.duplicates, summary.created) == (3003, 1, 1, [name])
    assert waiting(client, name) == [*range(3000), "a"]
    assert client.send_many([]).sent == 0


def test_send_many_stops_at_the_first_failure_and_accounts_for_the_rest(client, name):
    numbers = itertools.count()
    with pytest.raises(Unroutable) as failure:
        client.send_many((n, f"direct@{name}" if n == 700 else name) for n in numbers)
    drawn, error = next(numbers), failure.value
    assert error.index == 700
    assert drawn <= 700 + 1001
    assert error.outcomes[0] is error
    assert [receipt.routed for receipt in error.outcomes[1:]] == [1] * (drawn - 701)
    assert waiting(client, name) == [n for n in range(drawn) if n != 700]


def test_send_many_sends_what_came_before_a_bad_item(client, name):
    with pytest.raises(Invalid, match="send_many takes") as failure:
        client.send_many([(0, name), "ab", (2, name)])
    assert (failure.value.index, len(failure.value.outcomes)) == (1, 1)
    with pytest.raises(ZeroDivisionError):
        client.send_many((1 // n, name) for n in (1, 0))
    assert waiting(client, name) == [0, 1]


def test_a_slow_iterables_items_do_not_wait_for_the_next(other, name):
    def items():
        for number in range(3):
            yield number, name
            wait_until(lambda: waiting(other, name)[-1:] == [number])  # noqa: B023

    other.channel(name)
    assert other.send_many(items()).sent == 3


def test_threads_share_a_client_and_each_keeps_its_order(client, name):
    def send(thread):
        for number in range(10):
            client.send([thread, number], name)
        client.send_many(([thread, number], name) for number in range(10, 1200))

    threads = [threading.Thread(target=send, args=(thread,)) for thread in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    bodies = waiting(client, name)
    for thread in range(6):
        assert [number for sender, number in bodies if sender == thread] == list(range(1200))
