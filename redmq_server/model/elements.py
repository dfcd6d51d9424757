"""Writing and reading elements. The leading fields have fixed widths, which lua/element.lua relies on."""

import struct
from collections.abc import Sequence

import msgspec

from redmq_client.protocol.envelope import Content, Element

# An array of nine: version 1, then the id, whose last eight bytes are the sender's number.
_OPENING = b"\x99\x01\xc4\x10"
# The time stored; no expiry, failures or delivery yet; the priority; and the type of the body's size.
_stamp = struct.Struct(">BQBQBIBBBB").pack
_head = struct.Struct(">12sQ27sI").pack
_encode = msgspec.msgpack.Encoder().encode
# Sorting puts `bcc` first, where it can be seen with no decoding.
_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_BCC_KEY, _FIRST_KEY_AT = b"\xa3bcc", 52

decode_element = msgspec.msgpack.Decoder(Element).decode


def encode_elements(origin: bytes, first: int, stored: int, priority: int, contents: Sequence[Content]) -> list[bytes]:
    """Elements for the messages that `origin` numbered from `first` on."""
    opening = _OPENING + origin
    stamp = _stamp(0xCF, stored, 0xCF, 0, 0xCE, 0, 0xC2, 0xCC, priority, 0xCE)
    return [
        _head(opening, number, stamp, len(content.body)) + (_encode_sorted if content.bcc else _encode)(content)
        for number, content in enumerate(contents, first)
    ]


def encode_element(identity: bytes, stored: int, priority: int, content: Content) -> bytes:
    return encode_elements(identity[:8], int.from_bytes(identity[8:]), stored, priority, [content])[0]


def without_blind_copies(elements: Sequence[bytes]) -> list[bytes]:
    """The elements as a reader may see them."""
    return [_hide_bcc(each) if each.startswith(_BCC_KEY, _FIRST_KEY_AT) else each for each in elements]


def _hide_bcc(stored: bytes) -> bytes:
    element = decode_element(stored)
    element.content.bcc = ()
    return _encode(element)
