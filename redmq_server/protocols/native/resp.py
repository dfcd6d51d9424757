"""RESP with no I/O: commands in, replies out.

The parser takes only arrays of bulk strings. It learns each length before it waits for the bytes, and never goes
back over a long command.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from redmq_client.protocol import wire
from redmq_client.protocol.errors import RedMQError

_MAX_LINE_BYTES = 24
_SHORT_BYTES = 2048
_LONG_BYTES = 2**18
_COUNTS = {b"*%d\r\n" % count: count for count in range(1, 10)}
_BLANK = re.compile(rb"[\r\n]+").match
_HTTP_METHODS = (
    b"GET ",
    b"POST ",
    b"PUT ",
    b"HEAD ",
    b"DELETE ",
    b"OPTIONS ",
    b"PATCH ",
    b"CONNECT ",
    b"TRACE ",
    b"PRI ",
)


class ProtocolError(RedMQError):
    """The peer does not speak RESP, so nothing more that it sends can be understood."""

    code = "PROTOCOL"


class HttpRequest(ProtocolError):
    """A web page may be trying to smuggle commands in the body of a request."""


class Status(str):
    """A reply such as OK, which is not data."""


class Push(list[Any]):
    """What a subscriber is sent unasked."""


OK = Status("OK")
# For a command that has written its own reply, or has none.
SILENT: Any = object()


class Parser:
    """`admit(arguments so far, next length, size so far)` is asked about each argument that takes a command past
    `free_bytes`. If it raises, the parser stays where it was: the caller may try again later, or `skip`.
    """

    def __init__(self, admit: Callable[[list[bytes], int, int], None]) -> None:
        self.free_bytes = 0
        self.consumed = 0
        self._admit = admit
        self._buffer = bytearray()
        self._arguments: list[bytes] = []
        self._size = 0
        self._missing = 0
        # The length of the argument whose header has been read, or -1.
        self._length = -1
        self._skipping = False
        # The start of a long argument, in the pieces in which it came, so that it is copied only once.
        self._pieces: list[bytes | bytearray] = []
        self._gathered = 0

    @property
    def buffered(self) -> int:
        return len(self._buffer) + self._gathered

    @property
    def midway(self) -> bool:
        return self._missing > 0

    @property
    def arguments(self) -> list[bytes]:
        """Of the command that is being read."""
        return self._arguments

    def feed(self, data: bytes) -> None:
        if self._pieces and not self._buffer and _SHORT_BYTES <= len(data) <= self._length - self._gathered:
            self._pieces.append(data)
            self._gathered += len(data)
        else:
            self._buffer += data

    def skip(self) -> None:
        """Discard the present command as it arrives."""
        self._skipping = True
        self._arguments = []

    def next(self) -> list[bytes] | None:
        if (
            not self._missing
            and 0 < len(self._buffer) < min(self.free_bytes, _SHORT_BYTES)
            and (words := self._short())
        ):
            return words
        while self._buffer:
            if not self._missing:
                if not self._start():
                    return None
            elif not self._argument():
                return None
            elif not self._missing:
                arguments, self._arguments = self._arguments, []
                if not self._skipping:
                    return arguments
                self._skipping = False
        return None

    def _short(self) -> list[bytes] | None:
        """A whole command that is short and has no line break in it, as most are, in a few calls."""
        if not (count := _COUNTS.get(bytes(self._buffer[:4]))):
            return None
        lines = bytes(self._buffer).split(b"\r\n", 2 * count + 1)
        words = lines[2:-1:2]
        if len(words) != count or lines[1:-1:2] != [b"$%d" % len(word) for word in words]:
            return None
        self._consume(len(self._buffer) - len(lines[-1]))
        return words

    def _start(self) -> bool:
        buffer = self._buffer
        if blank := _BLANK(buffer):
            # `redis-cli --pipe` sends a blank line.
            self._consume(blank.end())
            return True
        if buffer[0] != ord("*"):
            start = bytes(buffer[:8])
            if start.startswith(_HTTP_METHODS):
                raise HttpRequest
            if any(method.startswith(start) for method in _HTTP_METHODS):
                return False
            raise ProtocolError(f"this is RedMQ's native port: a command is a RESP array, not {start!r}...")
        count, used = self._number()
        if not used:
            return False
        if not 1 <= count <= wire.MAX_WORDS:
            raise ProtocolError(f"a command has 1 to {wire.MAX_WORDS} words, not {count}")
        self._consume(used)
        self._missing, self._size = count, 0
        return True

    def _argument(self) -> bool:
        buffer = self._buffer
        if self._length < 0:
            if buffer[0] != ord("$"):
                raise ProtocolError(f"each word of a command is a bulk string, not {bytes(buffer[:8])!r}...")
            length, used = self._number()
            if not used:
                return False
            if self._size + length >= self.free_bytes and not self._skipping:
                self._admit(self._arguments, length, self._size)
            self._consume(used)
            self._length = length
            self._size += length
        if self._skipping:
            dropped = min(self._length, len(buffer))
            self._consume(dropped)
            self._length -= dropped
        length = self._length - self._gathered
        if len(buffer) < length + 2:
            if _LONG_BYTES <= length >= len(buffer) > 0 and not self._pieces:
                self._pieces, self._gathered, self._buffer = [buffer], len(buffer), bytearray()
            return False
        if not buffer.startswith(b"\r\n", length):
            raise ProtocolError("a bulk string is longer than it says")
        if not self._skipping:
            self._arguments.append(b"".join([*self._pieces, memoryview(buffer)[:length]]))
        self.consumed += self._gathered
        self._pieces, self._gathered = [], 0
        self._consume(length + 2)
        self._length = -1
        self._missing -= 1
        return True

    def _number(self) -> tuple[int, int]:
        """The number on the first line and the line's length, which is 0 until it is complete."""
        buffer = self._buffer
        end = buffer.find(b"\r\n", 1, _MAX_LINE_BYTES)
        if end < 0 and len(buffer) < _MAX_LINE_BYTES:
            return 0, 0
        if end < 0 or not (digits := buffer[1:end]).isdigit():
            raise ProtocolError(f"bad length in {bytes(buffer[: end if end > 0 else _MAX_LINE_BYTES])!r}")
        return int(digits), end + 2

    def _consume(self, count: int) -> None:
        del self._buffer[:count]
        self.consumed += count


def frame(event: wire.Event) -> bytes:
    """An event for a multiplexed client."""
    data = wire.encode(event)
    return b"$%d\r\n%b\r\n" % (len(data), data)


def encode_error(error: RedMQError) -> bytes:
    line = " ".join(f"-{error.code} {error}".splitlines())
    return line.encode(errors="backslashreplace")[:4000] + b"\r\n"


def encode(value: Any, version: int = 2) -> bytes:
    """A reply. Raises TypeError for what RESP cannot carry."""
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    if isinstance(value, Status):
        return b"+%b\r\n" % value.encode()
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return b":%d\r\n" % value
    if isinstance(value, str | int | float):
        value = str(value).encode()
    if isinstance(value, bytes):
        return b"$%d\r\n%b\r\n" % (len(value), value)
    if isinstance(value, Mapping):
        head = b"%%%d\r\n" % len(value) if version == 3 else b"*%d\r\n" % (2 * len(value))
        return head + b"".join(encode(part, version) for pair in value.items() for part in pair)
    if isinstance(value, list | tuple):
        mark = b">" if version == 3 and isinstance(value, Push) else b"*"
        return b"%b%d\r\n" % (mark, len(value)) + b"".join(encode(item, version) for item in value)
    raise TypeError(f"a reply cannot hold a {type(value).__name__}")
