"""The bound on a request's wait for Redis."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from redmq_client.protocol.errors import Unavailable
from redmq_server.clock import Clock
from redmq_server.tasks import Tasks, ignore_failure

T = TypeVar("T")


class RedisTimeout:
    """It counts Redis's silence, not the whole wait, so that a long queue on a healthy Redis fails nobody."""

    def __init__(self, seconds: float, beat_seconds: float, tasks: Tasks, clock: Clock) -> None:
        self.seconds = seconds
        self._beat_seconds = beat_seconds
        self._tasks = tasks
        self._clock = clock
        # When Redis last renewed the lease, which it is asked to every `beat_seconds`.
        self.heard = clock.monotonic()
        # When each commit in flight began.
        self.commits: dict[object, float] = {}

    @property
    def silent_since(self) -> float:
        """When Redis last showed that all of it works, on the monotonic clock."""
        return min(self.heard, *self.commits.values()) if self.commits else self.heard

    def is_overdue(self, seconds: float) -> bool:
        """Whether Redis is more than `seconds` late in showing that."""
        return self._clock.monotonic() - self.silent_since > self._beat_seconds + seconds

    def is_lease_overdue(self, seconds: float) -> bool:
        return self._clock.monotonic() - self.heard > self._beat_seconds + seconds

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await self.wait(self._tasks.spawn(work))

    async def wait(self, work: Awaitable[T]) -> T:
        """The result of `work`, which goes on even if this gives up."""
        future = asyncio.ensure_future(work)
        started = self._clock.monotonic()
        while not future.done():
            left = max(started, self.silent_since) + self.seconds - self._clock.monotonic()
            if left <= 0:
                future.add_done_callback(ignore_failure)
                raise self.error()
            await self._clock.wait(future, left)
        return future.result()

    def error(self) -> Unavailable:
        return Unavailable(f"Redis has not answered for {self.seconds:g} s")
