"""What the private Redis and the workers share: being restarted, and being stopped."""

import asyncio
import contextlib
import logging
import signal
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
# A process that lasted this long was not crashing in a loop.
STEADY_SECONDS = 10.0


async def keep_running(name: str, process: Process, launch: Callable[[], Awaitable[Process]], clock: Clock) -> None:
    """Replace `process` each time that it ends, until cancelled."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        started = clock.monotonic()
        status = await process.wait()
        log.error("%s %s; restarting it", name, describe_exit(status))
        if clock.monotonic() - started > STEADY_SECONDS:
            pause = FIRST_PAUSE_SECONDS
        while process.returncode is not None:
            await clock.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            try:
                process = await launch()
            except (StartupError, OSError) as error:
                log.error("%s did not restart: %s", name, error)
        log.info("%s is running again, as process %d", name, process.pid)


async def end(name: str, process: Process, timeout_seconds: float, clock: Clock) -> None:
    """Ask `process` to stop, and kill it if it does not."""
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await clock.wait_for(process.wait(), timeout_seconds)
        except TimeoutError:
            log.warning("%s did not stop within %g s; killing it", name, timeout_seconds)
            process.kill()
    await process.wait()


async def cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def describe_exit(status: int) -> str:
    return f"ended with status {status}" if status >= 0 else f"was ended by a signal ({signal.strsignal(-status)})"
