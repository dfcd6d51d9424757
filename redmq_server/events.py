"""Work that waits for the end of the present socket event, and not for another turn of the event loop.

A send needs two such steps: starting its commit, and writing its confirm. Neither may run in the middle of the code
that asks for it, and `call_soon` would put a poll of every socket in front of each.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Event(threading.local):
    # What is to follow the event that this thread is handling, if it is handling one.
    callbacks: list[Callable[[], object]] | None = None


_event = _Event()


def handle_event(handler: Callable[[T], object], value: T) -> None:
    """Call `handler`, and then all that it passed to `call_after_event`."""
    callbacks: list[Callable[[], object]] = []
    _event.callbacks = callbacks
    try:
        handler(value)
    finally:
        for callback in callbacks:
            try:
                callback()
            except Exception:
                log.exception("Work that followed a socket event failed")
        _event.callbacks = None


def call_after_event(callback: Callable[[], object]) -> None:
    if (callbacks := _event.callbacks) is None:
        asyncio.get_running_loop().call_soon(callback)
    else:
        callbacks.append(callback)


class Trigger:
    """Starts `action` whenever it is set, one run at a time. A run calls `clear` as it takes its work, and `done`."""

    def __init__(self) -> None:
        self.action: Callable[[], object] = lambda: None
        self._is_set = self._running = False

    def set(self) -> None:
        self._is_set = True
        if not self._running:
            self._running = True
            call_after_event(self.action)

    def clear(self) -> None:
        self._is_set = False

    def done(self, *, promptly: bool = False) -> None:
        """A run that waited for nothing must not be followed `promptly`, or no socket would be read meanwhile."""
        if not self._is_set:
            self._running = False
        elif promptly:
            call_after_event(self.action)
        else:
            asyncio.get_running_loop().call_soon(self.action)
