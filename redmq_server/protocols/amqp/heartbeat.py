"""Heartbeats in both directions."""

import asyncio
from collections.abc import Callable

# Two whole intervals, counted in the halves at which a heartbeat is due.
SILENT_TICKS = 4


class Heartbeat:
    """The connection sets `heard` and `wrote`. `listening` says whether the peer's silence is the peer's doing."""

    def __init__(self, beat: Callable[[], None], listening: Callable[[], bool], dead: Callable[[], None]) -> None:
        self.heard = self.wrote = False
        self._beat = beat
        self._listening = listening
        self._dead = dead
        self._silent = 0
        self._timer: asyncio.TimerHandle | None = None

    def start(self, seconds: int) -> None:
        if seconds:
            self._timer = asyncio.get_running_loop().call_later(seconds / 2, self._tick, seconds)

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
