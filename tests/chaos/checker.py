"""Judges a history. It knows nothing of the broker: only what its clients were told, and when."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.history import DELIVERY
from tests.chaos.workload import SENDERS, SHORT_TTL, VARIED, terms

# Redis counts in whole milliseconds, on a clock that may be slewed against the history's.
CLOCK_SLACK_SECONDS = 0.02
# Once delivery is back, a client that was struck may still be finding its way to another broker.
AFTERMATH_SECONDS = 2

FAILURES = ("lost", "doubled", "reordered", "invented", "mistimed", "torn", "miscounted", "orphaned")


class Finding(NamedTuple):
    channel: str
    sender: int
    number: int

    def __str__(self):
        return f"number {self.number} of sender {self.sender}"


@dataclass
class Notes:
    """What the checker needs besides the history."""

    # By channel: its row of `client.channels()`, once everything had been read.
    counts: dict[str, dict] = field(default_factory=dict)
    # By reader, for those that drained a backlog: when it began.
    drains: dict[str, float] = field(default_factory=dict)
    # From when until when some clock was wrong.
    clock_steps: list[tuple[float, float]] = field(default_factory=list)
    # Whether a transaction is promised to be all or nothing.
    one_redis: bool = True
    # From when until when each fault lasted, with its recovery, and the same for the schedule.
    faults: list[tuple[float, float]] = field(default_factory=list)
    scheduled: tuple[float, float] = (0, 0)
    # Each version of the plugin, and when every broker had it.
    reloads: list[tuple[int, float]] = field(default_factory=list)
    # The archive's files that Redis had no need of at the end.
    orphans: list[str] = field(default_factory=list)

    def quiet_seconds(self, start, end):
        """The length of each stretch between two times in which no fault was at work."""
        stretches = []
        for began, ended in self.faults:
            if began < end and ended + AFTERMATH_SECONDS > start:
                stretches.append(max(0, began - start))
                start = ended + AFTERMATH_SECONDS
        return [*stretches, max(0, end - start)]

    def was_quiet(self, start, end):
        return len(self.quiet_seconds(start, end)) == 1


@dataclass
class Accounting:
    confirmed: int = 0
    # Sent but never confirmed. Such a message may arrive or not, but not twice.
    in_doubt: int = 0
    deliveries: int = 0
    dead_lettered: int = 0
    # Confirmed, and then removed by a delete or a limit that was asked for, and counted by the broker.
    dropped: int = 0
    # Delivered again and marked so, which at-least-once delivery allows.
    redelivered: int = 0
    # Confirmed, and neither delivered, dead-lettered nor counted as dropped on a channel that it was routed to.
    lost: list[Finding] = field(default_factory=list)
    # Delivered twice as new, found twice in a backlog, or dead-lettered twice.
    doubled: list[Finding] = field(default_factory=list)
    # Delivered as new to a reader that already had a confirmed message which should have come after it.
    reordered: list[Finding] = field(default_factory=list)
    # Never sent, damaged, on a channel that it was not routed to, or dead-lettered for no reason.
    invented: list[Finding] = field(default_factory=list)
    # Delivered before its delay or after its TTL.
    mistimed: list[Finding] = field(default_factory=list)
    # The first message of a transaction that was stored in part.
    torn: list[Finding] = field(default_factory=list)
    # Each way in which a channel's own counts disagree with the history.
    miscounted: list[str] = field(default_factory=list)
    # Files that were left in the archive.
    orphaned: list[str] = field(default_factory=list)

    @property
    def problems(self):
        found = {kind: getattr(self, kind) for kind in FAILURES if kind not in ("miscounted", "orphaned")}
        orphans = [f"{len(self.orphaned)} orphaned, such as {self.orphaned[0]}"] if self.orphaned else []
        return (
            [
                f"{count} {kind} on {channel}, such as {next(each for each in findings if each.channel == channel)}"
                for kind, findings in found.items()
                for channel, count in Counter(finding.channel for finding in findings).items()
            ]
            + self.miscounted
            + orphans
        )


def check(history, channels, notes):
    sent = sum(map(len, history.sent_at.values()))
    verdict = Accounting(history.confirmed_count, sent - history.confirmed_count, orphaned=notes.orphans)
    audits = [_Audit(history, channel, notes, verdict) for channel in channels]
    for audit in audits:
        audit.run()
    if notes.one_redis:
        _check_transactions(history, audits, verdict)
    return verdict


def _check_transactions(history, audits, verdict):
    for sender, batches in history.batches.items():
        reached = [audit for audit in audits if sender in audit.seen and audit.channel.every == 1]
        for numbers in batches if reached and SENDERS[sender].kind == "transactions" else ():
            stored = [audit.seen[sender].count(1, numbers.start, numbers.stop) for audit in reached]
            if 0 < sum(stored) < len(numbers) * len(reached):
                verdict.torn.append(Finding(reached[stored.index(min(stored))].channel.name, sender, numbers.start))


class _Audit:
    """Accounts for one channel's messages."""

    def __init__(self, history, channel, notes, verdict):
        self.channel = channel
        self._history, self._notes, self._verdict = history, notes, verdict
        # By sender and number: whether it was delivered or dead-lettered, and whether delivered as new.
        self.seen = {sender: bytearray(len(history.sent_at[sender])) for sender in channel.senders}
        self._seen_as_new = {sender: bytearray(len(seen)) for sender, seen in self.seen.items()}

    def run(self):
        for reader, records in self._history.readers_of(self.channel.name).items():
            self._check_reader(records, self._notes.drains.get(reader, 0.0))
        self._check_dead_letters()
        counts = self._notes.counts.get(self.channel.name)
        self._check_missing(counts["dropped"] if counts and self.channel.drops else 0)
        if counts:
            self._check_counts(counts)

    def _belongs(self, sender, number):
        return number < len(self.seen.get(sender, ())) and not number % self.channel.every

    def _check_reader(self, records, began):
        channel, verdict = self.channel, self._verdict
        # By sender and priority: the highest number so far.
        highest = defaultdict(Counter)
        for sender, number, marked, moment in DELIVERY.iter_unpack(records):
            verdict.deliveries += 1
            if not self._belongs(sender, number):
                verdict.invented.append(Finding(channel.name, sender, number))
                continue
            new, was_new = not (marked and channel.readers), self._seen_as_new[sender][number]
            if new and was_new:
                verdict.doubled.append(Finding(channel.name, sender, number))
            elif self.seen[sender][number]:
                verdict.redelivered += 1
            if new and not was_new and channel.ordered and self._is_overtaken(sender, number, highest[sender], began):
                verdict.reordered.append(Finding(channel.name, sender, number))
            if sender == VARIED and self._is_mistimed(sender, number, moment, began):
                verdict.mistimed.append(Finding(channel.name, sender, number))
            self.seen[sender][number] = True
            self._seen_as_new[sender][number] |= new

    def _is_overtaken(self, sender, number, highest, began):
        confirmed_at = self._history.confirmed_at[sender][number]
        if not confirmed_at:
            return False
        if sender != VARIED:
            highest[0] = max(highest[0], number)
            return number < highest[0]
        priority, delay, _ = terms(sender, number)
        highest[priority] = max(highest[priority], number)
        if delay or (sender, number) in self._history.repeated:
            return False
        by_later = any(other <= priority and later > number for other, later in highest.items())
        return by_later or (confirmed_at < began and min(highest) < priority)

    def _is_mistimed(self, sender, number, arrived, began):
        sent_at, confirmed_at = self._history.sent_at[sender][number], self._history.confirmed_at[sender][number]
        if any(start < arrived and sent_at < end for start, end in self._notes.clock_steps):
            return False
        _, delay, ttl = terms(sender, number)
        early = delay and arrived < sent_at + delay - CLOCK_SLACK_SECONDS
        stale = ttl and confirmed_at and confirmed_at + (delay or 0) + ttl + CLOCK_SLACK_SECONDS < began
        return early or stale

    def _check_dead_letters(self):
        verdict, dead = self._verdict, set()
        for name in self.channel.dead_letters:
            for records in self._history.readers_of(name).values():
                for sender, number, _, _ in DELIVERY.iter_unpack(records):
                    may_die = self.channel.has_policy or terms(sender, number).ttl == SHORT_TTL
                    if not (may_die and self._belongs(sender, number)):
                        verdict.invented.append(Finding(name, sender, number))
                    elif (sender, number) in dead:
                        verdict.doubled.append(Finding(name, sender, number))
                    else:
                        dead.add((sender, number))
                        self.seen[sender][number] = True
        verdict.dead_lettered += len(dead)
        if self.channel.every > 1:
            verdict.dead_lettered += sum(seen.count(1) for seen in self.seen.values())

    def _check_missing(self, dropped):
        """A count of drops names no message, so it excuses the oldest of those that are missing."""
        history, missing = self._history, []
        for sender, seen in self.seen.items():
            confirmed = history.confirmed[sender]
            for numbers in history.batches[sender]:
                gone = [n for n in numbers if confirmed[n] and not seen[n] and not n % self.channel.every]
                deleted = history.deleted.get((sender, numbers.start), 0)
                self._verdict.dropped += len(gone[:deleted])
                missing += [Finding(self.channel.name, sender, number) for number in gone[deleted:]]
        self._verdict.dropped += len(missing[:dropped])
        self._verdict.lost += missing[dropped:]

    def _check_counts(self, counts):
        """These catch a second copy that was dropped or marked as redelivered, and too high a count of drops."""
        received, dropped = counts["received"], counts["dropped"]
        sent, found = sum(map(len, self.seen.values())), sum(seen.count(1) for seen in self.seen.values())
        left = counts["acked"] + counts["dead_lettered"] + dropped
        wrong = {
            f"received {received} of {sent} sent": received > sent,
            f"received {received}, but {found} were found and {dropped} dropped": received > found + dropped,
            f"dropped {dropped} unasked": dropped and not self.channel.drops,
            # Under a policy it also dead-letters messages that it refuses, and so never received.
            f"received {received}, but {left} left it": received != left and not self.channel.has_policy,
        }
        self._verdict.miscounted += [f"{self.channel.name} {text}" for text, is_so in wrong.items() if is_so]
