"""Single calls, as a command makes them."""

import asyncio
import threading

import pytest

from redmq_server.clock import AdjustableClock
from redmq_server.plugins.errors import PluginFault
from redmq_server.plugins.executor import Executor


def run(scenario, mode):
    """`scenario` is given an executor with a limit of 60 s, and its clock."""
    clock = AdjustableClock()
    executor = Executor("test", mode, 60, clock, interrupts=False)
    try:
        asyncio.run(asyncio.wait_for(scenario(executor, clock), 30))
    finally:
        executor.close()


def test_a_thread_that_overruns_fails_its_caller_and_is_left_to_finish():
    started, release, finished = threading.Event(), threading.Event(), threading.Event()

    def slow():
        started.set()
        release.wait(30)
        finished.set()

    async def scenario(executor, clock):
        call = asyncio.create_task(executor.run(slow))
        await asyncio.to_thread(started.wait, 30)
        clock.advance(61)
        with pytest.raises(PluginFault, match="took over 60 s"):
            await call
        assert await executor.run(lambda: "next") == "next"
        release.set()
        assert await asyncio.to_thread(finished.wait, 10)

    run(scenario, "threads")


def test_a_call_whose_caller_has_gone_holds_up_no_other():
    started, release = threading.Event(), threading.Event()

    async def scenario(executor, clock):
        call = asyncio.create_task(executor.run(lambda: started.set() or release.wait(60)))
        await asyncio.to_thread(started.wait, 30)
        call.cancel()
        await asyncio.wait([call])
        assert await executor.run(lambda: "next") == "next"
        release.set()

    run(scenario, "threads")


def test_async_code_that_overruns_is_cancelled():
    async def scenario(executor, clock):
        never = asyncio.Future()
        call = asyncio.create_task(executor.run(lambda: never))
        await asyncio.sleep(0)
        clock.advance(61)
        with pytest.raises(PluginFault, match="took over 60 s"):
            await call
        assert never.cancelled()

    run(scenario, "async")


@pytest.mark.parametrize("mode", ["inline", "threads"])
def test_a_plugins_own_timeout_is_not_taken_for_the_limit(mode):
    def fails():
        raise TimeoutError("the plugin's own")

    async def scenario(executor, clock):
        with pytest.raises(TimeoutError, match="own"):
            await executor.run(fails)

    run(scenario, mode)
