"""Brokers on a Redis whose disk stalls, or whose clock steps."""

import contextlib
import time

import pytest

from tests.chaos.machine import Machine, build_library
from tests.support.channels import fill, wait_for_messages, waiting
from tests.support.redis import RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until

pytestmark = pytest.mark.slow

HOUR = 3600


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, 1, ())


@pytest.fixture
def redis(machine, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", build_library(tmp_path))
            redis = stack.enter_context(RedisServer(tmp_path))
        yield redis


@pytest.fixture
def broker(redis, tmp_path):
    with Server(tmp_path / "broker", redis=redis) as broker:
        yield broker


@pytest.mark.parametrize(("stall", "seconds"), [(0, 5), (2.2, 12)])
def test_a_killed_brokers_messages_are_soon_back(machine, redis, broker, start_server, connect, stall, seconds):
    victim = start_server(redis=redis)
    client, other = connect(victim, broker), connect(broker).channel("jobs")
    fill(client, "jobs", 1)
    assert client.channel("jobs").receive(30)
    with machine.slow_syncs(stall, gap=7 - stall):
        victim.kill()
        assert other.receive(seconds)


def test_times_follow_a_clock_that_steps_forward_and_back(machine, broker, connect):
    client = connect(broker)

    def stamp_is_ahead_by(seconds):
        client.send("now", "stamps")
        [message] = client.peek("stamps")
        client.purge("stamps")
        return abs(message.time - time.time() - seconds) < 60

    client.channel("jobs", ttl=2)
    for ahead in (HOUR, 0):
        machine.set_clock(ahead)
        wait_until(lambda: stamp_is_ahead_by(ahead), timeout=10)  # noqa: B023
        client.send(ahead, "jobs")
        client.send(ahead, "stamps", ttl=2)
        for name in ("jobs.dead", "stamps.dead"):
            wait_for_messages(client, name, 1)
            assert waiting(client, name) == [ahead]
            client.purge(name)
