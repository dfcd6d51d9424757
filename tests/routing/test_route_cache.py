import asyncio
import random

import pytest

from redmq_server import Channel, router
from redmq_server.model.records import ExchangeRecord
from redmq_server.routing import cache
from tests.routing.rig import make_send, names


@router.route(cache=True)
class sometimes_looks:
    def route(self, address, message):
        return {address: [Channel(message.headers["to"] if address.key == "look" else "blind")]}


def test_a_repeated_key_does_not_reach_the_handler(rig):
    rig.bind("topic@a.*", "q")
    for _ in range(5):
        assert (rig.reaches("topic@a.b"), rig.reaches("topic@b")) == (["q"], [])
    assert rig.statistics("topic")["calls"] == 2


def test_sends_that_go_to_the_same_places_share_a_route(rig):
    rig.bind("topic@a.*", "q")
    assert rig.route("topic@a.b") is rig.route("topic@a.c")


def test_a_result_that_looked_at_the_message_is_not_reused(make_rig):
    rig = make_rig(sometimes_looks)
    for channel in "abab":
        assert rig.reaches("sometimes_looks@look", headers={"to": channel}) == [channel]
        assert rig.reaches("sometimes_looks@other", headers={"to": channel}) == ["blind"]
    assert rig.statistics("sometimes_looks")["calls"] == 5


def test_what_is_cached_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(cache, "MAX_KEYS", 100)
    monkeypatch.setattr(cache, "MAX_WEIGHT", 600)
    for number in range(2000):
        rig.route(f"channel@{number}")
        rig.route(f"topic@{number}")
    states = rig.router.states.values()
    assert 0 < sum(len(state.by_key) for state in states) <= 100
    assert 0 < sum(len(state.by_decision) for state in states) <= 102


def test_a_route_that_a_change_overtook_is_not_cached(make_rig):
    @router.route
    class waits:
        async def route(self, address, message):
            await asyncio.sleep(0)
            if address.key == "change":
                rig.router.remove_exchange("x")
                rig.declare("x", "waits", alternate="channel")
            return {}

    rig = make_rig(waits)
    rig.declare("x", "waits")
    rig.route("x@change")
    assert rig.reaches("x@q") == ["q"]


@pytest.mark.parametrize("seed", range(5))
def test_the_cache_changes_no_route_as_the_topology_changes(make_rig, seed):
    """Explaining routes afresh each time, so it is the router with its cache off."""
    rig, rng = make_rig(), random.Random(seed)
    exchanges = {"t": "topic", "d": "direct", "f": "fanout", "h": "headers", "c": "hash"}
    for name, handler in exchanges.items():
        rig.declare(name, handler)
    records = []
    for _ in range(120):
        name, step = rng.choice([*exchanges]), rng.random()
        if step < 0.4:
            key = rng.choice("12") if name == "c" else rng.choice(["a", "b", "*", "a.#"])
            kind, destination = rng.choice([("channel", "p"), ("channel", "q"), ("exchange", rng.choice([*exchanges]))])
            records.append(rig.bind((name, key), destination, {"n": rng.randrange(2)}, kind))
        elif step < 0.8 and records:
            rig.router.remove_binding(records.pop(rng.randrange(len(records))))
        elif step < 0.9:
            rig.router.put_exchange(ExchangeRecord("/", name, exchanges[name], rng.choice([None, "", *exchanges])))
        else:
            rig.channels ^= {"a"}
            rig.router.channels_changed()
        asked = [(rng.choice([*exchanges]), rng.choice(["a", "b", "a.b"]), rng.randrange(2)) for _ in range(12)]
        routes = rig.run(rig.route_batch([make_send((x, key), headers={"n": n}) for x, key, n in asked]))
        for (exchange, key, n), route in zip(asked, routes, strict=True):
            afresh = rig.explain((exchange, key), headers={"n": n})
            assert names(route) == sorted(place.name for place in afresh.destinations)
