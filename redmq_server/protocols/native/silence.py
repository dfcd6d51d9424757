"""Noticing a multiplexed client whose program has stopped running, though its kernel keeps the connection open."""

from collections.abc import Callable

from redmq_client.protocol.wire import RECALL_SECONDS
from redmq_server.clock import Clock, Timer

_LOOK_SECONDS = 1.0


class SilenceWatch:
    """Calls `silent` once the client has shown no life for `RECALL_SECONDS`, all the while `matters()`.

    It counts looks, not seconds, so that time which the broker itself spent stalled is not held against the client.
    Nor is time for which `muffled()`: what the client has said is then stuck in line.
    """

    def __init__(
        self, clock: Clock, matters: Callable[[], bool], muffled: Callable[[], bool], silent: Callable[[], None]
    ) -> None:
        self._clock = clock
        self._matters = matters
        self._muffled = muffled
        self._silent = silent
        self._timer: Timer | None = None
        self._looks = 0

    def start(self) -> None:
        if self._timer is None:
            self._looks = 0
            self._timer = self._clock.call_later(_LOOK_SECONDS, self._look)

    def heard(self) -> None:
        self._looks = 0

    def _look(self) -> None:
        self._timer = None
        if not self._matters():
            return
        self._looks = 0 if self._muffled() else self._looks + 1
        if self._looks * _LOOK_SECONDS >= RECALL_SECONDS:
            self._silent()
        else:
            self._timer = self._clock.call_later(_LOOK_SECONDS, self._look)
