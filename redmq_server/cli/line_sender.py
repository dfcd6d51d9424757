"""Sends lines, and keeps the account from which a failure can say exactly which were sent."""

import itertools
import os
import re
from collections.abc import Iterable
from typing import Any, NoReturn

import click

from redmq_client import Client, Full, Receipt, RedMQError, SendOptions, Unavailable, Unroutable
from redmq_client.protocol.wording import counted
from redmq_server.cli.lines import BadLine
from redmq_server.cli.options import as_body, parse_json
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import STDIN, escape, remark

SENT, PARTLY, UNKNOWN, REFUSED = "Sent", "Stored on only some channels", "Outcome unknown", "Not sent"
# Past this many, new channels are only counted.
MAX_NAMED_CHANNELS = 10


class LineSender:
    def __init__(
        self,
        client: Client,
        address: tuple[str, str],
        key_regex: re.Pattern[str] | None,
        as_json: bool,
        options: SendOptions,
    ) -> None:
        self._client, self._address, self._key_regex = client, address, key_regex
        self._as_json, self._options = as_json, options
        # It would draw over what a person is typing.
        self._progress = Progress(wanted=not os.isatty(STDIN))
        # Every line up to this one has been sent or skipped.
        self._done = 0
        self._sent = self._unrouted = self._created = self._skipped = self._first_skipped = 0

    def run(self, batches: Iterable[list[bytes]]) -> None:
        try:
            with self._progress:
                for lines in batches:
                    self._send(lines)
                    self._progress.update(f"Sent {counted(self._sent, 'message')}")
        except (BadLine, OSError) as error:
            self._fail(self._done + 1, error, {})
        except KeyboardInterrupt:
            remark(f"Interrupted. {self._account({})}")
            raise
        remark(self._summary())

    def _send(self, lines: list[bytes]) -> None:
        items: dict[int, tuple[Any, str]] = {}
        try:
            for number, line in enumerate(lines, self._done + 1):
                if item := self._item(number, line):
                    items[number] = item
        except BadLine:
            self._confirm(items, number - 1)
            raise
        self._confirm(items, self._done + len(lines))

    def _item(self, number: int, line: bytes) -> tuple[Any, str] | None:
        if self._as_json and not line.strip():
            return None
        exchange, key = self._address
        if self._key_regex:
            match = self._key_regex.search(line.decode(errors="surrogateescape"))
            if not match:
                if self._options["mandatory"] and line.strip():
                    raise BadLine("--key-regex does not match it (--allow-unroutable skips such lines)")
                self._skipped += 1
                self._first_skipped = self._first_skipped or number
                return None
            key += ".".join(group for group in match.groups() or [match[0]] if group is not None)
        try:
            return parse_json(line) if self._as_json else as_body(line), f"{exchange}@{key}"
        except ValueError as error:
            raise BadLine(str(error)) from None

    def _confirm(self, items: dict[int, tuple[Any, str]], last: int) -> None:
        try:
            summary = self._client.send_many(items.values(), **self._options)
        except RedMQError as error:
            if error.index is None:
                raise
            numbers = list(items)[error.index :]
            self._done = numbers[0] - 1
            self._fail(numbers[0], error, dict(zip(numbers, map(_outcome_label, error.outcomes), strict=False)))
        except KeyboardInterrupt:
            self._progress.clear()
            remark(f"Interrupted. {self._account(dict.fromkeys(items, UNKNOWN))}")
            raise click.exceptions.Exit(130) from None
        self._done = last
        self._sent += summary.sent
        self._unrouted += summary.unrouted
        for name in summary.created:
            self._created += 1
            if self._created <= MAX_NAMED_CHANNELS:
                self._progress.clear()
                remark(f"Created the channel {name!r}.")

    def _fail(self, number: int, error: Exception, labels: dict[int, str]) -> NoReturn:
        hint = " (--allow-unroutable carries on past such lines)" if isinstance(error, Unroutable) else ""
        raise click.ClickException(escape(f"line {number}: {str(error).rstrip('.')}{hint}. {self._account(labels)}"))

    def _account(self, labels: dict[int, str]) -> str:
        """`labels` are those of the lines after `_done` that were already on their way."""
        spans = {label: _spans(n for n in labels if labels[n] == label) for label in (SENT, PARTLY, UNKNOWN, REFUSED)}
        if self._done:
            spans[SENT].insert(0, (1, self._done))
        last = max(labels, default=self._done)
        onwards = spans[REFUSED].pop()[0] if labels.get(last) == REFUSED else last + 1
        words = {label: [_spell(*span) for span in each] for label, each in spans.items()}
        words[REFUSED].append(f"{onwards} onwards")
        if 0 < self._first_skipped <= last:
            words[SENT].append("less those that --key-regex did not match")
        return " ".join(f"{label}: lines {', '.join(each)}." for label, each in words.items() if each)

    def _summary(self) -> str:
        text = f"Sent {counted(self._sent, 'message')}"
        if self._unrouted and not self._options["mandatory"]:
            text += f", of which {self._unrouted:,} reached no channel"
        if self._created > MAX_NAMED_CHANNELS:
            text += f". Created {self._created:,} channels in all"
        if self._skipped:
            text += f". Skipped {counted(self._skipped, 'line')} that --key-regex did not match"
            text += f", first line {self._first_skipped}"
        return f"{text}."


def _outcome_label(outcome: Receipt | RedMQError) -> str:
    if isinstance(outcome, Receipt):
        return SENT
    if isinstance(outcome, Full) and outcome.stored:
        return PARTLY
    return UNKNOWN if isinstance(outcome, Unavailable) else REFUSED


def _spans(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs = (list(run) for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


def _spell(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"
