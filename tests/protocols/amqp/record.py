"""Write down what a real RabbitMQ answers to each scenario: `python -m tests.protocols.amqp.record`."""

import tempfile

from tests.protocols.amqp.scenarios import GROUPS, run
from tests.protocols.amqp.transcript import write_expected
from tests.support.rabbitmq import RabbitMQ

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RabbitMQ(folder) as rabbitmq:
        for group, scenarios in GROUPS.items():
            write_expected(group, {name: run(scenario, rabbitmq.port) for name, scenario in scenarios.items()})
