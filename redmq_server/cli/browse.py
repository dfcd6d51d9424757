"""`redmq peek` and `redmq replay`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from redmq_client import AccessDenied, Client, NotFound, Peeked, Snapshot
from redmq_client.protocol.wording import counted
from redmq_server.cli.messages import body_text, describe
from redmq_server.cli.options import connect, json_option, url_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.streams import is_stream, replay_stream, start_option
from redmq_server.cli.terminal import escape, remark, show_json, show_table, spell_time
from redmq_server.model.options import dead_channel

PAGE = 500
SHOWN_CHARACTERS = 80
WAITING = {"ready": "wait", "in_flight": "are in flight", "delayed": "are delayed"}
WHEREABOUTS = {
    "ready": (),
    "in_flight": ("reader", "reader_address", "reader_user", "age", "started", "deadline"),
    "delayed": ("due",),
}


@click.command("peek")
@click.argument("channel")
@click.option("--count", "-n", type=click.IntRange(1), default=10, show_default=True, help="How many to show.")
@click.option("--start", type=click.IntRange(0), default=0, help="How many to pass over first.")
@click.option(
    "--state",
    type=click.Choice(["ready", "in_flight", "delayed"]),
    default="ready",
    help="Show those that readers hold, or only the delayed ones.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line, with the whole body.")
@url_option
def peek_command(channel: str, count: int, start: int, state: str, as_json: bool, url: str | None) -> None:
    """Show CHANNEL's messages, taking none."""
    with connect(url) as client:
        messages = _browse(client, channel, start, count, state)
        if as_json:
            for message in messages:
                show_json(
                    describe(message) | _whereabouts(message, state) | {"replay_id": _replay_id(message)}, indent=0
                )
            return
        rows = [_row(message, state) for message in messages]
    if not rows:
        remark(f"No messages {WAITING[state]} on {channel!r}{f' after the first {start:,}' if start else ''}.")
        return
    header = [title for title in rows[0] if any(row[title] is not None for row in rows)]
    show_table(header, ([row[title] for title in header] for row in rows))


@click.command("replay")
@click.argument("channel")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--id", "more_ids", multiple=True, metavar="ID", help="The same as an ID argument.")
@click.option("--to", metavar="ADDRESS", help="CHANNEL is a stream: send its history here. EXCHANGE@ keeps the keys.")
@start_option
@click.option("--again", is_flag=True, help="Begin at --start even if the stream was replayed to ADDRESS before.")
@json_option
@url_option
def replay_command(
    channel: str,
    ids: tuple[str, ...],
    more_ids: tuple[str, ...],
    to: str | None,
    start: object,
    again: bool,
    as_json: bool,
    url: str | None,
) -> None:
    """Send dead letters, or a stream's history, again.

    A dead letter goes back to the channel that it died in, and a message that reached none is routed again. With no
    ID, all of CHANNEL's messages are sent. `peek` shows a dead letter's ID with @ and the channel that it died in,
    which may be left out unless the same send died in several.

    With --to, a stream is sent through routing, from its first message or from --start. The same command later goes
    on from where this one stopped, and doubles nothing.
    """
    if to is None and (start is not None or again):
        raise click.UsageError("--start and --again are for a stream, which needs --to ADDRESS.")
    if to is not None and ids + more_ids:
        raise click.UsageError("A stream is replayed from --start, not by ID.")
    with connect(url) as client:
        if to is not None:
            replay_stream(client, channel, to, start, again=again, as_json=as_json)
        elif is_stream(client, channel):
            raise click.UsageError(f"{channel!r} is a stream, so say where its history goes, with --to ADDRESS.")
        else:
            _replay_letters(client, channel, ids + more_ids, as_json)


def _replay_letters(client: Client, channel: str, ids: tuple[str, ...], as_json: bool) -> None:
    wanted = sorted({identity.lower() + at + died_in for identity, at, died_in in (e.partition("@") for e in ids)})

    def report(step: dict[str, Any]) -> None:
        text = f"Replayed {step['replayed']:,}; looked at {step['seen']:,} of {step['total']:,}"
        progress.update(text, step["seen"], step["total"])

    with Progress() as progress:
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


def _browse(client: Client, channel: str, start: int, count: int, state: Any) -> Iterator[Peeked]:
    end = start + count
    while start < end and (page := client.peek(channel, start, min(PAGE, end - start), state=state)):
        yield from page
        start += len(page)


def _whereabouts(message: Peeked, state: str) -> dict[str, Any]:
    return {field: getattr(message, field) for field in WHEREABOUTS[state]}


def _row(message: Peeked, state: str) -> dict[str, Any]:
    """A column that is None in every row is left out."""
    return {
        "id": _replay_id(message) if state == "ready" else message.id,
        "address": message.address,
        "attempt": message.attempt,
        "group": message.group,
        "reader": message.reader,
        "from": message.reader_address,
        "age_s": None if message.age is None else round(message.age),
        "left_s": None if message.deadline is None else round(message.deadline),
        "due": spell_time(message.due),
        "body": _shorten(body_text(message)),
        "death": _cause(message),
    }


def _replay_id(message: Snapshot) -> str:
    return f"{message.id}@{message.death.channel}" if message.death else message.id


def _cause(message: Snapshot) -> str | None:
    if (death := message.death) is None:
        return None
    place = f" in {death.channel}" if death.channel else ""
    return f"{death.reason}{place}{f': {_shorten(death.error)}' if death.error else ''}"


def _shorten(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 3]}..."
