"""Scenarios that RedMQ and RabbitMQ must answer alike. Each public function of a module here is one.

What RabbitMQ answers is in ../expected. After changing a scenario, run `python -m tests.protocols.amqp.record`.
"""

import inspect

from tests.protocols.amqp.lab import Lab
from tests.protocols.amqp.scenarios import (
    connections,
    consuming,
    dead_letters,
    publishing,
    queue_limits,
    sequences,
    streams,
    topology,
)


def scenarios_in(module):
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    }


GROUPS = {
    module.__name__.rpartition(".")[2]: scenarios_in(module)
    for module in (connections, topology, publishing, consuming, queue_limits, dead_letters, streams)
} | {"sequences": {f"seed_{seed}": sequences.from_seed(seed) for seed in range(4)}}


def run(scenario, port):
    with Lab(port) as lab:
        scenario(lab)
    return lab.lines
