import msgspec
import pytest
from msgspec.msgpack import Ext

from redmq_client.protocol.errors import UnknownExchange
from redmq_server import Channel, Exchange, router
from redmq_server.routing import Explanation
from tests.routing.rig import make_send


@router.route
class forward:
    def route(self, address, message):
        return {address: [Exchange(message.body["to"]), Channel("audit")]}

    def explain(self, address, message):
        raise KeyError("oops")


def reasons(rig, address, headers=None):
    return [miss.reason for hop in rig.explain(address, headers=headers).hops for miss in hop.misses]


@pytest.mark.parametrize(
    ("pattern", "key", "reason"),
    [
        ("*.orange.*", "quick.Orange.fox", "word 2 is `Orange`, the binding wants `orange`"),
        ("#.error", "a.b.eror", "word 3 is `eror`, the binding wants `error`"),
        ("log.*", "log.a.b", "the key has 3 words, the binding wants it to end after word 2"),
        ("log.*", "log", "the key has 1 word, the binding wants another"),
        ("log.error", "log", "the key has 1 word, the binding wants `error` next"),
        ("*", "", "the key has no words, the binding wants another"),
        ("a.b", "a.", "word 2 is empty, the binding wants `b`"),
        ("a", "\x1b[2J\n", "word 1 is `\\x1b[2J\\n`, the binding wants `a`"),
    ],
)
def test_a_topic_miss_names_the_word(rig, pattern, key, reason):
    rig.bind(f"topic@{pattern}", "q")
    assert reasons(rig, f"topic@{key}") == [reason]


@pytest.mark.parametrize(
    ("arguments", "headers", "reason"),
    [
        ({"n": 1}, {"n": "1"}, "header `n` is the text `1`, the binding wants the number"),
        ({"n": 1}, {"n": True}, "header `n` is the boolean `true`, the binding wants the number `1`"),
        ({"a": 1, "n": None}, {"a": 1}, "header `n` is missing, the binding wants it with any value"),
        ({"type": "a"}, {"Type": "a"}, "the message has header `Type`, the binding wants `type`"),
        ({"x-match": "any"}, {}, "the binding wants any of its headers, and names none"),
    ],
)
def test_a_headers_miss_names_the_header(rig, arguments, headers, reason):
    rig.bind("headers@", "q", arguments)
    assert reasons(rig, "headers@", headers) == [reason]


def test_a_pattern_on_a_direct_exchange_is_pointed_out(rig):
    rig.bind("direct@log.*", "q")
    [reason] = reasons(rig, "direct@log.a")
    assert "only a topic exchange has wildcards" in reason


@pytest.mark.parametrize("exchange", ["topic", "direct"])
def test_the_nearest_of_many_bindings_is_found(rig, exchange):
    for number in range(5000):
        rig.bind(f"{exchange}@shop{number}.paid", "q")
    assert f"'{exchange}@shop4321.paid'" in rig.router.nearest_miss(make_send(f"{exchange}@Shop4321.paid"))
    assert len(reasons(rig, f"{exchange}@Shop4321.paid")) == 10


def test_the_path_shows_each_exchange_and_how_it_was_reached(make_rig):
    rig = make_rig(forward)
    rig.declare("orders", "direct", alternate="fanout")
    rig.bind("fanout@", "topic", kind="exchange")
    rig.bind("topic@eu.*", "europe", {"odd": Ext(1, b"x")})
    rig.bind("topic@us.*", "america")
    told = rig.explain("forward@x", {"to": "orders@eu.paid"})
    assert [(hop.exchange, hop.key, hop.via, hop.source) for hop in told.hops] == [
        ("forward", "x", "send", None),
        ("orders", "eu.paid", "handler", "forward"),
        ("fanout", "eu.paid", "alternate", "orders"),
        ("topic", "eu.paid", "binding", "fanout"),
    ]
    assert "in explain, raised KeyError" in told.hops[0].misses[0].reason
    assert told.hops[1].misses[0].reason == "the exchange 'orders' has no bindings"
    assert [binding.destination for binding in told.hops[3].matched] == ["europe"]
    assert [miss.binding.destination for miss in told.hops[3].misses] == ["america"]
    assert [(place.name, place.exchange, place.created) for place in told.destinations] == [
        ("audit", "forward", True),
        ("europe", "topic", False),
    ]
    assert msgspec.json.decode(msgspec.json.encode(told), type=Explanation) == told


def test_a_handler_that_fails_is_shown_where_it_does(make_rig):
    told = make_rig(forward).explain("forward@x", {})
    assert "'forward' raised KeyError" in told.error
    assert ([hop.exchange for hop in told.hops], told.destinations) == (["forward"], [])


def test_dead_ends_are_named(rig):
    rig.declare("x", "direct", alternate="gone")
    assert "the alternate exchange 'gone' does not exist" in reasons(rig, "x@a")
    assert rig.router.nearest_miss(make_send(("", "q"))).startswith("no channel is named 'q'")
    with pytest.raises(UnknownExchange):
        rig.explain("nowhere@a")


def test_the_nearest_miss_is_sought_beyond_a_bound_exchange(rig):
    rig.bind("fanout@", "topic", kind="exchange")
    rig.bind("topic@a.b", "q")
    reason = "the nearest binding is 'topic@a.b': word 2 is `B`, the binding wants `b`"
    assert rig.router.nearest_miss(make_send("fanout@a.B")) == reason


def test_a_flood_of_unroutable_sends_goes_without_hints_for_a_while(rig):
    rig.bind("topic@a", "q")
    send = make_send("topic@b")
    assert rig.router.nearest_miss(send)
    assert any(rig.router.nearest_miss(send) is None for _ in range(1_000_000))
    rig.clock.advance(60)
    assert rig.router.nearest_miss(send)
