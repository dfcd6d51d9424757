"""The simulated machines do what the faults take them to do."""

import socket
import subprocess
import sys
import time

import pytest

from tests.chaos import network
from tests.chaos.machine import Machine, build_library

WRITE = "f = open('log.aof', 'wb', 0); f.write(b'safe'); os.fdatasync(f); f.write(b'unsynced')"
CONNECT = "s = socket.socket(); s.settimeout({}); print(s.connect_ex(('127.0.0.1', {})) == 0)"


@pytest.fixture(scope="module")
def library(in_sandbox, tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("library"))


def run_on(machine, library, code):
    command = [sys.executable, "-S", "-c", f"import os, socket, time; {code}"]
    return subprocess.check_output(command, cwd=machine.directory, env={"LD_PRELOAD": library}, text=True).strip()


@pytest.mark.parametrize(
    ("kept_share", "zeros", "left"),
    [(0, False, b"safe"), (0.5, False, b"safeunsy"), (0.5, True, b"safeunsy\0\0\0\0")],
)
def test_a_power_cut_takes_only_what_was_not_synced(tmp_path, library, kept_share, zeros, left):
    machine = Machine(tmp_path, 1, ())
    run_on(machine, library, WRITE)
    assert machine.lose_unsynced(kept_share, zeros) == 8 * (1 - kept_share)
    assert (tmp_path / "log.aof").read_bytes() == left


def test_a_machine_has_its_own_clock_and_disk_speed(tmp_path, library):
    machine = Machine(tmp_path, 1, ())
    machine.set_clock(-3600)
    with machine.slow_syncs(0.2):
        printed = run_on(machine, library, f"before = time.time(); {WRITE}; print(before, time.time())")
    before, after = map(float, printed.split())
    assert after - before >= 0.2 and after == pytest.approx(time.time() - 3600, abs=60)


def who_is_reached(directory, library):
    def reaches(caller, called, seconds):
        return run_on(caller, library, CONNECT.format(seconds, *called.ports)) == "True"

    machines, listeners = [], [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    for number, listener in enumerate(listeners, 1):
        (directory / str(number)).mkdir()
        machines.append(Machine(directory / str(number), number, [listener.getsockname()[1]]))
    left, right, both = machines
    with network.partition([left], [right]):
        during = reaches(left, right, 0.2), reaches(right, left, 0.2), reaches(both, left, 9), reaches(right, both, 9)
    return during, reaches(left, right, 9)


def test_a_partition_parts_just_its_two_sides_until_it_ends(in_sandbox, tmp_path, library):
    assert in_sandbox(who_is_reached, tmp_path, library) == ((False, False, True, True), True)
