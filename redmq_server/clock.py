"""Time. A part is given a clock and asks no other, so that a test can move it on instead of sleeping."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The machine's clock, with timers on the running event loop."""

    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, seconds: float) -> None:
        await self.wait(asyncio.get_running_loop().create_future(), seconds)

    async def wait(self, future: asyncio.Future[Any], seconds: float) -> bool:
        """Wait for `future`, which goes on if `seconds` pass first. Returns whether it is done."""
        if not future.done():
            woken = asyncio.get_running_loop().create_future()

            def wake(_: object = None) -> None:
                if not woken.done():
                    woken.set_result(None)

            timer = self.call_later(seconds, wake)
            future.add_done_callback(wake)
            try:
                await woken
            finally:
                timer.cancel()
                future.remove_done_callback(wake)
        return future.done()

    async def wait_for(self, work: Awaitable[T], seconds: float) -> T:
        """The result of `work`. After `seconds` it is cancelled, and this raises `TimeoutError`."""
        async with asyncio.timeout(None) as deadline:
            timer = self.call_later(seconds, lambda: deadline.reschedule(0))
            try:
                return await work
            finally:
                timer.cancel()


class AdjustableClock(Clock):
    """It runs like the machine's, and `advance` moves it forward."""

    def __init__(self) -> None:
        self._ahead = 0.0
        self._order = itertools.count()
        self._timers: list[tuple[float, int, _AdjustableTimer]] = []
        self._next: asyncio.TimerHandle | None = None
        self._prune_at = 64

    def monotonic(self) -> float:
        return time.monotonic() + self._ahead

    def time(self) -> float:
        return time.time() + self._ahead

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        if len(self._timers) >= self._prune_at:
            self._timers = sorted(entry for entry in self._timers if entry[2].callback)
            self._prune_at = 2 * len(self._timers) + 64
        heapq.heappush(
            self._timers, (self.monotonic() + seconds, next(self._order), timer := _AdjustableTimer(callback))
        )
        self._arm()
        return timer

    def advance(self, seconds: float) -> None:
        """Jump ahead, and run the timers that are then due. Call it on the event loop."""
        if not seconds >= 0:
            raise ValueError(f"a clock cannot be advanced by {seconds} seconds")
        self._ahead += seconds
        self._run_due()

    def _run_due(self) -> None:
        now = self.monotonic()
        try:
            while self._timers and self._timers[0][0] <= now:
                if callback := heapq.heappop(self._timers)[2].callback:
                    callback()
        finally:
            self._arm()

    def _arm(self) -> None:
        if self._next:
            self._next.cancel()
        if self._timers:
            self._next = asyncio.get_running_loop().call_later(self._timers[0][0] - self.monotonic(), self._run_due)


class _AdjustableTimer:
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None
