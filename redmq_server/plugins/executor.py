"""Where and for how long a plugin's code runs, be it a handler's `route` or a command's `run`."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from redmq_server.clock import Clock
from redmq_server.plugins.calls import FunctionCall, PluginCall
from redmq_server.plugins.errors import timed_out
from redmq_server.plugins.tasks import TaskPool
from redmq_server.plugins.threads import ThreadPool

Mode = Literal["inline", "async", "threads"]


def mode_of(method: Callable[..., Any], pure: bool) -> Mode:
    if pure:
        return "inline"
    return "async" if inspect.iscoroutinefunction(method) else "threads"


class Executor:
    """Each plugin has its own, so one that is stuck holds up no other.

    `interrupts` says whether a thread that runs out of time has an exception raised in it. That is safe only for
    code that changes nothing.
    """

    def __init__(self, name: str, mode: Mode, seconds: float, clock: Clock, *, interrupts: bool) -> None:
        self.mode = mode
        self._seconds = seconds
        self._clock = clock
        self._pool: ThreadPool | TaskPool | None = None
        if mode == "threads":
            self._pool = ThreadPool(name, seconds, clock, interrupts)
        elif mode == "async":
            self._pool = TaskPool(seconds, clock)

    async def run_batch(self, calls: Sequence[PluginCall]) -> None:
        """Run calls that are not inline, side by side. Each has the time limit to itself, from when it starts."""
        assert self._pool
        await self._pool.run(calls)

    async def run(self, function: Callable[[], Any]) -> Any:
        """The result of one call, awaited if it can be. The time limit covers that, and any wait for a thread.

        Async code runs in the caller's own task, so it is cancelled with the caller and never waits for a slot.
        """

        async def result() -> tuple[Any, TimeoutError | None]:
            try:
                value = await self._in_thread(function) if self.mode == "threads" else function()
                return await value if inspect.isawaitable(value) else value, None
            except TimeoutError as error:
                # The plugin's own, which must not be taken for the time limit.
                return None, error

        try:
            value, error = await self._clock.wait_for(result(), self._seconds)
        except TimeoutError:
            raise timed_out(self._seconds) from None
        if error:
            raise error
        return value

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        await self.run_batch([call := FunctionCall(function)])
        if call.error is not None:
            raise call.error
        return call.result


async def run_once(
    name: str, function: Callable[[], Any], seconds: float, clock: Clock
) -> tuple[Any, BaseException | None]:
    """The result or the error of a call that may block, which has a thread only for as long as it runs."""
    executor = Executor(name, mode_of(function, pure=False), seconds, clock, interrupts=True)
    try:
        return await executor.run(function), None
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        return None, error
    finally:
        executor.close()
