"""Heartbeats in both directions."""

from collections.abc import Callable

from redmq_server.clock import Clock, Timer

# Two whole intervals, counted in the halves at which a heartbeat is due.
SILENT_TICKS = 4


class Heartbeat:
    """The connection sets `heard` and `wrote`. `listening` says whether the peer's silence is the peer's doing."""

    def __init__(
        self, clock: Clock, beat: Callable[[], None], listening: Callable[[], bool], dead: Callable[[], None]
    ) -> None:
        self.heard = self.wrote = False
        self._clock = clock
        self._beat = beat
        self._listening = listening
        self._dead = dead
        self._silent = 0
        self._timer: Timer | None = None

    def start(self, seconds: int) -> None:
        if seconds:
            self._timer = self._clock.call_later(seconds / 2, lambda: self._tick(seconds))

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _tick(self, seconds: int) -> None:
        self._silent = 0 if self.heard or not self._listening() else self._silent + 1
        if self._silent > SILENT_TICKS:
            self._dead()
            return
        if not self.wrote:
            self._beat()
        self.heard = self.wrote = False
        self.start(seconds)
