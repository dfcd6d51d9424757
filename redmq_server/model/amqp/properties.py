"""A message's property flags and list. Splitting and joining them again changes no byte."""

from collections.abc import Mapping
from typing import Any

from redmq_server.model.amqp.fields import long_string, malformed, short_string

# In the order of their flags, from the highest bit.
_PROPERTIES = {
    "content_type": "shortstr",
    "content_encoding": "shortstr",
    "headers": "table",
    "delivery_mode": "octet",
    "priority": "octet",
    "correlation_id": "shortstr",
    "reply_to": "shortstr",
    "expiration": "shortstr",
    "message_id": "shortstr",
    "timestamp": "timestamp",
    "type": "shortstr",
    "user_id": "shortstr",
    "app_id": "shortstr",
    "cluster_id": "shortstr",
}
_FLAGS = [(0x8000 >> place, name, kind) for place, (name, kind) in enumerate(_PROPERTIES.items())]
_WIDTHS = {"octet": 1, "timestamp": 8}


def split_properties(data: bytes) -> dict[str, Any]:
    """The properties that are present. Strings stay bytes, and `headers` is the table's undecoded content."""
    flags = int.from_bytes(data[:2])
    found: dict[str, Any] = {}
    at = 2
    for flag, name, kind in _FLAGS:
        if not flags & flag:
            continue
        if at >= len(data):
            raise malformed(f"properties: {name} is missing")
        if kind == "shortstr":
            start, at = at + 1, at + 1 + data[at]
            found[name] = data[start:at]
        elif kind == "table":
            start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
            found[name] = data[start:at]
        else:
            start, at = at, at + _WIDTHS[kind]
            found[name] = int.from_bytes(data[start:at])
    # The lowest bit would announce a further word of flags, which no class has.
    if at != len(data) or flags & 1:
        raise malformed("properties: they do not match their flags")
    return found


def cut_at_headers(data: bytes) -> tuple[bytes, bytes, bytes]:
    """What comes before the headers, their content, and what follows, in properties that are known to be sound.

    The flags say that there are headers, so a table can go in between. It is far quicker than splitting and joining.
    """
    flags, at = data[0], 2
    if flags & 0x80:
        at += 1 + data[at]
    if flags & 0x40:
        at += 1 + data[at]
    end = at + 4 + int.from_bytes(data[at : at + 4]) if flags & 0x20 else at
    return bytes((flags | 0x20,)) + data[1:at], data[at + 4 : end], data[end:]


def join_properties(properties: Mapping[str, Any]) -> bytes:
    """The reverse of `split_properties`. Strings may also be text, and None leaves a property out."""
    flags = 0
    parts = []
    for flag, name, kind in _FLAGS:
        if (value := properties.get(name)) is None:
            continue
        flags |= flag
        if kind == "shortstr":
            parts.append(short_string(value))
        else:
            parts.append(long_string(value) if kind == "table" else value.to_bytes(_WIDTHS[kind]))
    return flags.to_bytes(2) + b"".join(parts)
