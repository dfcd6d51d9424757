"""What a handler is given, and what it may return."""

import asyncio
import enum
import itertools
import json
import logging
import sys

import pytest

from redmq_client.protocol.errors import RouteError
from redmq_server import Address, Broadcast, Channel, Exchange, Message, router
from redmq_server.model.sending import Target
from tests.routing.rig import ORIGIN, make_send, names


@pytest.fixture(params=["threads", "async", "inline"])
def plugin(request, make_rig):
    """Make a rig whose handler `p` calls `decide(address, message)`, in each of the three ways."""

    def make(decide, **limits):
        def plain(self, address, message):
            return decide(address, message)

        async def awaited(self, address, message):
            return decide(address, message)

        cls = type("p", (), {"route": awaited if request.param == "async" else plain})
        rig = make_rig(router.route(pure=request.param == "inline")(cls), **limits)
        assert rig.statistics("p")["mode"] == request.param
        return rig

    return make


class Colour(enum.StrEnum):
    RED = "red"


class Unprintable(Exception):
    def __str__(self):
        return sys.exit(1)


def throw(error):
    raise error


def test_a_handler_sees_the_address_and_the_message(plugin):
    seen = []
    rig = plugin(lambda address, message: seen.append((address, message)) or {})
    rig.declare("odd@name", "p")
    rig.run(rig.route_batch([make_send("q"), make_send(("odd@name", "a@b"), {"n": [1]}, {"h": 1})]))
    [(address, message)] = seen
    assert (address, address.exchange, address.key, address.vhost) == ("odd@name@a@b", "odd@name", "a@b", "/")
    assert (message.body, message.headers, message.sender, message.user) == ({"n": [1]}, {"h": 1}, "sender", "ann")
    assert message.id == (ORIGIN + (2).to_bytes(8)).hex()
    assert json.dumps(message.headers) == '{"h": 1}'
    with pytest.raises(AttributeError):
        message.body = 1
    with pytest.raises(TypeError, match="read-only"):
        message.headers["h"] = 2


def test_changing_a_decoded_header_reaches_no_other_handler(plugin):
    def decide(address, message):
        found = Channel(f"{message.body}{message.headers}")
        message.headers["h"].append(2)
        # The change is for the sake of a copy, which no destination gets.
        message.replace(headers=message.headers)
        return {address: [found, Exchange("p@again")]}

    assert plugin(decide).reaches("p@a", [1], {"h": [1]}) == ["[1]{'h': [1]}"]


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (Address("other@a@b"), "a@b"),
        (Address("other@p@b"), "p@b"),
        ("ann@example.com", "ann@example.com"),
        ("channel@bar", "bar"),
        ("channel@p@bar", "p@bar"),
        ("p@bar", "bar"),
        ("p@p@bar", "p@bar"),
        (Colour.RED, "red"),
    ],
)
def test_a_channel_is_named_by_a_key_or_by_text_less_its_prefix(make_rig, given, name):
    class p:
        def route(self, address, message):
            return {address: [Channel(given, self.redis)]}

    [target] = make_rig(p).route("p@key").targets
    assert target == Target(name, named=True, create=True)
    assert type(target.name) is str


def test_one_message_arrives_under_several_addresses_and_the_first_wins(plugin):
    rig = plugin(
        lambda address, _: {
            "one@a": [Channel("a"), Broadcast("broadcast@a")],
            ("t@o", "b"): (Channel(name) for name in "ab"),
            str(address): {Channel("c")},
        }
    )
    for key in ("x", "y"):
        assert [(target.name, target.live, target.address) for target in rig.route(f"p@{key}").targets] == [
            ("a", False, ("one", "a")),
            ("a", True, ("one", "a")),
            ("b", False, ("t@o", "b")),
            ("c", False, None),
        ]


def test_an_exchange_routes_on_and_is_reported_as_named(plugin):
    rig = plugin(lambda address, _: {address: [Exchange("topic@a.b"), Exchange("direct"), Exchange(address)]})
    rig.bind("topic@a.*", "by-topic")
    rig.bind("direct@key", "by-same-key")
    route = rig.route("p@key")
    assert route.targets == (Target("by-topic"), Target("by-same-key"))
    assert route.exchanges == ("topic", "direct")


def test_a_handler_is_reached_through_bindings_and_alternates(plugin):
    rig = plugin(lambda address, _: {address: [Channel(address)]})
    rig.declare("x", "direct", alternate="p")
    rig.bind("fanout@", "x", kind="exchange")
    routes = rig.run(rig.route_batch([make_send(f"{exchange}@{key}") for exchange in ("fanout", "p") for key in "ab"]))
    assert [names(route) for route in routes] == [["a"], ["b"], ["a"], ["b"]]


def test_an_empty_result_goes_to_the_alternate(plugin):
    rig = plugin(lambda address, _: {address: []} if address.key == "list" else {})
    rig.declare("x", "p", alternate="channel")
    assert (rig.reaches("p@a"), rig.reaches("x@list"), rig.reaches("x@dict")) == ([], ["list"], ["dict"])


@pytest.mark.parametrize("width", [1, 10])
def test_a_handler_that_keeps_inventing_addresses_is_stopped(plugin, width):
    numbers = itertools.count()
    rig = plugin(lambda address, _: {address: [Exchange(f"p@{next(numbers)}") for _ in range(width)]})
    with pytest.raises(RouteError, match="handler 'p'"):
        rig.route("p@start")
    assert next(numbers) < 1100


@pytest.mark.parametrize(
    ("decide", "cause"),
    [
        (lambda a: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda a: sys.exit(3), "raised SystemExit: 3"),
        (lambda a: throw(KeyboardInterrupt()), "raised KeyboardInterrupt"),
        (lambda a: throw(asyncio.CancelledError()), "raised CancelledError"),
        (lambda a: throw(Unprintable()), "raised Unprintable"),
        (lambda a: throw(ValueError("a\r\n\ud800")), r"a\r\n\ud800"),
        (lambda a: None, "returned None, not a dict"),
        (lambda a: [Channel("a")], "type list, not a dict"),
        (lambda a: {a: Channel("a")}, "type Channel where a list"),
        (lambda a: {a: "a"}, "type str where a list"),
        (lambda a: {a: ["a"]}, "type str where a Channel"),
        (lambda a: {a: [Channel]}, "type type where a Channel"),
        (lambda a: {a: [Channel("a"), None]}, "None where a Channel"),
        (lambda a: {1: [Channel("a")]}, "bad address"),
        (lambda a: {"x@" + "k" * 256: [Channel("a")]}, "bad address"),
        (lambda a: {a: [Channel(b"a")]}, "must be text, not bytes"),
        (lambda a: {a: [Channel("")]}, "is empty"),
        (lambda a: {a: [Broadcast("é" * 128)]}, "256 bytes"),
        (lambda a: {a: [Channel("\ud800")]}, "not valid UTF-8"),
        (lambda a: {a: [Exchange("topic@" + "k" * 256)]}, "256 bytes"),
        (lambda a: {a: [Exchange("topik@a")]}, "did you mean 'topic'"),
    ],
)
def test_a_failure_names_the_handler_and_fails_only_its_own_send(plugin, caplog, decide, cause):
    # One of these logs a lone surrogate, which pytest's workers cannot report.
    caplog.set_level(logging.CRITICAL, "redmq_server")
    rig = plugin(lambda address, _: decide(address) if address.key == "bad" else {address: [Channel(address)]})
    before, error, after = rig.run(rig.route_batch([make_send(f"p@{key}") for key in ("a", "bad", "b")]))
    assert isinstance(error, RouteError)
    assert str(error).startswith("the handler 'p' ")
    assert cause in str(error)
    assert names(before) + names(after) == ["a", "b"]
    assert rig.statistics("p") | {"calls": 3, "errors": 1, "last_error": str(error)} == rig.statistics("p")


def test_an_endless_generator_is_cut_short(make_rig):
    @router.route(pure=True)
    class p:
        def route(self, address, message):
            return {address: itertools.repeat(Channel("a"))}

    with pytest.raises(RouteError, match="over 1,000,000 destinations"):
        make_rig(p).route("p@a")


def test_a_handler_can_be_called_in_a_unit_test():
    class p:
        def route(self, address, message):
            return {address: [Channel(f"{address.key}.{message.body['n']}.{message.headers['h']}")]}

    assert p().route(Address("p@a"), Message.of({"n": 1}, {"h": "x"})) == {"p@a": [Channel("a.1.x")]}
