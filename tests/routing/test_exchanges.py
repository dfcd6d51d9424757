import pytest

from redmq_client.protocol.errors import Conflict, Invalid, RouteError, UnknownExchange, UnknownHandler
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.model.sending import AmqpExtras, Target
from tests.routing.rig import make_send, names


def test_channel_and_broadcast_name_their_destinations(rig):
    assert rig.route("orders").targets == (Target("orders", named=True, create=True),)
    assert rig.route("channel@channel@a").targets == (Target("channel@a", named=True, create=True),)
    assert rig.route("broadcast@news").targets == (Target("news", live=True, named=True),)
    assert rig.reaches("channel@") == rig.reaches("broadcast@") == []


@pytest.mark.parametrize("address", [("", "q"), ("channel", "redmq.private.1"), ("channel", "amq.gen-1")])
def test_a_channel_that_may_not_be_created_is_reached_only_while_it_exists(rig, address):
    assert rig.reaches(address) == []
    rig.channels.add(address[1])
    rig.router.channels_changed()
    assert rig.route(address).targets == (Target(address[1], named=True),)
    rig.channels.clear()
    rig.router.channels_changed()
    assert rig.reaches(address) == []


@pytest.mark.parametrize("exchange", ["channel", "broadcast", ""])
def test_exchanges_that_name_destinations_refuse_bindings(rig, exchange):
    with pytest.raises(Invalid, match="takes no bindings"):
        rig.bind((exchange, "key"), "q")


def test_each_destination_is_reached_once(rig):
    for pattern in ("a.*", "#", "a.b"):
        rig.bind(f"topic@{pattern}", "q")
    rig.bind("topic@#", "q", kind="broadcast")
    assert sorted(rig.route("topic@a.b").targets) == [Target("q"), Target("q", live=True)]
    rig.bind("topic@#", "fanout", kind="exchange")
    rig.bind("fanout@", "q")
    assert sorted(rig.route("topic@a.b").targets) == [Target("q"), Target("q", live=True)]


def test_a_bound_exchange_routes_on_with_the_key_and_receivers_see_the_first_address(rig):
    rig.bind("fanout@", "direct", kind="exchange")
    rig.bind("direct@a", "q")
    route = rig.route("fanout@a")
    assert (route.targets, route.exchanges) == ((Target("q"),), ())
    assert rig.reaches("fanout@b") == []


def test_loops_of_bindings_and_of_alternates_are_cut(rig):
    rig.declare("a", "fanout")
    rig.declare("b", "fanout")
    for source, destination in ("ab", "ba", "aa"):
        rig.bind(f"{source}@", destination, kind="exchange")
    rig.bind("b@", "q")
    assert rig.reaches("a@k") == ["q"]
    rig.declare("c", "direct", alternate="d")
    rig.declare("d", "direct", alternate="c")
    assert rig.reaches("c@k") == []


def test_a_chain_may_be_as_long_as_the_limit_and_no_longer(make_rig):
    rig = make_rig(max_hops=4)
    for number in range(5):
        rig.declare(f"x{number}", "fanout")
    for number in range(4):
        rig.bind(f"x{number}@", f"x{number + 1}", kind="exchange")
    rig.bind("x4@", "q")
    assert rig.reaches("x1@") == ["q"]
    with pytest.raises(RouteError, match="4 exchanges in a row"):
        rig.route("x0@")


def test_a_wide_topology_is_not_mistaken_for_a_runaway(rig):
    for number in range(1500):
        rig.declare(f"x{number}", "fanout")
        rig.bind("fanout@", f"x{number}", kind="exchange")
        rig.bind(f"x{number}@", f"q{number}")
    assert len(rig.reaches("fanout@")) == 1500


def test_an_alternate_gets_only_what_no_binding_of_its_exchange_matched(rig):
    rig.declare("x", "direct", alternate="fanout")
    rig.bind("fanout@", "rest")
    rig.bind("x@a", "q")
    rig.bind("x@dead-end", "topic", kind="exchange")
    assert rig.reaches("x@a") == ["q"]
    assert rig.route("x@b").targets == (Target("rest"),)
    assert rig.reaches("x@dead-end") == []


def test_an_alternate_applies_midway_and_may_be_missing(rig):
    rig.declare("x", "direct", alternate="later")
    rig.bind("fanout@", "x", kind="exchange")
    rig.bind("fanout@", "q")
    assert rig.reaches("fanout@k") == ["q"]
    rig.declare("later", "channel")
    assert rig.reaches("fanout@k") == ["k", "q"]


def test_further_keys_route_too_and_travel_together(rig):
    rig.declare("x", "direct", alternate="fanout")
    rig.bind("fanout@", "rest")
    rig.bind("x@cc", "copy")
    rig.bind("x@cc", "direct", kind="exchange")
    rig.bind("direct@bcc", "blind")
    assert rig.reaches("x@k") == ["rest"]
    route = rig.route("x@k", extras=AmqpExtras(cc=("cc",), bcc=("bcc",)))
    assert route.targets == (Target("copy"), Target("blind"))
    assert rig.reaches("x@k") == ["rest"]


def test_further_keys_cannot_cost_without_bound(rig):
    for number in range(500):
        rig.bind("topic@#", f"q{number}")
        rig.bind("fanout@", f"q{number}")
    extras = AmqpExtras(cc=tuple(map(str, range(20_000))))
    assert len(rig.reaches("fanout@k", extras=extras)) == 500
    with pytest.raises(RouteError, match="20,001 routing keys"):
        rig.route("topic@k", extras=extras)


def test_an_unknown_exchange_suggests_near_names_and_fails_alone(rig):
    sends = [make_send("a"), make_send("Topik@a"), make_send("b")]
    first, error, last = rig.run(rig.route_batch(sends))
    assert isinstance(error, UnknownExchange)
    assert "did you mean 'topic'" in str(error)
    assert names(first) + names(last) == ["a", "b"]


def test_a_handlers_name_is_kept_for_its_own_exchange_while_that_is_in_use(rig):
    rig.declare("topic", "topic")
    rig.bind("topic@#", "q")
    with pytest.raises(Conflict, match="in use"):
        rig.declare("topic", "direct")
    with pytest.raises(UnknownHandler, match="did you mean 'fanout'"):
        rig.declare("x", "fanaut")


def test_an_exchange_whose_handler_is_missing_refuses_sends_by_name_and_keeps_its_bindings(rig):
    rig.router.put_exchange(ExchangeRecord("/", "x", "geo"))
    rig.router.add_binding(BindingRecord("/", "x", "a", "channel", "q"))
    rig.bind("fanout@", "x", kind="exchange")
    rig.router.add_binding(BindingRecord("/", "amq.fanout", "", "exchange", "geo"))
    rig.router.add_binding(BindingRecord("/", "geo", "a", "channel", "q"))
    for address in ("x@a", "fanout@a", "amq.fanout@a", "geo@a"):
        with pytest.raises(UnknownHandler, match="'geo'"):
            rig.route(address)
    rig.router.put_exchange(ExchangeRecord("/", "x", "direct"))
    assert rig.reaches("x@a") == ["q"]


def test_a_binding_may_arrive_before_its_exchange(rig):
    rig.router.add_binding(BindingRecord("/", "x", "a.*", "channel", "q"))
    assert rig.router.exchange("x") is None
    rig.declare("x", "topic")
    assert rig.reaches("x@a.b") == ["q"]


def test_a_deleted_exchange_leaves_no_bindings_for_its_successor(rig):
    rig.declare("x", "topic")
    rig.bind("x@#", "q")
    rig.tap("x@#", "tap")
    assert rig.reaches("x@a") == ["q"]
    rig.router.remove_exchange("x")
    with pytest.raises(UnknownExchange):
        rig.route("x@a")
    rig.declare("x", "topic")
    assert rig.reaches("x@a") == rig.seen_by("x@a") == []


def test_virtual_hosts_share_no_bindings(rig):
    rig.bind("topic@#", "q")
    [route] = rig.routers.router("other").route([make_send("topic@a")], "ann", bytes(8), 1)
    assert route.targets == ()
