"""Turns a client's bytes into commands: a method, with its content if it is a publish.

No byte is looked at twice, however the input is cut. A frame or a body that is too large is known by its header,
and is never buffered.
"""

import struct
from collections.abc import Generator, Iterator
from io import BytesIO

from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.protocols.amqp.codec.frames import (
    BASIC_CLASS,
    BODY,
    END,
    FRAME_OVERHEAD,
    FRAME_START,
    HEADER,
    HEADER_START,
    HEARTBEAT,
    METHOD,
    PROTOCOL_HEADER,
)
from redmq_server.protocols.amqp.codec.methods import METHODS, method_ids
from redmq_server.protocols.amqp.codec.traffic import match_acks

PUBLISH = METHODS["basic.publish"]
# How many bodies of the largest size may be part-way in at once, over all of a connection's channels.
UNFINISHED_BODIES = 8

# The channel, the method's payload, the properties and the body. Only a publish has properties, and its body is None
# if it is past the limit. The protocol header comes first, as the payload of a command on `PREAMBLE`. A run of plain
# acks is one command: the first of them, with the frames of all as its body.
Command = tuple[int, bytes, bytes | None, bytes | None]
PREAMBLE = -1

# A header frame up to its properties; and one frame's end with the start of the next.
_HEADER_FRAME = struct.Struct(">BHIH2xQ")
_JOINT = struct.Struct(">BBHI")


class _Content:
    """A publish whose frames are still coming."""

    __slots__ = ("body", "held", "method", "missing", "properties")

    def __init__(self, method: bytes) -> None:
        self.method = method
        self.properties: bytes | None = None
        self.missing = 0
        self.held = 0
        # None for a body that is being skipped.
        self.body: BytesIO | None = None


class Parser:
    """`commands` yields None whenever it needs `feed`. After an `AmqpError` or `stop`, it ignores input."""

    def __init__(self, frame_max: int, max_body_bytes: int) -> None:
        self.frame_max = frame_max
        self.commands = self._parse()
        self._max_body_bytes = max_body_bytes
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._unfinished: dict[int, _Content] = {}
        self._held = 0
        self._finished = False

    def feed(self, data: bytes) -> None:
        if not self._finished:
            self._chunks.append(data)
            self._buffered += len(data)

    def stop(self) -> None:
        self.commands.close()

    def _extend(self, rest: bytes, size: int) -> Generator[None, None, bytes]:
        """`rest` and all that has been fed since, once that is at least `size` bytes."""
        while len(rest) + self._buffered < size:
            yield None
        data = b"".join([rest, *self._chunks] if rest else self._chunks)
        self._chunks.clear()
        self._buffered = 0
        return data

    def _parse(self) -> Generator[Command | None, None, None]:
        try:
            yield from self._parse_frames()
        finally:
            self._finished = True
            self._chunks.clear()
            self._unfinished.clear()

    def _parse_frames(self) -> Iterator[Command | None]:
        data = yield from self._extend(b"", len(PROTOCOL_HEADER))
        at = len(PROTOCOL_HEADER)
        yield PREAMBLE, data[:at], None, None
        read_start, read_header, read_joint = FRAME_START.unpack_from, _HEADER_FRAME.unpack_from, _JOINT.unpack_from
        unfinished, frame_end, publish = self._unfinished, END[0], PUBLISH.prefix
        while True:
            if len(data) < at + 7:
                data, at = data[at:], 0
                data = yield from self._extend(data, 7)
            kind, channel, size = read_start(data, at)
            # Some clients fill a whole `frame_max` with payload, and RabbitMQ lets them.
            if size > self.frame_max:
                text = f"a frame of {size + FRAME_OVERHEAD} bytes is past the limit of {self.frame_max}"
                raise AmqpError(Reply.FRAME_ERROR, text)
            end = at + 7 + size
            if len(data) <= end:
                data, at, end = data[at:], 0, 7 + size
                data = yield from self._extend(data, end + 1)
            if data[end] != frame_end:
                raise AmqpError(Reply.FRAME_ERROR, "a frame does not end where its size says")
            start, at = at + 7, end + 1
            if kind == METHOD and channel not in unfinished:
                payload = data[start:end]
                if not payload.startswith(publish):
                    if acks := match_acks(data, start - 7):
                        at = acks.end()
                    yield channel, payload, None, acks[0] if acks else None
                    continue
                # Nearly always a header and one body frame follow at once, and need no state kept for them.
                if len(data) >= at + _HEADER_FRAME.size:
                    kind, header_channel, header_size, class_id, body_size = read_header(data, at)
                    body_at = at + 8 + header_size
                    end = body_at + 7 + body_size
                    if (
                        end < len(data)
                        and (kind, header_channel, class_id) == (HEADER, channel, BASIC_CLASS)
                        and read_joint(data, body_at - 1) == (frame_end, BODY, channel, body_size)
                        and data[end] == frame_end
                        and 12 <= header_size <= self.frame_max
                        and 0 < body_size <= self.frame_max
                        and body_size <= self._max_body_bytes
                    ):
                        yield channel, payload, data[at + 19 : body_at - 1], data[body_at + 7 : end]
                        at = end + 1
                        continue
                unfinished[channel] = _Content(payload)
                self._hold(unfinished[channel], size)
            elif command := self._add_content(kind, channel, memoryview(data)[start:end]):
                yield command
                # An idle connection would otherwise keep its last body.
                del command

    def _add_content(self, kind: int, channel: int, payload: memoryview) -> Command | None:
        if kind == HEARTBEAT and not payload:
            if channel:
                raise AmqpError(Reply.UNEXPECTED_FRAME, f"a heartbeat cannot be on channel {channel}")
            return None
        if kind not in (METHOD, HEADER, BODY):
            raise AmqpError(Reply.FRAME_ERROR, f"a frame of type {kind} cannot be on channel {channel}")
        content = self._unfinished.get(channel)
        if content is None:
            raise AmqpError(Reply.UNEXPECTED_FRAME, "expected a method frame, not content")
        if kind != (HEADER if content.properties is None else BODY):
            expected = "header" if content.properties is None else "body"
            blamed = method_ids(bytes(payload[:4])) if kind == METHOD else PUBLISH.ids
            raise AmqpError(Reply.UNEXPECTED_FRAME, f"expected a content {expected} for basic.publish", blamed)
        if kind == HEADER:
            if len(payload) < HEADER_START.size:
                raise AmqpError(Reply.FRAME_ERROR, "a content header is cut short")
            class_id, _, content.missing = HEADER_START.unpack_from(payload)
            if class_id != BASIC_CLASS:
                raise AmqpError(Reply.UNEXPECTED_FRAME, f"a content header is for class {class_id}", PUBLISH.ids)
            content.properties = bytes(payload[HEADER_START.size :])
            self._hold(content, len(payload))
            if content.missing > self._max_body_bytes:
                return channel, content.method, content.properties, None
            content.body = BytesIO()
        else:
            content.missing -= len(payload)
            if content.missing < 0:
                raise AmqpError(Reply.FRAME_ERROR, "a body is longer than its content header says", PUBLISH.ids)
            if content.body:
                self._hold(content, content.body.write(payload))
        if content.missing:
            return None
        self._held -= self._unfinished.pop(channel).held
        return (channel, content.method, content.properties, content.body.getvalue()) if content.body else None

    def _hold(self, content: _Content, size: int) -> None:
        content.held += size
        self._held += size
        if self._held > (limit := UNFINISHED_BODIES * (self._max_body_bytes + self.frame_max)):
            raise AmqpError(Reply.RESOURCE_ERROR, f"unfinished messages hold more than {limit} bytes", PUBLISH.ids)
