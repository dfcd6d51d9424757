"""Splits a stream into lines as they arrive, holding no more than one read and one line."""

import codecs
from collections.abc import Callable, Iterator

READ_BYTES = 2**20
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class BadLine(Exception):
    """The line after those that were given cannot be a message."""


def read_lines(read: Callable[[int], bytes], max_bytes: int) -> Iterator[list[bytes]]:
    """The lines that each read completes, less their LF or CRLF, and less a byte order mark at the start.

    `read` returns whatever has arrived, so no line of a slow pipe waits for a later one.
    """
    partial = bytearray()
    at_start = True
    while (chunk := read(READ_BYTES)) or partial:
        # At the end, a last line that has no newline is given one.
        *lines, rest = (chunk or b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(partial) + lines[0]
            partial.clear()
            if at_start:
                lines[0], at_start = _without_mark(lines[0]), False
                if not (chunk or lines[0]):
                    return
                if not chunk and b"\r" in lines[0][:-1]:
                    raise BadLine("the input's lines end in CR alone: convert them to LF, or use --whole")
            yield [line.removesuffix(b"\r") for line in lines]
        if not chunk:
            return
        partial += rest
        if len(partial) > max_bytes + len(codecs.BOM_UTF8 + b"\r"):
            raise BadLine(f"it is longer than the broker's limit of {max_bytes:,} bytes")


def _without_mark(line: bytes) -> bytes:
    if line.startswith(_WIDE_MARKS):
        raise BadLine("the input is UTF-16 or UTF-32: convert it to UTF-8, as `iconv -f UTF-16 -t UTF-8` does")
    return line.removeprefix(codecs.BOM_UTF8)
