"""SIGHUP, which asks for the plugins to be reloaded."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Iterator

_came_early = False


def keep_hangups() -> None:
    """From now on SIGHUP does not end the process. One that comes during start-up is acted on after it."""

    def note(*_: object) -> None:
        global _came_early  # noqa: PLW0603 (a signal is the whole process's)
        _came_early = True

    signal.signal(signal.SIGHUP, note)


@contextlib.contextmanager
def on_hangup(action: Callable[[], object]) -> Iterator[None]:
    """asyncio's own `add_signal_handler` would take the process's one wake-up socket from Twisted."""
    loop = asyncio.get_running_loop()
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(action))
    if _came_early:
        loop.call_soon(action)
    try:
        yield
    finally:
        keep_hangups()
