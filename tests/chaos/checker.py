"""Judges a history. It knows nothing of the broker: only what was sent, confirmed and delivered, and when."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.history import DELIVERY

RECOVERY_SECONDS = 15


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float


class Finding(NamedTuple):
    channel: str
    sender: int
    number: int


@dataclass
class Verdict:
    confirmed: int = 0
    # Sent but never confirmed. Such a message may arrive or not, but not twice.
    in_doubt: int = 0
    deliveries: int = 0
    # Confirmed, and never delivered on a channel that it was routed to.
    lost: list[Finding] = field(default_factory=list)
    # Stored twice: delivered twice as new, or found twice in a channel that nobody had read.
    doubled: list[Finding] = field(default_factory=list)
    # Delivered again and marked so, which at-least-once delivery allows.
    redelivered: list[Finding] = field(default_factory=list)
    # Delivered as new to a reader that already had a later confirmed message of the same sender.
    reordered: list[Finding] = field(default_factory=list)
    # Never sent, damaged, or on a channel that it was not routed to.
    invented: list[Finding] = field(default_factory=list)
    recoveries: list[tuple[Fault, float]] = field(default_factory=list)

    @property
    def problems(self):
        kinds = {"lost": self.lost, "doubled": self.doubled, "reordered": self.reordered, "invented": self.invented}
        found = [f"{len(each)} {kind}, such as {each[:3]}" for kind, each in kinds.items() if each]
        return found + [
            f"delivery took {seconds:.1f} s to come back after fault {index} ({fault.kind})"
            for index, (fault, seconds) in enumerate(self.recoveries, 1)
            if seconds > RECOVERY_SECONDS
        ]


class Recovery:
    """Finds when delivery was back after each of a rising series of moments.

    It is back once every sender has had a message confirmed that it sent after that moment, and that message and all
    the sender's earlier confirmed ones have reached a reader of every channel that has readers.
    """

    def __init__(self, history, channels, senders):
        self._history = history
        # For each channel and sender: how many numbers are accounted for, and the latest arrival among them.
        self._progress = {
            (channel.name, sender): (0, 0.0) for channel in channels if channel.readers for sender in senders
        }

    def seconds_after(self, moment):
        """Infinity if, as far as the history goes, it is not back."""
        back = moment
        for (channel, sender), (start, latest) in self._progress.items():
            confirmed, arrivals = self._history.confirmed[sender], self._history.arrivals(channel, sender)
            fresh = confirmed.find(1, bisect.bisect_right(self._history.sent_at[sender], moment))
            times = [arrivals[number] for number in range(start, fresh + 1) if confirmed[number]]
            if fresh < 0 or 0.0 in times:
                return math.inf
            latest = max([latest, *times])
            self._progress[channel, sender] = max(start, fresh + 1), latest
            back = max(back, latest)
        return back - moment


def check(history, channels, faults=()):
    sent = sum(map(len, history.sent_at.values()))
    verdict = Verdict(history.confirmed_count, sent - history.confirmed_count)
    for channel in channels:
        _check_channel(history, channel, verdict)
    recovery = Recovery(history, channels, list(history.sent_at))
    verdict.recoveries = [(fault, recovery.seconds_after(fault.ended)) for fault in faults]
    return verdict


def _check_channel(history, channel, verdict):
    seen = {sender: bytearray(len(times)) for sender, times in history.sent_at.items()}
    seen_as_new = {sender: bytearray(len(times)) for sender, times in history.sent_at.items()}
    for records in (records for (name, _), records in history.deliveries.items() if name == channel.name):
        highest = defaultdict(int)
        for sender, number, marked, _ in DELIVERY.iter_unpack(records):
            verdict.deliveries += 1
            if not history.was_sent(sender, number) or number % channel.every:
                verdict.invented.append(Finding(channel.name, sender, number))
                continue
            new = not (marked and channel.readers)
            if seen[sender][number]:
                repeats = verdict.doubled if new and seen_as_new[sender][number] else verdict.redelivered
                repeats.append(Finding(channel.name, sender, number))
            if new and channel.ordered and history.confirmed[sender][number] and not seen_as_new[sender][number]:
                if number < highest[sender]:
                    verdict.reordered.append(Finding(channel.name, sender, number))
                highest[sender] = max(highest[sender], number)
            seen[sender][number] = True
            seen_as_new[sender][number] |= new
    for sender, arrived in seen.items():
        confirmed, numbers = history.confirmed[sender], range(0, len(arrived), channel.every)
        verdict.lost += [Finding(channel.name, sender, n) for n in numbers if confirmed[n] and not arrived[n]]
