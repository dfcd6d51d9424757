"""Handlers that wait, overrun or never return. Barriers and events, not stopwatches, show what ran together."""

import asyncio
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from redmq_client.protocol.errors import RouteError
from redmq_server import Channel, Exchange
from redmq_server.routing import tasks, threads
from tests.routing.rig import make_send, names
from tests.support.wait import wait_until

LIMIT = 0.5


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(params=["threads", "async"])
def sleepy(request, make_rig):
    """A rig whose handler `p` waits for as many seconds as the key says, and then routes on to any `then` header."""

    def result(address, message):
        then = message.headers.get("then")
        return {address: [Exchange(f"p@{address.key}0") if then else Channel(address)]}

    def blocking(self, address, message):
        time.sleep(float(address.key))
        return result(address, message)

    async def awaiting(self, address, message):
        await asyncio.sleep(float(address.key))
        return result(address, message)

    return make_rig(type("p", (), {"route": awaiting if request.param == "async" else blocking}), route_seconds=LIMIT)


def outcomes(routes):
    return [str(route) if isinstance(route, RouteError) else names(route)[0] for route in routes]


def route_threads(name):
    return [thread for thread in threading.enumerate() if thread.name == f"route-{name}"]


def test_a_call_that_overruns_fails_alone(sleepy):
    routes = sleepy.run(sleepy.route_batch([make_send(f"p@{key}") for key in ("0", "3", "0.0", "3", "0.01")]))
    late = "the handler 'p' took over 0.5 s"
    assert outcomes(routes) == ["0", late, "0.0", late, "0.01"]
    assert sleepy.reaches("p@0") == ["0"]


def test_the_limit_is_for_each_message_not_for_the_batch(sleepy):
    routes = sleepy.run(sleepy.route_batch([make_send("p@0.05")] * 800))
    assert set(outcomes(routes)) == {"0.05"}


def test_the_limit_covers_all_of_a_handlers_calls_for_one_message(sleepy):
    with pytest.raises(RouteError, match=r"took over 0\.5 s"):
        sleepy.route("p@0.2", headers={"then": True})


def test_the_calls_of_one_batch_wait_side_by_side(make_rig):
    barrier = threading.Barrier(threads.WORKING_THREADS, timeout=30)

    class p:
        def route(self, address, message):
            barrier.wait()
            return {address: [Channel(address)]}

    rig = make_rig(p, route_seconds=60)
    keys = [str(number) for number in range(2 * barrier.parties)]
    assert outcomes(rig.run(rig.route_batch([make_send(f"p@{key}") for key in keys]))) == keys


def test_a_long_batch_does_not_hold_up_another_connections_send(sleepy):
    async def overtake():
        long = asyncio.create_task(sleepy.route_batch([make_send("p@0.05")] * 20_000))
        await asyncio.sleep(0.1)
        routes = await sleepy.route_batch([make_send("p@0")])
        assert not long.done()
        long.cancel()
        await asyncio.wait([long])
        return routes

    assert outcomes(sleepy.run(overtake())) == ["0"]


def test_stuck_threads_are_bounded_and_stop_no_other_handler_and_the_handler_recovers(make_rig, release):
    class stuck:
        def route(self, address, message):
            release.wait(120)
            return {address: [Channel(address)]}

    class fine:
        def route(self, address, message):
            return {address: [Channel(address)]}

    rig = make_rig(stuck, fine, route_seconds=LIMIT)
    errors = outcomes(rig.run(rig.route_batch([make_send("stuck@a")] * 500)))
    assert set(errors) == {
        "the handler 'stuck' took over 0.5 s",
        "the handler 'stuck' has 64 threads stuck in calls that took over 0.5 s",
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

    rig = make_rig(spins, route_seconds=1)
    with pytest.raises(RouteError, match="took over"):
        rig.route("spins@a")
    assert ended.wait(30)
    assert min(intervals) < usual
    rig.run(asyncio.sleep(5 * threads.WATCH_SECONDS))
    assert sys.getswitchinterval() == usual


def test_tasks_that_ignore_cancellation_are_bounded(make_rig, release, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_STUCK_TASKS", 10)

    class deaf:
        async def route(self, address, message):
            while not release.is_set():
                try:
                    await asyncio.sleep(60)
                except asyncio.CancelledError:
                    pass

    rig = make_rig(deaf, route_seconds=0.05)
    errors = outcomes(rig.run(rig.route_batch([make_send("deaf@a")] * 200)))
    release.set()
    assert errors.count("the handler 'deaf' took over 0.05 s") == tasks.WORKING_TASKS + 10
    assert "will not stop" in errors[-1]


def test_a_stuck_thread_does_not_keep_the_process_alive():
    program = """
import time
from tests.routing.rig import Rig, make_send

class stuck:
    def route(self, address, message):
        time.sleep(1000)

with Rig(stuck, route_seconds=0.05) as rig:
    print(*rig.run(rig.route_batch([make_send("stuck@a")])))
"""
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, timeout=60, check=True)
    assert b"took over" in ended.stdout
