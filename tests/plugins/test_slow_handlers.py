"""Handlers that wait, overrun or never return. Barriers and events, not stopwatches, show what ran together."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from redmq_client.protocol.errors import RouteError
from redmq_server import Channel, Exchange
from redmq_server.plugins import tasks, threads
from tests.routing.rig import make_send, names
from tests.support.wait import wait_until

# Far longer than any test runs, so only moving the clock reaches it.
LIMIT = 500


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(params=["threads", "async"])
def gated(request, make_rig, release):
    """A rig whose handler `p` waits if the key starts with `wait`, and then routes on to any `then` header.

    Each call that waits puts an event in `rig.waiting`. Setting that lets it go on.
    """
    waiting = []

    def gate(address):
        if release.is_set() or not address.key.startswith("wait"):
            return None
        waiting.append(event := threading.Event())
        return event

    def result(address, message):
        then = message.headers.get("then")
        return {address: [Exchange(f"p@{address.key}0") if then else Channel(address)]}

    def blocking(self, address, message):
        event = gate(address)
        while event and not (event.wait(0.01) or release.is_set()):
            pass
        return result(address, message)

    async def awaiting(self, address, message):
        event = gate(address)
        while event and not event.is_set():
            await asyncio.sleep(0.001)
        return result(address, message)

    rig = make_rig(type("p", (), {"route": awaiting if request.param == "async" else blocking}), route_seconds=LIMIT)
    rig.waiting = waiting
    return rig


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


def outcomes(routes):
    return [str(route) if isinstance(route, RouteError) else names(route)[0] for route in routes]


def route_threads(name):
    return [thread for thread in threading.enumerate() if thread.name == f"route-{name}"]


def test_a_call_that_overruns_fails_alone(gated):
    async def overrun():
        sends = [make_send(f"p@{key}") for key in ("wait", "wait.a", "wait")]
        routing = asyncio.create_task(gated.route_batch([make_send("p@first"), *sends]))
        await until(lambda: len(gated.waiting) == 3)
        gated.clock.advance(LIMIT + 1)
        return await routing

    assert outcomes(gated.run(overrun())) == ["first", *["the handler 'p' took over 500 s"] * 3]
    assert gated.reaches("p@a") == ["a"]


def test_the_limit_is_for_each_message_not_for_the_batch(gated):
    """More calls than may run at once, so the batch lasts for longer than the limit, and no call does."""
    at_once = {"threads": threads.WORKING_THREADS, "async": tasks.WORKING_TASKS}[gated.statistics("p")["mode"]]

    async def in_waves():
        routing = asyncio.create_task(gated.route_batch([make_send("p@wait")] * 3 * at_once))
        for _ in range(3):
            await until(lambda: len(gated.waiting) == at_once)
            gated.clock.advance(0.6 * LIMIT)
            for event in [gated.waiting.pop() for _ in range(at_once)]:
                event.set()
        return await routing

    assert set(outcomes(gated.run(in_waves()))) == {"wait"}


def test_the_limit_covers_all_of_a_handlers_calls_for_one_message(gated):
    async def twice():
        routing = asyncio.create_task(gated.route_batch([make_send("p@wait", headers={"then": True})]))
        for _ in range(2):
            await until(lambda: gated.waiting)
            gated.clock.advance(0.6 * LIMIT)
            gated.waiting.pop().set()
        return await routing

    assert outcomes(gated.run(twice())) == ["the handler 'p' took over 500 s"]


def test_the_calls_of_one_batch_wait_side_by_side(make_rig):
    barrier = threading.Barrier(threads.WORKING_THREADS, timeout=30)

    class p:
        def route(self, address, message):
            barrier.wait()
            return {address: [Channel(address)]}

    rig = make_rig(p, route_seconds=60)
    keys = [str(number) for number in range(2 * barrier.parties)]
    assert outcomes(rig.run(rig.route_batch([make_send(f"p@{key}") for key in keys]))) == keys


def test_a_long_batch_does_not_hold_up_another_connections_send(gated):
    async def overtake():
        long = asyncio.create_task(gated.route_batch([make_send("p@wait")] * 20_000))
        await until(lambda: gated.waiting)
        short = asyncio.create_task(gated.route_batch([make_send("p@a")]))
        while not await gated.clock.wait(short, 0.01):
            if gated.waiting:
                gated.waiting.pop().set()
        assert not long.done()
        long.cancel()
        await asyncio.wait([long])
        return short.result()

    assert outcomes(gated.run(overtake())) == ["a"]


def test_stuck_threads_are_bounded_and_stop_no_other_handler_and_the_handler_recovers(make_rig, release):
    class stuck:
        def route(self, address, message):
            release.wait(120)
            return {address: [Channel(address)]}

    class fine:
        def route(self, address, message):
            return {address: [Channel(address)]}

    rig = make_rig(stuck, fine, route_seconds=LIMIT)
    errors = outcomes(rig.run_hurried(rig.route_batch([make_send("stuck@a")] * 500), lambda: True, LIMIT))
    assert set(errors) == {
        "the handler 'stuck' took over 500 s",
        "the handler 'stuck' has 64 threads stuck in calls that took over 500 s",
    }
    assert len(route_threads("stuck")) == threads.MAX_THREADS
    assert rig.reaches("fine@a") == ["a"]
    with pytest.raises(RouteError, match="threads stuck"):
        rig.route("stuck@a")
    release.set()
    wait_until(lambda: not route_threads("stuck"))
    assert rig.reaches("stuck@a") == ["a"]


def test_an_endless_loop_gives_way_to_the_reactor_and_is_ended(make_rig, release):
    usual, intervals = sys.getswitchinterval(), set()
    ended = threading.Event()

    class spins:
        def route(self, address, message):
            try:
                while not release.is_set():
                    intervals.add(sys.getswitchinterval())
            finally:
                ended.set()

    rig = make_rig(spins, route_seconds=LIMIT)
    routes = rig.run_hurried(rig.route_batch([make_send("spins@a")]), lambda: intervals - {usual}, LIMIT)
    assert outcomes(routes) == ["the handler 'spins' took over 500 s"]
    assert ended.wait(30)
    assert min(intervals) < usual
    rig.run(until(lambda: sys.getswitchinterval() == usual))


def test_tasks_that_ignore_cancellation_are_bounded(make_rig, release, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_STUCK_TASKS", 10)

    class deaf:
        async def route(self, address, message):
            while not release.is_set():
                try:
                    await asyncio.sleep(60)
                except asyncio.CancelledError:
                    pass

    rig = make_rig(deaf, route_seconds=LIMIT)
    errors = outcomes(rig.run_hurried(rig.route_batch([make_send("deaf@a")] * 200), lambda: True, LIMIT))
    release.set()
    assert errors.count("the handler 'deaf' took over 500 s") == tasks.WORKING_TASKS + 10
    assert "will not stop" in errors[-1]


def test_a_stuck_thread_does_not_keep_the_process_alive():
    program = """
import time
from tests.routing.rig import Rig, make_send

class stuck:
    def route(self, address, message):
        time.sleep(1000)

with Rig(stuck) as rig:
    print(*rig.run_hurried(rig.route_batch([make_send("stuck@a")]), lambda: True, 5))
"""
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, timeout=60, check=True)
    assert b"took over" in ended.stdout
