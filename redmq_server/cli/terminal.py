"""Output. Data goes to standard output and remarks to standard error, and no user's text can drive a terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

STDIN, STDOUT = 0, 1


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
    """One line for each row, however long, so that a script can read it. Numbers are aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    values = list(rows)
    cells = [[Text(_cell(value)) for value in row] for row in values]
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        numeric = any(type(row[index]) in (int, float) for row in values)
        # Rich would take several times as long to find the width itself.
        width = max([len(title), *(row[index].cell_len for row in cells)])
        table.add_column(title.upper(), justify="right" if numeric else "left", width=width, no_wrap=True)
    for row in cells:
        table.add_row(*row)
    console = Console(width=sys.maxsize, force_terminal=os.isatty(STDOUT))
    with console.capture() as drawn:
        console.print(table)
    write("".join(f"{line.rstrip()}\n" for line in drawn.get().splitlines()).encode())


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def spell_time(seconds: float | None) -> str | None:
    """In this machine's time zone, and in a form that the options take."""
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).astimezone().isoformat(timespec="seconds")


def confirm(question: str, yes: bool) -> None:
    """Ask a person first. A script has said what it wants."""
    if not yes and os.isatty(STDIN):
        click.confirm(escape(question), abort=True, err=True)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, int | float):
        return f"{value:,.{2 if isinstance(value, float) else 0}f}"
    return escape(str(value)).replace("\t", "\\t")
