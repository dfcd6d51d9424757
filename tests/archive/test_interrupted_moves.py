"""A move is cut short at each of its steps. Nothing is lost, doubled or reordered, and no orphan stays."""

import threading

import pytest

from redmq_client import Client
from tests.archive.backlog import archived, drain, files, indexed, send, wait_until_empty, wait_until_tidy
from tests.support.channels import listed
from tests.support.proxy import Proxy
from tests.support.wait import wait_until

# Enough to pass half of Redis, and not to fill it while nothing moves.
COUNT = 2000
# What only that step's call has in it.
STEPS = {"plan": b'"turn":', "swap": b'"source":"', "restore": b'.seg","count":'}
KINDS = {"plain": {}, "ranked": {"priority": 1}}


class Gate(Proxy):
    """Holds the first request that has `mark` in it, or with `applied` its reply, until `release`."""

    def __init__(self, target_port):
        self.reached, self.release = threading.Event(), threading.Event()
        self._mark = self._withheld = None
        self._servers = {}
        super().__init__(target_port)
        self.url = f"redis://127.0.0.1:{self.port}"

    def hold(self, mark, *, applied):
        self._mark, self._applied = mark, applied

    def _pass_requests(self, client, server, sprung):
        self._servers[client] = server
        super()._pass_requests(client, server, sprung)

    def _receive(self, source):
        data = super()._receive(source)
        if source in self._servers and self._mark and self._mark in data:
            self._mark, self._withheld = None, self._servers[source] if self._applied else source
        if source is self._withheld:
            self._withheld = None
            self.reached.set()
            self.release.wait(90)
        return data


@pytest.fixture
def gate(redis):
    with Gate(redis.port) as gate:
        yield gate
        gate.release.set()


def reach(step, server, gate, redis, options):
    """Fill a channel, and have the broker come to the gate. Returns how many messages were taken for that."""
    taken = 0
    redis.command("CONFIG", "SET", "maxmemory", "64mb")
    with Client(server.url) as client:
        send(client, "jobs", range(COUNT), **options)
        redis.command("CONFIG", "SET", "maxmemory", "14mb")
        if step == "restore":
            wait_until(lambda: archived(client, "jobs") and redis.info("memory")["used_memory"] < 7 * 2**20)
            while not gate.reached.is_set():
                assert drain(client, "jobs", 10) == list(range(taken, taken + 10))
                taken += 10
    assert gate.reached.wait(30)
    return taken


@pytest.mark.parametrize(
    ("step", "applied", "kind"),
    [
        pytest.param("plan", True, "plain", marks=pytest.mark.slow),
        ("swap", False, "plain"),
        pytest.param("swap", False, "ranked", marks=pytest.mark.slow),
        pytest.param("swap", True, "plain", marks=pytest.mark.slow),
        pytest.param("restore", False, "plain", marks=pytest.mark.slow),
        pytest.param("restore", False, "ranked", marks=pytest.mark.slow),
        pytest.param("restore", True, "plain", marks=pytest.mark.slow),
    ],
)
def test_another_broker_carries_on_from_a_killed_one(gate, start_broker, redis, folder, step, applied, kind):
    first = start_broker(gate.url)
    gate.hold(STEPS[step], applied=applied)
    taken = reach(step, first, gate, redis, KINDS[kind])
    if step == "swap" and not applied:
        assert files(folder) and all(score < 0 for score in indexed(redis.client()).values())
    first.kill()
    with Client(start_broker().url) as client:
        wait_until_tidy(redis.client(), folder)
        # What the network still had of the dead broker's arrives late.
        gate.release.set()
        assert drain(client, "jobs", COUNT - taken) == list(range(taken, COUNT))
        assert listed(client, "jobs")["ready"] == 0
    wait_until_empty(redis.client(), folder)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["swap", "restore"])
def test_a_frozen_broker_changes_nothing_when_it_wakes(gate, start_broker, redis, folder, step):
    first = start_broker(gate.url)
    gate.hold(STEPS[step], applied=False)
    taken = reach(step, first, gate, redis, {})
    first.pause()
    with Client(start_broker().url) as client:
        wait_until_tidy(redis.client(), folder)
        assert drain(client, "jobs", 600) == list(range(taken, taken + 600))
        wait_until(lambda: redis.command("HLEN", "redmq:leases:{%control}") == 1)
        gate.release.set()
        first.resume()
        wait_until(lambda: "lease had ended" in first.log)
        assert drain(client, "jobs", COUNT - taken - 600) == list(range(taken + 600, COUNT))
        assert listed(client, "jobs")["ready"] == 0
    wait_until_empty(redis.client(), folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_step_is_repeated_when_its_answer_is_lost(gate, start_broker, redis, folder, kind):
    with Client(start_broker(gate.url).url) as client:
        for at, step in enumerate(["plan", "swap"]):
            cut = gate.cut_next_reply(STEPS[step])
            send(client, "jobs", range(at * COUNT, (at + 1) * COUNT), **KINDS[kind])
            assert cut.wait(30)
        cut = gate.cut_next_reply(STEPS["restore"])
        assert drain(client, "jobs", 2 * COUNT) == list(range(2 * COUNT))
        assert cut.is_set()
        assert listed(client, "jobs")["ready"] == 0
    wait_until_empty(redis.client(), folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kind"), [("purge", "plain"), ("take", "plain"), *(("return", kind) for kind in KINDS)]
)
def test_messages_that_change_between_the_write_and_the_swap_are_not_swapped(
    gate, start_broker, redis, folder, change, kind
):
    server = start_broker(gate.url)
    gate.hold(STEPS["swap"], applied=False)
    reach("swap", server, gate, redis, KINDS[kind])
    with Client(server.url) as client:
        redis.command("CONFIG", "SET", "maxmemory", "64mb")
        if change == "purge":
            client.purge("jobs")
        elif change == "take":
            drain(client, "jobs", COUNT)
        else:
            with client.channel("jobs") as channel:
                assert len(list(channel.messages(limit=COUNT, idle=30))) == COUNT
        send(client, "jobs", range(COUNT, 2 * COUNT), **KINDS[kind])
        written = set(files(folder))
        gate.release.set()
        wait_until(lambda: not written & set(files(folder)))
        expected = range(0 if change == "return" else COUNT, 2 * COUNT)
        assert drain(client, "jobs", len(expected)) == list(expected)
    wait_until_empty(redis.client(), folder)
