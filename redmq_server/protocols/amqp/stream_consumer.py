"""A consumer of a stream: where it starts, and the offset that each delivery carries."""

from datetime import UTC, datetime
from typing import Any

from redmq_client.protocol.errors import Invalid
from redmq_server.broker import Start, StreamReader
from redmq_server.model.amqp.fields import join_table, long_string, split_table
from redmq_server.model.amqp.properties import cut_at_headers
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.arguments import parse_age
from redmq_server.model.elements import decode_element
from redmq_server.protocols.amqp.deliveries import Disposition
from redmq_server.protocols.amqp.outgoing import delivery_properties
from redmq_server.protocols.amqp.output import State
from redmq_server.protocols.amqp.queue_reader import QueueReader

OFFSET = "x-stream-offset"
_NAME = OFFSET.encode()
_OFFSET_BYTES = 8
_NO_OFFSET = join_table([(OFFSET, 0)])


def stream_start(arguments: dict[str, Any], now: float) -> Start:
    """What `x-stream-offset` asks for: an end, an offset, a timestamp, or an age such as `1h`."""
    start: Start = arguments.get(OFFSET, "next")
    if start in ("first", "last", "next") or isinstance(start, datetime):
        return start
    if type(start) is int:
        return max(start, 0)
    try:
        return datetime.fromtimestamp(max(now - parse_age(start), 0), UTC)
    except Invalid:
        expected = "first, last, next, an offset, a timestamp or an age such as '1h'"
        raise Invalid(f"invalid arg '{OFFSET}': expected {expected}, not {start!r:.60}") from None


def check_stream_consumer(stream: str, prefetch: int, shared_prefetch: int, no_ack: bool) -> None:
    """RabbitMQ's refusals, in its order. Only acks hold back a consumer that has all of history before it."""
    if not prefetch:
        raise Invalid(f"consumer prefetch count is not set for stream '{stream}'")
    if no_ack:
        raise AmqpError(Reply.NOT_IMPLEMENTED, f"automatic acknowledgement not supported by stream '{stream}'")
    if shared_prefetch:
        raise AmqpError(Reply.NOT_IMPLEMENTED, f"stream '{stream}' does not support global qos")


class StreamConsumer(QueueReader):
    """Whichever way a message is settled, that only makes room for the next."""

    reader: StreamReader
    under_global_prefetch = False
    # As in RabbitMQ, an offset past the end is waited for. The broker's reader starts at the end.
    first_offset = 0

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._output.state is not State.OPEN:
            return
        offset = self.reader.offset_of(first_tag)
        if (early := min(self.first_offset - offset, len(elements))) > 0:
            self.reader.ack(range(first_tag, first_tag + early))
            self.reader.grant(early)
            first_tag, offset, elements = first_tag + early, offset + early, elements[early:]
            if not elements:
                return
        deliveries, encode = self._deliveries, self._encode
        pieces: list[bytes | memoryview] = []
        last, before, after = None, b"", b""
        for tag, element in enumerate(map(decode_element, elements), deliveries.next_tag):
            content = element.content
            properties = content.properties
            if properties is None or content.deaths:
                properties = delivery_properties(element, False)
            if properties != last:
                last, (before, after) = properties, _around_offset(properties)
            properties = before + offset.to_bytes(_OFFSET_BYTES) + after
            pieces += encode(tag, False, content.exchange.encode(), content.key.encode(), properties, content.body)
            offset += 1
        self._output.write(b"".join(pieces), is_reply=False)
        deliveries.add(self, first_tag, len(elements), no_ack=False)

    def settle(self, tags: list[int], disposition: Disposition) -> None:
        super().settle(tags, "ack")


def _around_offset(sent: bytes) -> tuple[bytes, bytes]:
    """The properties with the offset as their last header, cut where its value goes."""
    before, headers, after = cut_at_headers(sent)
    if _NAME in headers:
        # A message that was read from one stream and published to another.
        headers = join_table(field for field in split_table(headers) if field[0] != _NAME)
    return before + long_string(headers + _NO_OFFSET)[:-_OFFSET_BYTES], after
