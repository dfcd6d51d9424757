"""Checks beyond the accounting of messages: of offsets, groups, deadlines, changed copies and a schedule's ticks.

Each gives the kind of every finding, and the finding.
"""

import math
from collections import defaultdict

from tests.chaos.checker import AFTERMATH_SECONDS, Finding
from tests.chaos.workload import ACK_TIMEOUT, CHANGED, GROUPED, HANG_EVERY, STAMPED, TICK_SECONDS, TICKS, group_of

# A worker notes an attempt a little after its clock has started, and a busy machine makes everything late.
EARLIEST, LATEST = ACK_TIMEOUT / 2, ACK_TIMEOUT + 3
# The share of its ticks that a schedule must make while no fault is at work. Those that are late become one.
LEAST_TICKS = 0.5


def check(history, notes, verdict):
    for each in (offsets, groups, deadlines, copies, ticks):
        for kind, finding in each(history, notes):
            getattr(verdict, kind).append(finding)


def offsets(history, notes):
    """An offset is one message to every reader, and a cursor gives it twice only after a fault."""
    messages, read_at = {}, {}
    for cursor in "log.behind", "log.live":
        for offset, sender, number, _ in history.marks(cursor):
            if messages.setdefault(offset, number << 8 | sender) != number << 8 | sender:
                yield "reordered", Finding(cursor, sender, number)
    for offset, sender, number, moment in history.marks("log.live"):
        earlier, later = sorted((read_at.setdefault(offset, moment), moment))
        if earlier < later and notes.was_quiet(earlier - AFTERMATH_SECONDS, later):
            yield "doubled", Finding("log.live", sender, number)


def _attempts(history):
    """By number: when each attempt began, and which it was."""
    attempts = defaultdict(list)
    for attempt, sender, number, moment in history.marks("jobs"):
        if sender == GROUPED:
            attempts[number].append((moment, attempt))
    return {number: sorted(each) for number, each in attempts.items()}


def groups(history, notes):
    """No job begins before the one ahead of it in its group is finished. A worker notes that before it acks."""
    attempts, finished, ahead = _attempts(history), history.arrivals("jobs", GROUPED), {}
    for number, confirmed in enumerate(history.confirmed[GROUPED]):
        if confirmed:
            if number in attempts and attempts[number][0][0] < ahead.get(group_of(number), 0):
                yield "reordered", Finding("jobs", GROUPED, number)
            ahead[group_of(number)] = finished[number] or math.inf


def deadlines(history, notes):
    """A job whose worker hangs comes again, neither well before its deadline nor well after."""
    for number, attempts in _attempts(history).items():
        if number % HANG_EVERY or attempts[0][1] != 1 or len(attempts) < 2:
            continue
        (hung, _), (again, _) = attempts[:2]
        early = again < hung + EARLIEST and notes.was_quiet(hung - AFTERMATH_SECONDS, again)
        if early or max(notes.quiet_seconds(hung, again)) > LATEST:
            yield "mistimed", Finding("jobs", GROUPED, number)


def copies(history, notes):
    """A message is routed wholly by one version of the plugin, and by none that was replaced before it was sent."""
    versions = {}
    for channel in CHANGED:
        for both, sender, number, _ in history.marks(channel):
            if sender != STAMPED or not history.was_sent(sender, number):
                continue
            version, beside = divmod(both, 2**32)
            sent_at = history.sent_at[sender][number]
            if version != beside or versions.setdefault(number, version) != version:
                yield "torn", Finding(channel, sender, number)
            elif any(loaded > version and moment < sent_at for loaded, moment in notes.reloads):
                yield "mistimed", Finding(channel, sender, number)


def ticks(history, notes):
    """They come once each, in order and with no gap, and about as often as they are due."""
    seen, dues, highest = set(), set(), 0
    for due, _, number, _ in history.marks(TICKS):
        if number in seen or due in dues:
            yield "doubled", Finding(TICKS, 0, number)
        elif number < highest:
            yield "reordered", Finding(TICKS, 0, number)
        seen.add(number)
        dues.add(due)
        highest = max(highest, number)
    yield from (("lost", Finding(TICKS, 0, number)) for number in range(1, highest) if number not in seen)
    start, end = notes.scheduled
    if end < math.inf:
        least = sum(seconds // TICK_SECONDS for seconds in notes.quiet_seconds(start, end)) * LEAST_TICKS
        # The schedule was made a moment before `start`, and each step of a clock, there and back, may bring a tick.
        most = (end - start + AFTERMATH_SECONDS) / TICK_SECONDS + 2 * len(notes.clock_steps)
        if not least <= len(seen) <= most:
            yield "miscounted", f"the schedule ticked {len(seen)} times, and not {least:.0f} to {most:.0f}"
