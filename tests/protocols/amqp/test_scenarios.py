"""The differential suite: each broker's frames against those written down, and against each other."""

import json
from pathlib import Path

import pytest

from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.scenarios import GROUPS, run, sequences
from tests.protocols.amqp.transcript import read_expected

ROUTING = json.loads((Path(__file__).parents[2] / "routing" / "routing.json").read_text())


@pytest.mark.parametrize(("group", "scenario"), [(group, name) for group in GROUPS for name in GROUPS[group]])
def test_the_frames_are_those_written_down(broker, group, scenario):
    assert run(GROUPS[group][scenario], broker.amqp_port) == read_expected(group)[scenario]


@pytest.mark.compat
@pytest.mark.parametrize("seed", range(100, 150))
def test_both_brokers_answer_a_random_sequence_alike(server, rabbitmq, seed):
    scenario = sequences.from_seed(seed, steps=500)
    assert run(scenario, server.amqp_port) == run(scenario, rabbitmq.amqp_port)


def test_messages_reach_the_queues_that_rabbitmq_routed_them_to(broker):
    with Lab(broker.amqp_port) as lab:
        channel = lab.channel()
        for number, group in enumerate(ROUTING):
            exchange, queues = f"~{number}", {queue for queue, _, _ in group["bindings"]}
            channel.exchange(exchange, group["type"], auto_delete=True)
            for queue in queues:
                channel.queue(f"{exchange}.{queue}")
            for queue, key, arguments in group["bindings"]:
                channel.bind(f"{exchange}.{queue}", exchange, key, arguments)
            for place, message in enumerate(group["messages"]):
                channel.publish(message["key"], place, exchange=exchange, headers=message["headers"])
            for queue in queues:
                channel.drain(f"{exchange}.{queue}")
                places = [str(place) for place, message in enumerate(group["messages"]) if queue in message["reaches"]]
                assert lab.lines[-1] == f"{exchange}.{queue} holds {places}"
