"""The states in which a broker refuses, stalls or discards work. Each is logged as it begins and as it ends."""

import logging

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


class Alarms:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._timers: dict[Alarm, Timer] = {}
        self._pulsed: dict[Alarm, float] = {}
        # Each with a sentence that says what is wrong.
        self.active: dict[Alarm, str] = {}

    def set(self, alarm: Alarm, cause: str | None) -> None:
        """Raise the alarm, or with no `cause`, end it."""
        if cause is None:
            if self.active.pop(alarm, None):
                log.info("%s", ENDINGS[alarm])
            return
        if alarm not in self.active:
            log.log(logging.ERROR if alarm.endswith("_redis") else logging.WARNING, "%s", cause)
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

    def _end_if_quiet(self, alarm: Alarm) -> None:
        if (left := self._pulsed[alarm] + QUIET_SECONDS - self._clock.monotonic()) > 0:
            self._timers[alarm] = self._clock.call_later(left, lambda: self._end_if_quiet(alarm))
        else:
            del self._timers[alarm]
            self.set(alarm, None)
