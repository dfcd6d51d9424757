"""The tasks that run one plugin's batches of async calls."""

import asyncio
from collections.abc import Sequence

from redmq_server.clock import Clock
from redmq_server.plugins.calls import PluginCall
from redmq_server.plugins.errors import PluginFault, timed_out

WORKING_TASKS = 64
# Tasks that ran out of time and carry on although they were cancelled.
MAX_STUCK_TASKS = 1024


class TaskPool:
    def __init__(self, limit: float, clock: Clock) -> None:
        self._clock = clock
        self._limit = limit
        self._slots = asyncio.Semaphore(WORKING_TASKS)
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, calls: Sequence[PluginCall]) -> None:
        """Return once every call has a result or an error. A call's time starts when it does."""
        endings = []
        for call in calls:
            # One at a time, so that another connection's batch gets every other slot.
            await self._slots.acquire()
            if len(self._tasks) < WORKING_TASKS + MAX_STUCK_TASKS:
                endings.append(self._start(call))
            else:
                self._slots.release()
                call.fail(
                    PluginFault(f"has {MAX_STUCK_TASKS} calls that took over {self._limit:g} s and will not stop")
                )
        for ending in endings:
            await ending

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _start(self, call: PluginCall) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        ending = loop.create_future()

        def end() -> None:
            if call.done:
                return
            timer.cancel()
            call.seconds, call.done = self._clock.monotonic() - call.started, True
            if call.seconds > self._limit or not task.done():
                call.fail(timed_out(self._limit))
                task.cancel()
            elif task.cancelled():
                call.fail(PluginFault("has been stopped"))
            self._slots.release()
            if not ending.done():
                ending.set_result(None)

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            end()

        call.started = self._clock.monotonic()
        timer = self._clock.call_later(self._limit, end)
        task = loop.create_task(call.run_async())
        task.add_done_callback(ended)
        self._tasks.add(task)
        return ending
