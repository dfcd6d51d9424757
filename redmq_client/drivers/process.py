"""What concerns the whole process: fork() and SIGTERM."""

import contextlib
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol


class _Forkable(Protocol):
    def forked(self) -> None: ...


_drivers: "weakref.WeakSet[_Forkable]" = weakref.WeakSet()


def follow_forks(driver: _Forkable) -> None:
    _drivers.add(driver)


def _after_fork() -> None:
    for driver in list(_drivers):
        driver.forked()


os.register_at_fork(after_in_child=_after_fork)


class _Termination:
    """One SIGTERM handler for all the worker loops that are running."""

    def __init__(self) -> None:
        self._stops: list[Callable[[], None]] = []
        self._previous: Any = None
        self._installs = 0
        self._signalled = False

    @contextlib.contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """Call `stop` at SIGTERM. The application's own handler, if it has one, runs after the loops have ended.

        Only the main thread can install a handler. A loop in another thread is stopped while one is installed.
        """
        main = threading.current_thread() is threading.main_thread()
        self._stops.append(stop)
        if main:
            if not self._installs:
                self._previous = signal.signal(signal.SIGTERM, self._handle)
            self._installs += 1
        try:
            if self._signalled:
                stop()
            yield
        finally:
            self._stops.remove(stop)
            if main:
                self._installs -= 1
                if not self._installs:
                    self._uninstall()

    def _handle(self, *_: object) -> None:
        self._signalled = True
        for stop in list(self._stops):
            stop()

    def _uninstall(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self._previous or signal.SIG_DFL)
        signalled, self._signalled = self._signalled, False
        if signalled and callable(self._previous):
            self._previous(signal.SIGTERM, None)


stopping_on_sigterm = _Termination().stopping
