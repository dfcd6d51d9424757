"""One side of a row, ready to be measured round after round."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import cast

import psutil

from benchmarks import checkout
from benchmarks.profiler import profiled
from benchmarks.testbed import Processes, Settings, Testbed, cpu_seconds
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job
from redmq_server.cli.load.race import Runner, Work, race

# With large bodies, no run may need more memory than a broker has by default.
MAX_RUN_BYTES = 384 * 2**20

WORK = {"reader": "read", "sender": "send"}

_numbers = itertools.count()


@dataclass
class Case:
    """`run` gives one round's figures. `facts` are those that were measured once, while setting up."""

    run: Callable[[], Figures] | None = None
    facts: Figures = field(default_factory=dict)


Setup = Callable[[Testbed], AbstractContextManager[Case]]


def sized_case(settings: Settings, run: Callable[[int], Figures], probe: int, shape: Job) -> Case:
    """Warm up with `probe` messages, then size each run from the rate of the one before."""
    rate = run(settings.scaled(probe))["rate"]

    def next_run() -> Figures:
        nonlocal rate
        count = (shape.pace or rate / shape.copies) * settings.seconds
        figures = run(max(2, int(min(count, MAX_RUN_BYTES / shape.size / shape.copies))))
        rate = figures["rate"]
        return figures

    return Case(next_run)


def named(shape: Job, url: str, channels: int = 1) -> Job:
    """The job with an exchange and channels that no other run uses."""
    name = f"bench{next(_numbers)}"
    return replace(shape, url=url, exchange=name, channels=tuple(f"{name}.{index}" for index in range(channels)))


def timed(
    settings: Settings,
    client: ModuleType,
    jobs: Sequence[Job],
    processes: Processes,
    roles: Sequence[str] = tuple(WORK),
) -> Figures:
    """Run `roles` for each job. Add the CPU that the servers used meanwhile, and the share that nobody used."""
    spent: dict[str, float] = {}
    cores: Figures = {}

    @contextmanager
    def watch(pids: dict[str, int]) -> Iterator[None]:
        pids |= {role: group[0].pid for role, group in processes.items()}
        with profiled(settings.profile, pids):
            before = cpu_seconds(processes)
            psutil.cpu_percent()
            yield
            cores["cpu.idle_percent"] = 100 - psutil.cpu_percent()
            spent.update({role: seconds - before[role] for role, seconds in cpu_seconds(processes).items()})
            spent["servers"] = sum(spent.values())

    def work(function: str) -> Work:
        if settings.checkout and client is native:
            return partial(checkout.work, settings.checkout, function)
        return cast(Work, getattr(client, function))

    runners = [Runner(role, work(WORK[role]), job) for job in jobs for role in roles]
    figures = race(runners, timeout=settings.timeout, watch=watch)
    return figures | {f"cpu.{role}": seconds * 1e6 / figures["count"] for role, seconds in spent.items()} | cores


def timed_afresh(settings: Settings, client: ModuleType, jobs: Sequence[Job], processes: Processes) -> Figures:
    """As `timed`, on exchanges and channels made for this run alone."""
    with ExitStack() as stack:
        for job in jobs:
            stack.enter_context(client.prepared(job))
        return timed(settings, client, jobs, processes)


def stream(broker_name: str, client: ModuleType, probe: int, shape: Job, channels: int = 1) -> Setup:
    """The ordinary side: `client` runs `shape` against the testbed's broker of that name."""

    @contextmanager
    def setup(testbed: Testbed) -> Iterator[Case]:
        broker = getattr(testbed, broker_name)

        def run(count: int) -> Figures:
            job = replace(named(shape, broker.url, channels), count=count)
            return timed_afresh(testbed.settings, client, [job], broker.processes)

        yield sized_case(testbed.settings, run, probe, named(shape, broker.url, channels))

    return setup
