"""A message as it was published, which is not quite as a quorum queue or a stream delivers it."""

import hashlib
from dataclasses import dataclass

import msgspec

from redmq_server.cli.migrate.connection import Delivery
from redmq_server.model.amqp.fields import join_table, split_table
from redmq_server.model.amqp.properties import join_properties, split_properties

OFFSET = b"x-stream-offset"
ADDED_HEADERS = {"quorum": (b"x-delivery-count", b"x-acquired-count"), "stream": (OFFSET,)}


@dataclass(slots=True)
class Message:
    tag: int
    redelivered: bool
    # Its exchange, key, properties and body, as INTAKE takes them.
    words: tuple[bytes, bytes, bytes, bytes]
    # The same each time that it is delivered. Nothing else tells one message from another.
    fingerprint: bytes
    offset: int | None
    number: int = 0

    @property
    def size(self) -> int:
        return sum(map(len, self.words))


def restore(delivery: Delivery, queue_type: str) -> Message:
    properties = steady = delivery.properties
    offset = None
    if added := ADDED_HEADERS.get(queue_type):
        parts = split_properties(properties)
        fields = list(split_table(parts.get("headers", b"")))
        own = [field for field in fields if field[0] not in added]
        if len(own) < len(fields):
            properties = join_properties(parts | {"headers": join_table(own) or None})
        # RabbitMQ sorts the headers when it adds one.
        steady = join_properties(parts | {"headers": join_table(sorted(own))})
        if queue_type == "stream":
            offset = int.from_bytes(dict(fields)[OFFSET][1:])
    exchange, key = delivery.exchange, delivery.key
    digest = hashlib.blake2b(msgspec.msgpack.encode((exchange, key, steady, offset)), digest_size=12)
    digest.update(delivery.body)
    words = exchange, key, properties, delivery.body
    return Message(delivery.tag, delivery.redelivered, words, digest.digest(), offset)
