"""Frames, as they are written."""

import struct
from typing import Any

from redmq_server.protocols.amqp.codec.methods import encode_method

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
BASIC_CLASS = 60
END = b"\xce"
# A frame's type, channel and payload size.
FRAME_START = struct.Struct(">BHI")
FRAME_OVERHEAD = FRAME_START.size + len(END)
MIN_FRAME_BYTES = 4096
# A content header's class, weight and body size, which its properties follow.
HEADER_START = struct.Struct(">HHQ")


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_START.pack(kind, channel, len(payload)) + payload + END


HEARTBEAT_FRAME = frame(HEARTBEAT, 0, b"")


def method_frame(channel: int, name: str, /, **values: Any) -> bytes:
    return frame(METHOD, channel, encode_method(name, **values))


def header_frame(channel: int, properties: bytes, size: int) -> bytes:
    return frame(HEADER, channel, HEADER_START.pack(BASIC_CLASS, 0, size) + properties)


def body_frames(channel: int, body: bytes, frame_max: int) -> list[bytes | memoryview]:
    """The pieces of a body's frames, to be joined. The body is not copied."""
    pieces: list[bytes | memoryview] = []
    view = memoryview(body)
    room = frame_max - FRAME_OVERHEAD
    for start in range(0, len(body), room):
        part = view[start : start + room]
        pieces += (FRAME_START.pack(BODY, channel, len(part)), part, END)
    return pieces
