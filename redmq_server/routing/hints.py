"""A share of the reactor's time for work that only makes an error more helpful."""

from collections.abc import Callable
from time import thread_time

from redmq_server.clock import Clock

SHARE = 0.05
# Unused time is saved up for this long.
SAVING_SECONDS = 2.0


class HintLimiter:
    """Hints are slow to find and anyone who may send can ask for them, so in a flood some errors go without."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._spent_until = 0.0

    def hint(self, find: Callable[[], str | None]) -> str | None:
        now = self._clock.monotonic()
        if now < self._spent_until:
            return None
        started = thread_time()
        found = find()
        self._spent_until = max(self._spent_until, now - SAVING_SECONDS) + (thread_time() - started) / SHARE
        return found
