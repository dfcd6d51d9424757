"""Commands that list what a virtual host holds."""

from collections.abc import Callable
from typing import Any

import click

from redmq_server.cli.options import connect, json_option, spell_pairs, url_option
from redmq_server.cli.terminal import show_json, show_table


def _listing(name: str, summary: str, columns: dict[str, Callable[[dict[str, Any]], Any] | None]) -> click.Command:
    """The client's method `name` as a command. A column with no function shows the field of its own name."""

    @click.command(name, help=summary)
    @json_option
    @url_option
    def command(as_json: bool, url: str | None) -> None:
        with connect(url) as client:
            entries = getattr(client, name)()
        if as_json:
            show_json(entries)
        else:
            rows = ([cell(entry) if cell else entry[title] for title, cell in columns.items()] for entry in entries)
            show_table(list(columns), rows)

    return command


channels_command = _listing(
    "channels",
    "List channels, with their message counts.",
    {
        **dict.fromkeys(["name", "ready", "in_flight", "delayed", "readers"]),
        "oldest_s": lambda channel: round(channel["age"]) if channel["ready"] and channel["age"] is not None else None,
    },
)

exchanges_command = _listing(
    "exchanges",
    "List exchanges.",
    {"name": lambda exchange: exchange["name"] or "(nameless)", **dict.fromkeys(["handler", "alternate", "built_in"])},
)

bindings_command = _listing(
    "bindings",
    "List bindings.",
    {
        "address": lambda binding: f"{binding['exchange']}@{binding['key']}",
        **dict.fromkeys(["kind", "destination"]),
        "arguments": lambda binding: spell_pairs(binding["arguments"]),
    },
)

handlers_command = _listing(
    "handlers",
    "List handlers, with their calls and errors.",
    dict.fromkeys(["name", "mode", "calls", "errors", "seconds", "source", "last_error"]),
)
