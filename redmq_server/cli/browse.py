"""`redmq peek` and `redmq replay`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from redmq_client import AccessDenied, Client, NotFound, Snapshot
from redmq_server.cli.messages import body_text, describe
from redmq_server.cli.options import connect, json_option, url_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import counted, escape, remark, show_json, show_table
from redmq_server.model.options import dead_channel

PAGE = 500
SHOWN_CHARACTERS = 80


@click.command("peek")
@click.argument("channel")
@click.option("--count", "-n", type=click.IntRange(1), default=10, show_default=True, help="How many to show.")
@click.option("--start", type=click.IntRange(0), default=0, help="How many to pass over first.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line, with the whole body.")
@url_option
def peek_command(channel: str, count: int, start: int, as_json: bool, url: str | None) -> None:
    """Show the messages that wait on CHANNEL, taking none."""
    with connect(url) as client:
        messages = _browse(client, channel, start, count)
        if as_json:
            for message in messages:
                show_json(describe(message) | {"replay_id": _replay_id(message)}, indent=0)
            return
        rows = [
            [_replay_id(each), each.address, each.attempt, _shorten(body_text(each)), _cause(each)] for each in messages
        ]
    if not rows:
        remark(f"No messages wait on {channel!r}{f' after the first {start:,}' if start else ''}.")
        return
    header = ["id", "address", "attempt", "body", "death"]
    show_table(header if any(row[-1] for row in rows) else header[:-1], rows)


@click.command("replay")
@click.argument("channel")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--id", "more_ids", multiple=True, metavar="ID", help="The same as an ID argument.")
@json_option
@url_option
def replay_command(
    channel: str, ids: tuple[str, ...], more_ids: tuple[str, ...], as_json: bool, url: str | None
) -> None:
    """Send dead letters, or unroutable or failed messages, again.

    A dead letter goes back to the channel that it died in, and a message that reached none is routed again. With no
    ID, all of CHANNEL's messages are sent. `peek` shows a dead letter's ID with @ and the channel that it died in,
    which may be left out unless the same send died in several.
    """
    wanted = sorted(
        {identity.lower() + at + died_in for identity, at, died_in in (e.partition("@") for e in ids + more_ids)}
    )

    def report(step: dict[str, Any]) -> None:
        text = f"Replayed {step['replayed']:,}; looked at {step['seen']:,} of {step['total']:,}"
        progress.update(text, step["seen"], step["total"])

    with connect(url) as client, Progress() as progress:
        result = client.replay(channel, wanted or None, report)
        advice = [] if result["replayed"] else _point_to_dead_letters(client, channel)
    if as_json:
        show_json(result)
    summary = f"Replayed {counted(result['replayed'], 'message')}."
    problems = []
    if (missing := len(wanted) - result["replayed"] - result["failed"]) > 0:
        problems.append(
            f"{missing:,} of the ids {'is' if missing == 1 else 'are'} not among what waits on {channel!r}."
        )
    if result["failed"]:
        problems.append(f"{result['failed']:,} could not be sent, and stay on {channel!r}: {result['error']}")
    if problems:
        raise click.ClickException(escape(" ".join([summary, *problems, *advice])))
    remark(" ".join([summary, *advice]))


def _point_to_dead_letters(client: Client, channel: str) -> list[str]:
    """For someone who named the channel that the messages died in."""
    dead = dead_channel(channel)
    with suppress(NotFound, AccessDenied):
        if dead != channel and client.peek(dead, count=1):
            return [f"Its dead letters are on {dead!r}: replay that."]
    return []


def _browse(client: Client, channel: str, start: int, count: int) -> Iterator[Snapshot]:
    end = start + count
    while start < end and (page := client.peek(channel, start, min(PAGE, end - start))):
        yield from page
        start += len(page)


def _replay_id(message: Snapshot) -> str:
    return f"{message.id}@{message.death.channel}" if message.death else message.id


def _cause(message: Snapshot) -> str | None:
    if (death := message.death) is None:
        return None
    place = f" in {death.channel}" if death.channel else ""
    return f"{death.reason}{place}{f': {_shorten(death.error)}' if death.error else ''}"


def _shorten(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 3]}..."
