"""The deadlines of one reader's messages.

They are kept here, and cost Redis nothing: should this broker die, all that its readers hold goes back anyway.
Clocks start in the order of the tags, so a run of them shares one entry, and one timer serves the reader.
"""

import math
from bisect import bisect_left
from collections.abc import Callable

from redmq_server.broker.queues.unacked import Unacked
from redmq_server.clock import Clock, Timer

# Deadlines that are closer together than this are met together.
TIMER_SECONDS = 0.01
# Entries for settled messages are cleared out once they outnumber the rest by this.
SPARE_ENTRIES = 64


class Deadlines:
    """`overdue` is given the tags whose time is up, and must settle them."""

    def __init__(self, unacked: Unacked, clock: Clock, overdue: Callable[[list[int]], None]) -> None:
        self._unacked = unacked
        self._clock = clock
        self._overdue = overdue
        # The last tag of each run, and when its clock started.
        self._runs: list[tuple[int, float]] = []
        self._extended: dict[int, float] = {}
        self._timer: Timer | None = None
        # When the timer is due.
        self.next_check = math.inf
        self.timeout: float | None = None
        # The application has been given every tag up to this.
        self.started = 0

    def configure(self, timeout: float | None) -> None:
        """What the application has already counts from now, if it had no deadline."""
        if timeout == self.timeout:
            return
        if timeout is None or self.timeout is None:
            self._runs, self._extended = [(self.started, self._clock.monotonic())], {}
        self.timeout = timeout
        self._disarm()
        if timeout is not None and self._unacked.count:
            self._arm(self._clock.monotonic())

    def start(self, tag: int) -> None:
        if tag <= self.started:
            return
        self.started = tag
        if self.timeout is not None:
            self._runs.append((tag, now := self._clock.monotonic()))
            self._arm(now + self.timeout)
            if len(self._runs) > 2 * self._unacked.count + SPARE_ENTRIES:
                needed = {bisect_left(self._runs, (each,)) for each in self._unacked.open_tags() if each <= tag}
                self._runs = [self._runs[at] for at in sorted(needed)]

    def extend(self, tag: int, seconds: float | None) -> None:
        if self.timeout is not None:
            if len(self._extended) > 2 * self._unacked.count + SPARE_ENTRIES:
                self._forget_settled()
            due = self._extended[tag] = self._clock.monotonic() + (self.timeout if seconds is None else seconds)
            self._arm(due)

    def left(self, tag: int) -> float | None:
        """Seconds until the deadline of a message that is unsettled, if its clock is running."""
        if self.timeout is None or (tag > self.started and tag not in self._extended):
            return None
        return max(0.0, self._due(tag, self.timeout) - self._clock.monotonic())

    def extensions(self) -> dict[int, float]:
        """The seconds that are left of each deadline that has been extended."""
        self._forget_settled()
        return {tag: due - self._clock.monotonic() for tag, due in self._extended.items()}

    def _due(self, tag: int, timeout: float) -> float:
        return self._extended.get(tag) or self._runs[bisect_left(self._runs, (tag,))][1] + timeout

    def _forget_settled(self) -> None:
        self._extended = {tag: self._extended[tag] for tag in self._unacked.among(self._extended)}

    def _arm(self, due: float) -> None:
        if due < self.next_check:
            self._disarm()
            self.next_check = due
            self._timer = self._clock.call_later(max(0, due - self._clock.monotonic()), self._check)

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self.next_check = None, math.inf

    def _check(self) -> None:
        assert self.timeout is not None
        self._disarm()
        self._forget_settled()
        now, dues = self._clock.monotonic(), dict(self._extended)
        for tag in self._unacked.open_tags():
            if tag > self.started:
                break
            if tag not in dues and dues.setdefault(tag, self._due(tag, self.timeout)) > now:
                break
        if later := [due for due in dues.values() if due > now]:
            self._arm(max(min(later), now + TIMER_SECONDS))
        if late := sorted(tag for tag, due in dues.items() if due <= now):
            self._overdue(late)
