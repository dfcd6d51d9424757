"""Runs senders and readers, each in a process of its own, from a common start."""

import multiprocessing
import resource
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, cast

from redmq_server.cli.load.job import Figures, Job, RunFailed

# A fork of a small, clean process starts at once, and inherits no thread or socket of the caller.
PROCESSES = multiprocessing.get_context("forkserver")


class Stopwatch:
    """A worker connects, then does the timed work in a `with` block, whose start waits for all the others."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def __enter__(self) -> None:
        self.pipe.send(None)
        self.pipe.recv()
        self._cpu_at_start = _cpu_seconds()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.pipe.send((time.monotonic(), _cpu_seconds() - self._cpu_at_start))


Work = Callable[[Job, Stopwatch], Figures]
# Entered around the timed part of a race, with a process id for each role.
Watch = Callable[[dict[str, int]], AbstractContextManager[object]]


class Runner(NamedTuple):
    role: str
    work: Work
    job: Job


def race(runners: Sequence[Runner], *, timeout: float | None = None, watch: Watch = nullcontext) -> Figures:
    """Return `rate` in deliveries a second, `cpu.<role>` in microseconds a delivery, and the workers' own figures."""
    roles: dict[Connection, str] = {}
    pids = {}
    with ExitStack() as stack:
        for runner in runners:
            pipe, far_end = PROCESSES.Pipe()
            process = PROCESSES.Process(target=_work, args=(runner, far_end), daemon=True)
            process.start()
            far_end.close()
            stack.enter_context(pipe)
            stack.callback(process.join)
            stack.callback(process.kill)
            roles[pipe], pids[runner.role] = runner.role, cast(int, process.pid)
        _hear_from_each(roles, timeout)
        with watch(pids):
            started = time.monotonic()
            for pipe in roles:
                pipe.send(None)
            laps = _hear_from_each(roles, timeout)
        reports = _hear_from_each(roles, timeout)

    deliveries = sum(runner.job.deliveries for runner in runners if runner.role == runners[0].role)
    figures = {"count": deliveries, "rate": deliveries / (max(finished for finished, _ in laps.values()) - started)}
    for pipe, role in roles.items():
        figures[f"cpu.{role}"] = figures.get(f"cpu.{role}", 0) + laps[pipe][1] * 1e6 / deliveries
        figures |= reports[pipe]
    return figures


def _hear_from_each(roles: dict[Connection, str], timeout: float | None) -> dict[Connection, Any]:
    heard: dict[Connection, Any] = {}
    while silent := [pipe for pipe in roles if pipe not in heard]:
        ready = wait(silent, timeout)
        if not ready:
            raise RunFailed(f"the {roles[silent[0]]} had not finished after {timeout} s")
        for pipe in cast(list[Connection], ready):
            try:
                heard[pipe] = pipe.recv()
            except EOFError:
                raise RunFailed(f"the {roles[pipe]} died") from None
            if isinstance(heard[pipe], RunFailed):
                raise heard[pipe]
    return heard


def _work(runner: Runner, pipe: Connection) -> None:
    # Ctrl-C reaches the whole process group, and it is the parent that cleans up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        pipe.send(runner.work(runner.job, Stopwatch(pipe)))
    except Exception as error:
        pipe.send(RunFailed(f"the {runner.role} failed: {type(error).__name__}: {error}"))


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
