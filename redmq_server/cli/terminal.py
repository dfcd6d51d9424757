"""Output. Data goes to standard output and remarks to standard error, and no user's text can drive a terminal."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import click

STDOUT = 1
_REDRAW_SECONDS = 0.1


def escape(text: str, spell: Callable[[str], str] = repr) -> str:
    """`text` on one line, with control and other invisible characters spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else spell(c)[1:-1] for c in text)


def write(data: bytes) -> None:
    """Write to standard output with no buffer, so that a return means that it has left this process."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(STDOUT, rest) :]


def show(*lines: str) -> None:
    write("".join(f"{escape(line)}\n" for line in lines).encode())


def remark(text: str) -> None:
    click.echo(escape(text), err=True)


def show_json(value: Any, indent: int = 2) -> None:
    """An indent of 0 gives one line."""
    import msgspec

    # AMQP headers can hold values that JSON has no form for.
    data = msgspec.json.format(msgspec.json.encode(value, enc_hook=repr), indent=indent)
    if os.isatty(STDOUT):
        data = "\n".join(escape(line, json.dumps) for line in data.decode().split("\n")).encode()
    write(data + b"\n")


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Columns of numbers are aligned to the right."""
    from rich.cells import cell_len

    values = list(rows)
    lines = [[title.upper() for title in header], *([_cell(value) for value in row] for row in values)]
    for column in range(len(header)):
        width = max(cell_len(line[column]) for line in lines)
        numeric = any(type(row[column]) in (int, float) for row in values)
        for line in lines:
            padding = " " * (width - cell_len(line[column]))
            line[column] = padding + line[column] if numeric else line[column] + padding
    show(*("  ".join(line).rstrip() for line in lines))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def confirm(question: str, yes: bool) -> None:
    """Ask a person first. A script has said what it wants."""
    if not yes and os.isatty(0):
        click.confirm(escape(question), abort=True, err=True)


class Progress:
    """A line on standard error that is redrawn in place, if that is a terminal."""

    def __init__(self) -> None:
        self._shown = sys.stderr.isatty()
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def update(self, text: str) -> None:
        if time.monotonic() >= self._due:
            self._draw(text)
            self._due = time.monotonic() + _REDRAW_SECONDS

    def clear(self) -> None:
        self._draw("")

    def _draw(self, text: str) -> None:
        if self._shown:
            click.echo(f"\r\x1b[K{text}", err=True, nl=False)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, int | float):
        return f"{value:,.{2 if isinstance(value, float) else 0}f}"
    return escape(str(value)).replace("\t", "\\t")
