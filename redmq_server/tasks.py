"""Background work, futures, and signals from one part to those that are built on it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar, TypeVarTuple

from redmq_client.protocol.errors import RedMQError

log = logging.getLogger(__name__)
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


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


class Signal(Generic[*Arguments]):
    """An event that a part announces without knowing who needs it. Observers run at once, in the order they came."""

    def __init__(self) -> None:
        self._observers: list[Callable[[*Arguments], object]] = []

    def connect(self, observer: Callable[[*Arguments], object]) -> None:
        self._observers.append(observer)

    def emit(self, *arguments: *Arguments) -> None:
        for observer in self._observers:
            observer(*arguments)


class Countdown:
    """Calls `finished` each time that all that was added is done."""

    __slots__ = ("_count", "_finished")

    def __init__(self, finished: Callable[[], None]) -> None:
        self._finished = finished
        self._count = 0

    def add(self) -> None:
        self._count += 1

    def done(self) -> None:
        self._count -= 1
        if not self._count:
            self._finished()


def tell(callback: Callable[[*Arguments], object], *arguments: *Arguments) -> bool:
    """Call a front end, whose fault must not cut short work for other connections. Returns whether it coped."""
    try:
        callback(*arguments)
    except Exception:
        log.exception("A front end failed")
        return False
    return True


def new_future() -> asyncio.Future[Any]:
    """A future that may fail after its last waiter has gone."""
    future = asyncio.get_running_loop().create_future()
    future.add_done_callback(ignore_failure)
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


def ignore_failure(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()
