"""Writing and reading elements. The leading fields have fixed widths, which lua/element.lua relies on."""

import struct
from collections.abc import Sequence
from operator import itemgetter

import msgspec

from redmq_client.protocol.envelope import Content, Element

LARGE_BYTES = 2**13
# An array of nine: version 1, then the id, whose last eight bytes are the sender's number.
_OPENING = b"\x99\x01\xc4\x10"
# The time stored; no expiry, failures or delivery yet; the priority; and the type of the body's size.
_stamp = struct.Struct(">BQBQBIBBBB").pack
_head = struct.Struct(">12sQ27sI").pack
_marker_and_size = itemgetter(slice(43, 51))
_encode = msgspec.msgpack.Encoder().encode
# Sorting puts `bcc` first, where it can be seen with no decoding.
_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_BCC_KEY, _FIRST_KEY_AT = b"\xa3bcc", 52
# A group goes ahead even of that, and scripts read it there. Its length takes one byte, until a script widens it.
_GROUP_KEY, _GROUP_LENGTH_AT = b"\xa5group", 59
_IN_GROUP = _GROUP_KEY + b"\xd9"
_MAP_16 = 0xDE
_BYTES = [bytes([value]) for value in range(256)]

decode_element = msgspec.msgpack.Decoder(Element).decode


def encode_elements(origin: bytes, first: int, stored: int, priority: int, contents: Sequence[Content]) -> list[bytes]:
    """Elements for the messages that `origin` numbered from `first` on."""
    opening = _OPENING + origin
    stamp = _stamp(0xCF, stored, 0xCF, 0, 0xCE, 0, 0xC2, 0xCC, priority, 0xCE)
    return [
        _head(opening, number, stamp, size) + _encode(content)
        if (size := len(content.body)) < LARGE_BYTES and not (content.bcc or content.group)
        else (_encode_grouped if content.group else _encode_large)(_head(opening, number, stamp, size), content)
        for number, content in enumerate(contents, first)
    ]


def _encode_grouped(head: bytes, content: Content) -> bytes:
    group, content = (content.group or "").encode(), msgspec.structs.replace(content, group=None)
    rest = _encode_large(b"", content) if content.bcc or len(content.body) >= LARGE_BYTES else _encode(content)
    # The encoder may spend three bytes on the size of the map. No message has so many keys that it needs two.
    size, start = (0x80 + rest[2], 3) if rest[0] == _MAP_16 else (rest[0], 1)
    return b"".join([head, _BYTES[size + 1], _IN_GROUP, _BYTES[len(group)], group, rest[start:]])


def groups_of(elements: list[bytes], first: int) -> dict[int, str]:
    """The groups of those that have one, by their places, counting from `first`."""
    at = _GROUP_LENGTH_AT + 1
    return {
        place: each[at : at + each[_GROUP_LENGTH_AT]].decode(errors="replace")
        for place, each in enumerate(elements, first)
        if each.startswith(_IN_GROUP, _FIRST_KEY_AT)
    }


def _encode_large(head: bytes, content: Content) -> bytes:
    """The body is copied once, and not into the encoder, out of it, and again behind the head."""
    encoded = (_encode_sorted if content.bcc else _encode)(msgspec.structs.replace(content, body=b""))
    # Only text comes before the body, and these bytes are not UTF-8.
    before, _, after = encoded.partition(b"\xa4body\xc4\x00")
    return b"".join([head, before, b"\xa4body\xc6", len(content.body).to_bytes(4), content.body, after])


def encode_element(identity: bytes, stored: int, priority: int, content: Content) -> bytes:
    return encode_elements(identity[:8], int.from_bytes(identity[8:]), stored, priority, [content])[0]


def as_elements(items: list[bytes]) -> tuple[list[bytes], int]:
    """Items of a channel's list as elements, and the bytes of their bodies.

    As in lua/element.lua, whatever else someone has pushed there becomes the body of a message.
    """
    if not items:
        return items, 0
    # Column by column, so that no step takes a Python call for each item.
    rows, count = b"".join(map(_marker_and_size, items)), len(items)
    whole = len(rows) == 8 * count and not rows[::8].strip(b"\xc2\xc3")
    if whole and rows[1::8].count(0xCC) == rows[3::8].count(0xCE) == count:
        return items, sum(struct.unpack(f">{2 * count}I", rows)[1::2])
    return as_elements([item if _is_marker(item[43:47]) and len(item) > 50 else _wrap(item) for item in items])


def _is_marker(marker: bytes) -> bool:
    """No text has these three type bytes so close together."""
    return marker[:2] in (b"\xc2\xcc", b"\xc3\xcc") and marker[3:] == b"\xce"


def _wrap(body: bytes) -> bytes:
    return encode_element(bytes(16), 0, 0, Content("", "", body))


def without_blind_copies(elements: Sequence[bytes]) -> list[bytes]:
    """The elements as a reader may see them."""
    first_keys = (_BCC_KEY, _GROUP_KEY)
    return [
        _hide_bcc(each)
        if each.startswith(first_keys, _FIRST_KEY_AT) and each.find(_BCC_KEY, _FIRST_KEY_AT, _GROUP_LENGTH_AT + 261) > 0
        else each
        for each in elements
    ]


def _hide_bcc(stored: bytes) -> bytes:
    element = decode_element(stored)
    element.content.bcc = ()
    return _encode(element)
