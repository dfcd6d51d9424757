"""Stored elements on their way to a native client."""

import struct
from collections.abc import Sequence

import msgspec

from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.views import address_of, headers_of
from redmq_server.model.elements import without_blind_copies

_NOTHING = memoryview(b"")
_lengths = struct.Struct(">BIBI").pack


def join_elements(elements: Sequence[bytes]) -> bytes:
    """One MessagePack array of the elements."""
    return b"".join([b"\xdd", len(elements).to_bytes(4), *without_blind_copies(elements)])


def delivery_frame(to: int, elements: Sequence[bytes], time: int = 0) -> bytes:
    """`resp.frame` of a `wire.Delivery`, made with one copy of the bodies where that takes four."""
    elements = without_blind_copies(elements)
    size = 5 + sum(map(len, elements))
    # Less the two bytes that say that its elements are empty, and the one for its time.
    head = wire.encode(wire.Delivery(to, _NOTHING))[:-3] + _lengths(0xC6, size, 0xDD, len(elements))
    tail = wire.encode(time)
    return b"".join([b"$%d\r\n" % (len(head) + size - 5 + len(tail)), head, *elements, tail, b"\r\n"])


def describe(element: Element) -> list[object]:
    """A message for a plain client. An array reads the same in RESP 2 and 3, which a map does not."""
    content = element.content
    return [
        address_of(content),
        content.body,
        element.id.hex(),
        element.failures + 1,
        msgspec.json.encode(_for_json(headers_of(content))),
        content.kind,
        content.sender,
        content.reply_to,
        content.correlation_id,
        *([] if content.group is None else [content.group]),
    ]


def _for_json(value: object) -> object:
    """Headers may hold a few things that JSON cannot, such as a map whose keys are not text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_json(each) for each in value]
    return bytes(value.data) if isinstance(value, msgspec.msgpack.Ext) else value
