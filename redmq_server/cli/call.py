"""`redmq call`."""

import os
from typing import Any

import click

from redmq_server.cli.options import as_body, connect, url_option
from redmq_server.cli.terminal import STDOUT, show, show_json, write


@click.command("call")
@click.argument("command")
@click.argument("arguments", nargs=-1)
@url_option
def call_command(command: str, arguments: tuple[str, ...], url: str | None) -> None:
    """Run a native command, and print its answer.

    It may be a plugin's.
    """
    with connect(url) as client:
        answer = client.call(command, *map(os.fsencode, arguments))
    if not isinstance(answer, str | bytes):
        show_json(_readable(answer))
        return
    data = answer.encode() if isinstance(answer, str) else answer
    if os.isatty(STDOUT):
        show(data.decode(errors="backslashreplace"))
    else:
        write(data + b"\n")


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if isinstance(value, dict):
        return {_readable(name): _readable(item) for name, item in value.items()}
    return as_body(value) if isinstance(value, bytes) else value
