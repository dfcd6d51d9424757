"""Redis's clock as a broker knows it. Every stored time is on that clock, so that brokers need not agree."""

import logging
import math
from collections.abc import Callable

from redmq_server.clock import Clock

log = logging.getLogger(__name__)

# A correction larger than this is a step of the clock, not drift.
STEP_SECONDS = 1.0
# As long as a client's idempotency records must last.
AFTER_STEP_SECONDS = 600.0


class RedisClock:
    def __init__(self, clock: Clock, is_away: Callable[[], bool]) -> None:
        """`is_away` says whether any part of Redis is out of reach or late."""
        self._clock = clock
        self._is_away = is_away
        self._offset: float | None = None
        self._stepped = -math.inf
        self._available_since = clock.monotonic()

    def now(self) -> int:
        """Milliseconds since 1970."""
        return int(1000 * (self._clock.time() if self._offset is None else self._clock.monotonic() + self._offset))

    @property
    def stepped_lately(self) -> bool:
        return self._clock.monotonic() - self._stepped < AFTER_STEP_SECONDS

    @property
    def available_for(self) -> float:
        """For how many seconds this broker has served with no outage of Redis and no step of its clock."""
        # A commit may be the first to find Redis back, before the lease has been renewed.
        return 0.0 if self._is_away() else self._clock.monotonic() - self._available_since

    def interrupt(self) -> None:
        """Clients could not be served until now."""
        self._available_since = self._clock.monotonic()

    def observe(self, time: float, round_trip: float) -> None:
        """Redis read `time` somewhere in a round trip that has just ended."""
        if self._is_away():
            self.interrupt()
        least, before = time - self._clock.monotonic(), self._offset
        # The offset moves only as far as this proves that it must.
        self._offset = least if before is None else min(max(before, least), least + round_trip)
        if before is not None and abs(self._offset - before) > STEP_SECONDS:
            log.warning("Redis's clock has stepped by %+.0f s", self._offset - before)
            self._stepped = self._clock.monotonic()
            self.interrupt()
