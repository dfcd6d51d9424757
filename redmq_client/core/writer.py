"""What is on its way to the socket, and the lock that guards it and the rest of the core."""

import threading
from collections import deque
from collections.abc import Callable

from redmq_client.core.operation import Driver


class Writer:
    def __init__(self, driver: Driver) -> None:
        self.flush = driver.flush
        self._flush_soon = driver.flush_soon
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.output = bytearray()
        self._deferred: deque[Callable[[], None]] = deque()

    def defer(self, write: Callable[[], None]) -> None:
        """Have `write` called soon, under the lock. This needs no lock itself."""
        self._deferred.append(write)
        self._flush_soon()

    def run_deferred(self) -> None:
        while self._deferred:
            self._deferred.popleft()()
