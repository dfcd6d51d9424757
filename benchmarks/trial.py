"""One side of a row, ready to be measured round after round."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from types import ModuleType

from benchmarks.lab import Lab, Processes, Settings, cpu_seconds
from benchmarks.profiler import profiled
from redmq_server.cli.load.job import Figures, Job
from redmq_server.cli.load.race import Runner, race

RUN_TIMEOUT_SECONDS = 45
# With large bodies, no run may need more memory than a broker has by default.
MAX_RUN_BYTES = 384 * 2**20

_numbers = itertools.count()


@dataclass
class Trial:
    """`run` gives one round's figures. `facts` are those that were measured once, while setting up."""

    run: Callable[[], Figures] | None = None
    facts: Figures = field(default_factory=dict)


Stage = Callable[[Lab], AbstractContextManager[Trial]]


def sized_trial(settings: Settings, run: Callable[[int], Figures], probe: int, shape: Job) -> Trial:
    """Warm up with `probe` messages, then size each run from the rate of the one before."""
    rate = run(settings.scaled(probe))["rate"]

    def next_run() -> Figures:
        nonlocal rate
        count = (shape.pace or rate / shape.copies) * settings.seconds
        figures = run(max(2, int(min(count, MAX_RUN_BYTES / shape.size / shape.copies))))
        rate = figures["rate"]
        return figures

    return Trial(next_run)


def named(shape: Job, url: str, channels: int = 1) -> Job:
    """The job with an exchange and channels that no other run uses."""
    name = f"bench{next(_numbers)}"
    return replace(shape, url=url, exchange=name, channels=tuple(f"{name}.{index}" for index in range(channels)))


def timed(settings: Settings, client: ModuleType, jobs: Sequence[Job], processes: Processes) -> Figures:
    """Race a sender and a reader for each job, and add the CPU that the broker's processes used meanwhile."""
    spent: dict[str, float] = {}

    @contextmanager
    def watch(pids: dict[str, int]) -> Iterator[None]:
        pids |= {role: group[0].pid for role, group in processes.items()}
        with profiled(settings.profile, pids):
            before = cpu_seconds(processes)
            yield
            spent.update({role: seconds - before[role] for role, seconds in cpu_seconds(processes).items()})

    works = {"reader": client.read, "sender": client.send}
    runners = [Runner(role, work, job) for job in jobs for role, work in works.items()]
    figures = race(runners, timeout=RUN_TIMEOUT_SECONDS, watch=watch)
    return figures | {f"cpu.{role}": seconds * 1e6 / figures["count"] for role, seconds in spent.items()}


def timed_afresh(settings: Settings, client: ModuleType, jobs: Sequence[Job], processes: Processes) -> Figures:
    """As `timed`, on exchanges and channels made for this run alone."""
    with ExitStack() as stack:
        for job in jobs:
            stack.enter_context(client.prepared(job))
        return timed(settings, client, jobs, processes)


def stream(broker_name: str, client: ModuleType, probe: int, shape: Job, channels: int = 1) -> Stage:
    """The ordinary side: `client` runs `shape` against the lab's broker of that name."""

    @contextmanager
    def stage(lab: Lab) -> Iterator[Trial]:
        broker = getattr(lab, broker_name)

        def run(count: int) -> Figures:
            job = replace(named(shape, broker.url, channels), count=count)
            return timed_afresh(lab.settings, client, [job], broker.processes)

        yield sized_trial(lab.settings, run, probe, named(shape, broker.url, channels))

    return stage
