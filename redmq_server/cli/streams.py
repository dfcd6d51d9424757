"""What the commands do for streams."""

import re
import time
from datetime import UTC, datetime
from typing import Any

import click

from redmq_client import AccessDenied, Client, Full, Invalid, NotFound
from redmq_client.protocol.wording import counted
from redmq_server.cli.options import connect, json_option, url_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import escape, remark, show_json, show_table
from redmq_server.service.units import parse_duration, parse_moment


def _parse_start(text: str) -> str | int | datetime:
    if text in ("first", "last", "next"):
        return text
    if re.fullmatch("[0-9]+", text):
        return int(text)
    try:
        if text.endswith(tuple("smhd")):
            return datetime.fromtimestamp(max(0, time.time() - parse_duration(text)), UTC)
        return parse_moment(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not first, last, next, an offset, a date such as 2027-01-31T09:00, or an age such as 2h"
        ) from None


start_option = click.option(
    "--start",
    type=_parse_start,
    metavar="PLACE",
    help="Where in a stream to begin: first, last, next, an offset, an ISO date, or an age such as 2h.",
)


def is_stream(client: Client, name: str) -> bool:
    """Only a stream has cursors. Listing the channels would count the messages of them all."""
    try:
        client.cursors(name)
    except (NotFound, Invalid, AccessDenied):
        return False
    return True


@click.command("cursors")
@click.argument("stream")
@json_option
@url_option
def cursors_command(stream: str, as_json: bool, url: str | None) -> None:
    """List STREAM's cursors, and how far behind each is."""
    with connect(url) as client:
        cursors = client.cursors(stream)
    if as_json:
        show_json(cursors)
    else:
        fields = ["name", "offset", "lag", "active"]
        show_table(fields, ([cursor[field] for field in fields] for cursor in cursors))


def replay_stream(client: Client, stream: str, to: str, start: Any, *, again: bool, as_json: bool) -> None:
    def report(step: dict[str, Any]) -> None:
        progress.update(f"Replayed {step['seen']:,} of {step['total']:,}", step["seen"], step["total"])

    try:
        with Progress() as progress:
            result = client.replay_stream(stream, to, "first" if start is None else start, again=again, progress=report)
    except Full as error:
        raise click.ClickException(escape(f"{error}. Once there is room, the same command goes on.")) from None
    except KeyboardInterrupt:
        remark("Interrupted. The same command goes on from here.")
        raise
    if as_json:
        show_json(result)
    said = [f"Replayed {counted(result['replayed'], 'message')}."]
    if result["resumed"]:
        said.append(f"It went on from offset {result['first_offset']:,}, where an earlier replay to {to!r} ended")
        said.append("(--again starts afresh).")
    if result["unrouted"]:
        said.append(f"{result['unrouted']:,} more reached no channel.")
    if result["missed"]:
        said.append(f"Retention removed {result['missed']:,} before their turn.")
    if result["failed"]:
        said.append(f"{result['failed']:,} could not be sent: {result['error']}")
    if result["missed"] or result["failed"]:
        raise click.ClickException(escape(" ".join(said)))
    remark(" ".join(said))
