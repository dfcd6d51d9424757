"""A global prefetch is never passed and never leaves a message waiting, whatever mix of consumers shares it."""

import random

import pytest

from tests.protocols.amqp.lab import Lab


@pytest.mark.parametrize("seed", range(6))
def test_every_message_arrives_within_the_prefetch(server, seed):
    chance = random.Random(seed)
    prefetch, queues = chance.choice([1, 2, 5]), [f"~{number}" for number in range(4)]
    with Lab(server.amqp_port) as lab:
        writer, reader = lab.channel(), lab.channel()
        reader.call("basic.qos", prefetch_count=prefetch, shared=True)
        for queue in queues:
            writer.queue(queue, {"x-single-active-consumer": chance.random() < 0.25})
            for number in range(chance.randint(1, 3)):
                no_ack = chance.random() < 0.3
                reader.consume(queue, f"{'free' if no_ack else 'acks'}{queue}{number}", no_ack=no_ack)
        for _ in range(8):
            counts = {queue: chance.randint(1, 12) for queue in chance.sample(queues, chance.randint(1, 3))}
            for queue, count in counts.items():
                writer.publish(queue, *range(count))
            held = []
            for _ in range(sum(counts.values())):
                fields = reader.take()[0].fields
                held += [fields["delivery_tag"]] * fields["consumer_tag"].startswith("acks")
                if len(held) == prefetch:
                    reader.sync()
                    assert not any(event.fields["consumer_tag"].startswith("acks") for event in reader.unasked)
                    reader.ack(held.pop(chance.randrange(len(held))))
            for tag in held:
                reader.ack(tag)
