"""Field tables, with RabbitMQ's type letters.

Decoding forgets how wide a number was, so whatever must stay as it was sent is handled through `split_table`.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from redmq_server.model.amqp.replies import AmqpError, Reply

LONG = struct.Struct(">I")
_LAST_TIMESTAMP = int(datetime(9999, 12, 31, tzinfo=UTC).timestamp())
# Each type letter of a fixed width, then its layout for `struct`.
_LAYOUTS = "t? bb BB sh uH Ii iI lq Lq ff dd DBi TQ V"
_FIXED = {ord(entry[0]): struct.Struct(">" + entry[1:]) for entry in _LAYOUTS.split()}


class Encoded(bytes):
    """A value as it is on the wire, type letter first. Encoding passes it through."""


def malformed(what: str) -> AmqpError:
    return AmqpError(Reply.FRAME_ERROR, f"malformed {what}")


def short_string(text: str | bytes) -> bytes:
    """Text past the 255 bytes that AMQP has room for is cut at a whole character."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if len(data) > 255:
        data = data[:255].decode(errors="ignore").encode()
    return bytes((len(data),)) + data


def long_string(data: bytes) -> bytes:
    return LONG.pack(len(data)) + data


def _end_of_value(data: bytes, at: int) -> int:
    if at < len(data):
        if layout := _FIXED.get(data[at]):
            end = at + 1 + layout.size
        elif data[at] in b"SxAF":
            end = at + 5 + int.from_bytes(data[at + 1 : at + 5])
        else:
            raise malformed(f"table: no field has the type {data[at : at + 1]!r}")
        if end <= len(data):
            return end
    raise malformed("table: a field runs past its end")


def split_table(data: bytes) -> Iterator[tuple[bytes, Encoded]]:
    """The names and undecoded values in a table's content."""
    at = 0
    while at < len(data):
        start = at + 1 + data[at]
        end = _end_of_value(data, start)
        yield data[at + 1 : start], Encoded(data[start:end])
        at = end


def split_array(data: bytes) -> Iterator[Encoded]:
    at = 0
    while at < len(data):
        end = _end_of_value(data, at)
        yield Encoded(data[at:end])
        at = end


def decode_table(data: bytes, depth: int) -> dict[str, Any]:
    """A table's content. `depth` is how many levels it may have, its own included."""
    return {name.decode(errors="replace"): decode_value(value, depth - 1) for name, value in split_table(data)}


def decode_value(value: bytes, depth: int) -> Any:
    """The value as one that MessagePack can hold. A string that is not UTF-8 stays bytes."""
    letter = value[:1]
    if layout := _FIXED.get(value[0]):
        numbers = layout.unpack_from(value, 1)
        if letter == b"D":
            return numbers[1] / 10 ** numbers[0]
        if letter == b"T" and numbers[0] <= _LAST_TIMESTAMP:
            return datetime.fromtimestamp(numbers[0], UTC)
        return numbers[0] if numbers else None
    content = value[5:]
    if letter == b"x":
        return content
    if letter == b"S":
        try:
            return content.decode()
        except UnicodeDecodeError:
            return content
    if depth <= 0:
        raise AmqpError(Reply.SYNTAX_ERROR, "a table is nested too deeply")
    if letter == b"F":
        return decode_table(content, depth)
    return [decode_value(item, depth - 1) for item in split_array(content)]


def encode_table(table: Mapping[Any, Any]) -> bytes:
    return join_table(table.items())


def join_table(fields: Iterable[tuple[Any, Any]]) -> bytes:
    return b"".join(
        short_string(name if isinstance(name, bytes) else str(name)) + encode_value(value) for name, value in fields
    )


def encode_value(value: Any) -> bytes:
    """What AMQP has no type for, such as a number past 64 bits, goes as text."""
    match value:
        case Encoded():
            return value
        case None:
            return b"V"
        case bool():
            return b"t\x01" if value else b"t\x00"
        case int() if -(2**63) <= value < 2**63:
            return struct.pack(">cq", b"l", value)
        case float():
            return struct.pack(">cd", b"d", value)
        case bytes():
            return b"x" + long_string(value)
        case datetime() if value.timestamp() >= 0:
            return struct.pack(">cQ", b"T", int(value.timestamp()))
        case dict():
            return b"F" + long_string(encode_table(value))
        case list() | tuple():
            return b"A" + long_string(b"".join(map(encode_value, value)))
        case _:
            return b"S" + long_string(str(value).encode(errors="replace"))
