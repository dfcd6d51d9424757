"""Restarting and stopping a child process, on a clock that the test moves."""

import asyncio
import signal

import pytest

from redmq_server.clock import AdjustableClock
from redmq_server.model.errors import StartupError
from redmq_server.service.supervision import cancel, end, keep_running


class SkippingClock(AdjustableClock):
    def __init__(self):
        super().__init__()
        self.pauses = []

    async def sleep(self, seconds):
        self.pauses.append(seconds)
        self.advance(seconds)


def test_the_pause_between_failed_restarts_doubles_up_to_five_seconds():
    async def run():
        clock, restarted = SkippingClock(), asyncio.Future()

        async def launch():
            if len(clock.pauses) < 8:
                raise StartupError("not yet")
            restarted.set_result(await asyncio.create_subprocess_exec("sleep", "60"))
            return restarted.result()

        first = await asyncio.create_subprocess_exec("false")
        supervisor = asyncio.create_task(keep_running("It", first, launch, clock))
        process = await restarted
        await cancel(supervisor)
        await end("It", process, 30, clock)
        return clock.pauses

    assert asyncio.run(run()) == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5])


def test_a_process_that_ignores_the_request_to_stop_is_killed_once_its_time_is_up():
    async def run():
        clock = AdjustableClock()
        script = "trap '' TERM; echo; exec sleep 60"
        process = await asyncio.create_subprocess_shell(script, stdout=asyncio.subprocess.PIPE)
        await process.stdout.readline()
        asyncio.get_running_loop().call_soon(clock.advance, 3600)
        await end("It", process, 3600, clock)
        return process.returncode

    assert asyncio.run(run()) == -signal.SIGKILL
