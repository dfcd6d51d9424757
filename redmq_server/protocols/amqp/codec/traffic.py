"""The three methods that come once for each message, laid out by hand for speed. Tests hold them to the table."""

import functools
import operator
import re
import struct

from redmq_server.model.amqp.fields import malformed, short_string
from redmq_server.protocols.amqp.codec.frames import BASIC_CLASS, BODY, END, FRAME_OVERHEAD, HEADER, METHOD, body_frames
from redmq_server.protocols.amqp.codec.methods import METHODS

ACK = METHODS["basic.ack"].prefix
# The tag and the bits of a `basic.ack`, whose lowest is `multiple`.
ACK_FIELDS = struct.Struct(">4xQB")
# Two or more frames that each ack one message, on one channel; and the tag of such a frame.
match_acks = re.compile(rb"(\x01..\0\0\0\x0d%b).{8}\0\xce(?:\1.{8}\0\xce)++" % re.escape(ACK), re.DOTALL).match
_read_tags = struct.Struct(">11xQ2x").iter_unpack
MANDATORY, IMMEDIATE = 1, 2

_LENGTHS = [bytes((length,)) for length in range(256)]
# The end of one frame and the start of the next, which is a content header or a body.
_then_header = struct.Struct(">cBHIH2xQ").pack
_then_body = struct.Struct(">cBHI").pack


@functools.lru_cache(maxsize=2048)
def decode_publish(payload: bytes) -> tuple[str, str, int]:
    """The exchange, routing key and bits of a `basic.publish`."""
    try:
        key_at = payload[6] + 8
        if key_at + payload[key_at - 1] + 1 == len(payload):
            return payload[7 : key_at - 1].decode(), payload[key_at:-1].decode(), payload[-1]
    except (IndexError, UnicodeDecodeError):
        pass
    raise malformed("basic.publish: its names do not fill the frame, or are not UTF-8")


def decode_acks(frames: bytes) -> list[int]:
    """The tags in what `match_acks` matched."""
    return list(map(operator.itemgetter(0), _read_tags(frames)))


class DeliveryEncoder:
    """Writes `basic.deliver` and its content for one consumer."""

    def __init__(self, channel: int, consumer_tag: str, frame_max: int) -> None:
        self._channel = channel
        self._frame_max = frame_max
        self._prefix = METHODS["basic.deliver"].prefix + short_string(consumer_tag)
        self._start = struct.Struct(f">BHI{len(self._prefix)}sQ?B").pack
        self._fixed_size = len(self._prefix) + 11

    def encode(
        self, tag: int, redelivered: bool, exchange: bytes, key: bytes, properties: bytes, body: bytes
    ) -> tuple[bytes | memoryview, ...]:
        """Pieces to be joined."""
        channel, size = self._channel, len(body)
        method_size = self._fixed_size + len(exchange) + len(key)
        start = self._start(METHOD, channel, method_size, self._prefix, tag, redelivered, len(exchange))
        header = _then_header(END, HEADER, channel, 12 + len(properties), BASIC_CLASS, size)
        if 0 < size <= self._frame_max - FRAME_OVERHEAD:
            joint = _then_body(END, BODY, channel, size)
            return start, exchange, _LENGTHS[len(key)], key, header, properties, joint, body, END
        rest = body_frames(channel, body, self._frame_max)
        return start, exchange, _LENGTHS[len(key)], key, header, properties, END, *rest
