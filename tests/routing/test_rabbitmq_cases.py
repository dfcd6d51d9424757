"""routing.json holds messages with the queues that RabbitMQ 3.10.8 delivered each to."""

import json
from pathlib import Path

GROUPS = json.loads(Path(__file__).with_name("routing.json").read_bytes())


def test_the_router_agrees_with_rabbitmq_afresh_and_from_memory(rig):
    checked = 0
    for number, group in enumerate(GROUPS):
        exchange = f"x{number}"
        rig.declare(exchange, group["type"])
        for queue, key, arguments in group["bindings"]:
            rig.bind((exchange, key), queue, arguments)
        for message in group["messages"] * 2:
            assert rig.reaches((exchange, message["key"]), headers=message["headers"]) == sorted(message["reaches"])
            checked += 1
    assert checked == 2 * 469


def test_taps_see_what_the_bindings_would_get(rig):
    for number, group in enumerate(GROUPS):
        exchange = f"x{number}"
        rig.declare(exchange, group["type"])
        for queue, key, arguments in group["bindings"]:
            rig.tap((exchange, key), queue, arguments)
        for message in group["messages"]:
            assert rig.seen_by((exchange, message["key"]), message["headers"]) == sorted(message["reaches"])


def test_explain_agrees_and_calls_no_match_a_miss(rig):
    for number, group in enumerate(GROUPS):
        exchange = f"x{number}"
        rig.declare(exchange, group["type"])
        for queue, key, arguments in group["bindings"]:
            rig.bind((exchange, key), queue, arguments)
        for message in group["messages"]:
            told = rig.explain((exchange, message["key"]), headers=message["headers"])
            [hop] = told.hops
            assert sorted(place.name for place in told.destinations) == sorted(message["reaches"])
            assert all(miss.binding and miss.binding not in hop.matched for miss in hop.misses)
            assert hop.matched or hop.misses
