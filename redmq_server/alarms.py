"""The states in which a broker refuses, stalls or discards work. Each is logged as it begins and as it ends.

Readers can free Redis's room as fast as senders take it, so the alarms for room are summed up if they keep coming back.
"""

import logging
from collections import Counter

from redmq_client.protocol.wording import counted
from redmq_server.clock import Clock, Timer
from redmq_server.model.stats import Alarm

log = logging.getLogger(__name__)

ENDINGS: dict[Alarm, str] = {
    "memory": "Redis has memory to spare again, and takes every send",
    "disk": "The disk has room again, and takes every send",
    "archive": "The archive is working again",
    "segments": "No segment that is needed is missing or damaged any more",
    "unsafe_redis": "Redis is safe again, and takes sends",
    "emptied_redis": "Redis has users again after it was emptied",
    "dead_letters": "No dead letters are held up any more",
    "dropping": "No messages have been dropped for a minute",
    "failing": "No messages have gone to 'redmq.failed' for a minute",
}
QUIET_SECONDS = 60.0
SUMMED_UP: tuple[Alarm, ...] = ("memory", "disk")
# How often one of those may begin within `QUIET_SECONDS`, and be logged each time.
MOST_LOGGED = 3


class Alarms:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._timers: dict[Alarm, Timer] = {}
        self._pulsed: dict[Alarm, float] = {}
        # How often each has begun since its timer was set, and those of which the log gets only a sum.
        self._begun: Counter[Alarm] = Counter()
        self._muted: set[Alarm] = set()
        # Each with a sentence that says what is wrong.
        self.active: dict[Alarm, str] = {}

    def set(self, alarm: Alarm, cause: str | None) -> None:
        """Raise the alarm, or with no `cause`, end it."""
        if cause is None:
            if self.active.pop(alarm, None) and alarm not in self._muted:
                log.info("%s", ENDINGS[alarm])
            return
        if alarm not in self.active:
            self._begin(alarm, cause)
        self.active[alarm] = cause

    def pulse(self, alarm: Alarm, cause: str) -> None:
        """Raise an alarm that stands for events. It ends once there have been none for a while."""
        self.set(alarm, cause)
        self._pulsed[alarm] = self._clock.monotonic()
        if alarm not in self._timers:
            self._end_if_quiet(alarm)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _begin(self, alarm: Alarm, cause: str) -> None:
        if alarm in SUMMED_UP:
            self._begun[alarm] += 1
            if alarm not in self._timers:
                self._timers[alarm] = self._clock.call_later(QUIET_SECONDS, lambda: self._sum_up(alarm))
        if alarm in self._muted:
            return
        if self._begun[alarm] > MOST_LOGGED:
            self._muted.add(alarm)
            cause += ". This keeps coming and going, so the log will tell of it once a minute"
        log.log(logging.ERROR if alarm.endswith("_redis") else logging.WARNING, "%s", cause)

    def _sum_up(self, alarm: Alarm) -> None:
        times = self._begun.pop(alarm, 0)
        del self._timers[alarm]
        if alarm not in self._muted:
            return
        if times:
            log.warning("The %s alarm has begun %s in the last minute", alarm, counted(times, "time"))
            self._timers[alarm] = self._clock.call_later(QUIET_SECONDS, lambda: self._sum_up(alarm))
        else:
            self._muted.remove(alarm)
            if alarm not in self.active:
                log.info("%s", ENDINGS[alarm])

    def _end_if_quiet(self, alarm: Alarm) -> None:
        if (left := self._pulsed[alarm] + QUIET_SECONDS - self._clock.monotonic()) > 0:
            self._timers[alarm] = self._clock.call_later(left, lambda: self._end_if_quiet(alarm))
        else:
            del self._timers[alarm]
            self.set(alarm, None)
