"""Saying what a command would drop, delete or break, before it does."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from redmq_client import AccessDenied, Client, NotFound
from redmq_client.protocol.wording import counted
from redmq_server.cli.options import Function, yes_option
from redmq_server.cli.terminal import STDIN, compact_json, confirm, remark, show

Cost = dict[str, Any]

SHOWN_NAMES = 10


def approval_options(command: Function) -> Function:
    dry_run = click.option("--dry-run", is_flag=True, help="Say what it would drop, delete or break, and do nothing.")
    return dry_run(yes_option(command))


class Approval(NamedTuple):
    """Each method returns whether to go ahead. Its last arguments are those of `Client.cost`."""

    client: Client
    yes: bool
    dry_run: bool

    def to_destroy(self, question: str, *action: Any) -> bool:
        return self._decide(question, lambda: self.client.cost(*action), always_ask=True)

    def to_change(self, *action: Any, **options: Any) -> bool:
        """A person is asked only if messages or channels would go."""

        def cost() -> Cost | None:
            try:
                return self.client.cost(*action, **options)
            except NotFound:
                if action[0] != "channel":
                    raise
            return None

        return self._decide("Go ahead?", cost, always_ask=False)

    def _decide(self, question: str, find_cost: Callable[[], Cost | None], *, always_ask: bool) -> bool:
        if self.dry_run:
            cost = find_cost()
            show(*(describe(cost) if cost else ["It would be created."]))
            return False
        if self.yes or not os.isatty(STDIN):
            return True
        try:
            cost = find_cost()
        except AccessDenied:
            # Someone who may not list may still be allowed to act.
            cost = None
        if always_ask or (cost and (cost["at_most"] or any(each["expires"] for each in cost["changed"]))):
            for line in describe(cost) if cost else ():
                remark(line)
            confirm(question, yes=False)
        return True


def describe(cost: Cost) -> Iterator[str]:
    yield f"It would remove {_messages(cost)}."
    if cost["readers"]:
        yield f"It would cut off {counted(cost['readers'], 'reader')}."
    for kind, count in cost["deleted"].items():
        names = cost.get(f"deleted_{kind}")
        if count:
            yield f"It would delete {counted(count, kind[:-1])}{f': {_some(names, count)}' if names else ''}."
    for broken in cost["broken"]:
        yield f"It would break the {broken['kind']} {broken['name']!r}, which needs {broken['needs']!r}."
    for channel in cost["changed"][:SHOWN_NAMES]:
        yield _describe_change(channel)
    if (more := cost["changed_count"] - SHOWN_NAMES) > 0:
        yield f"It would change {counted(more, 'other channel')}."
    if cost["governs"]:
        yield f"It would apply to {_some(cost['governs'])}."
    if cost["ignored_by"]:
        yield f"It would match, but not apply to, {_some(cost['ignored_by'])}."


def _describe_change(channel: Cost) -> str:
    changes = (f"{name} from {_value(old)} to {_value(new)}" for name, (old, new) in channel["changes"].items())
    text = f"In {channel['name']!r} it would change {', '.join(changes)}"
    if channel["at_most"]:
        text += f", and {'make dead letters of' if channel['dead_lettered'] else 'drop'} {_messages(channel)}"
    return f"{text}.{' With no reader, that channel would then expire.' * channel['expires']}"


def _value(value: Any) -> str:
    return "none" if value is None else compact_json(value)


def _messages(cost: Cost) -> str:
    least, most = cost["at_least"], counted(cost["at_most"], "message")
    if least == cost["at_most"]:
        return most if least else "no messages"
    return f"{least:,} to {most}" if least else f"up to {most}"


def _some(names: list[str], count: int = 0) -> str:
    return ", ".join(map(repr, names[:SHOWN_NAMES])) + " and more" * (max(count, len(names)) > SHOWN_NAMES)
