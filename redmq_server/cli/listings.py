"""Commands that list what a virtual host holds."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import click

from redmq_server.cli.options import administer, connect, json_option, spell_pairs, url_option
from redmq_server.cli.terminal import remark, show_json, show_table, spell_time

Row = dict[str, Any]
# A column with no function shows the field of its own name.
Columns = dict[str, Callable[[Row], Any] | None]


def _show(entries: list[Row], columns: Columns, rare: Columns) -> None:
    """The `rare` columns come last, and only if some row has a value for them."""

    cells = {title: function or itemgetter(title) for title, function in (columns | rare).items()}
    titles = [*columns, *(title for title in rare if any(map(cells[title], entries)))]
    show_table(titles, ([cells[title](entry) for title in titles] for entry in entries))


def _listing(name: str, summary: str, columns: Columns, rare: Columns) -> click.Command:
    """The client's method `name` as a command."""

    @click.command(name, help=summary)
    @json_option
    @url_option
    def command(as_json: bool, url: str | None) -> None:
        with connect(url) as client:
            entries = getattr(client, name)()
        if as_json:
            show_json(entries)
        else:
            _show(entries, columns, rare)

    return command


channels_command = _listing(
    "channels",
    "List channels and streams, with their message counts.",
    {
        **dict.fromkeys(["name", "ready", "in_flight", "delayed", "readers"]),
        "oldest_s": lambda channel: round(channel["age"]) if channel["ready"] and channel["age"] is not None else None,
    },
    {**dict.fromkeys(["archived", "groups", "paused"]), "stream": lambda channel: channel["kind"] == "stream"},
)

exchanges_command = _listing(
    "exchanges",
    "List exchanges.",
    {"name": lambda exchange: exchange["name"] or "(nameless)", **dict.fromkeys(["handler", "alternate", "built_in"])},
    {"arguments": lambda exchange: spell_pairs(exchange["arguments"])},
)

bindings_command = _listing(
    "bindings",
    "List bindings.",
    {
        "address": lambda binding: f"{binding['exchange']}@{binding['key']}",
        **dict.fromkeys(["kind", "destination"]),
        "arguments": lambda binding: spell_pairs(binding["arguments"]),
    },
    {},
)

schedules_command = _listing(
    "schedules",
    "List schedules, with their next and last ticks.",
    {
        **dict.fromkeys(["name", "address"]),
        "when": lambda row: f"{row['cron']} ({row['timezone']})" if row["cron"] else f"every {row['every']:.15g}s",
        "next": lambda schedule: spell_time(schedule["next"]),
        "last": lambda schedule: spell_time(schedule["last"]),
        **dict.fromkeys(["ticks", "user"]),
    },
    {"error": None},
)


@click.command("handlers")
@json_option
@url_option
def handlers_command(as_json: bool, url: str | None) -> None:
    """List each broker's handlers, with file and version."""
    with administer(url) as client:
        handlers = sorted(client.handlers(everywhere=True), key=lambda handler: (handler["name"], _broker(handler)))
    brokers = {handler["node"]: _broker(handler) for handler in handlers}
    versions: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for handler in handlers:
        versions[handler["name"]][handler["node"]] = handler["version"]
    differing = {name: each for name, each in versions.items() if len({each.get(node) for node in brokers}) > 1}
    handlers = [handler | {"differs": handler["name"] in differing} for handler in handlers]
    if as_json:
        show_json(handlers)
    else:
        columns: Columns = dict.fromkeys(["name", "mode", "calls", "errors", "seconds", "source", "version"])
        _show(handlers, columns | {"broker": _broker}, dict.fromkeys(["differs", "rejected", "last_error"]))
    for name, each in differing.items():
        places = "; ".join(f"{each.get(node, 'missing')} on {broker}" for node, broker in brokers.items())
        remark(f"The brokers differ on {name!r}: {places}.")


def _broker(handler: Row) -> str:
    return f"{handler['host']}:{handler['pid']}"
