"""Background work, and bounded waits for it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from redmq_client.protocol.errors import RedMQError, Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """Keeps tasks alive, logs their failures, and cancels them at shutdown."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        # A RedMQError is an answer for whoever awaits the task. Anything else is a fault.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, RedMQError):
            log.error("Background work failed", exc_info=error)


class Patience:
    """Bounds a request's wait by Redis's silence, so that a long queue on a healthy Redis fails nobody."""

    def __init__(self, seconds: float, silent_since: Callable[[], float]) -> None:
        self._seconds = seconds
        self._silent_since = silent_since

    async def wait(self, work: Awaitable[T]) -> T:
        """The result of `work`, which goes on even if this gives up."""
        future = asyncio.ensure_future(work)
        started = time.monotonic()
        while not future.done():
            left = max(started, self._silent_since()) + self._seconds - time.monotonic()
            if left <= 0:
                future.add_done_callback(_ignore)
                raise Unavailable(f"Redis has not answered for {self._seconds:g} s")
            await asyncio.wait([future], timeout=left)
        return future.result()


def new_future() -> asyncio.Future[Any]:
    """A future that may fail after its last waiter has gone."""
    future = asyncio.get_running_loop().create_future()
    future.add_done_callback(_ignore)
    return future


def resolve(futures: list[asyncio.Future[Any]], outcome: object) -> None:
    for future in futures:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
    futures.clear()


def _ignore(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
