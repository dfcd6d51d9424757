"""One run on one topology: traffic, the faults in turn, a drain, and the verdict on it all."""

import contextlib
import math
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from redis import RedisError

from redmq_client import RedMQError
from tests.chaos import promises
from tests.chaos.checker import Accounting, check
from tests.chaos.faults import schedule
from tests.chaos.history import History
from tests.chaos.observer import Observer
from tests.chaos.recovery import Recovery
from tests.chaos.report import RECOVERY_SECONDS
from tests.chaos.rig import Rig
from tests.chaos.senders import HURRY, HURRY_SECONDS, WAKE
from tests.chaos.workload import BACKLOGS, CHANNELS, DEAD_LETTERS, PLAIN, STREAM, TICKS
from tests.support.files import files_in

GIVE_UP_SECONDS = 60
DRAIN_EVERY_SECONDS = 60
ORPHAN_SECONDS = 15
# Past every clock step, so that what was delayed by a clock that ran ahead is due.
FINAL_CLOCK_SECONDS = 2 * 3600
# A server that will not start or settle shows as one of the first three.
STOPPERS = (AssertionError, TimeoutError, RuntimeError, RedMQError, RedisError)


class Plan(NamedTuple):
    directory: Path
    topology: str
    faults: int
    messages: int
    rate: int
    seed: int = 1
    only: tuple[str, ...] = ()
    checkout: Path | None = None


class Fault(NamedTuple):
    kind: str
    seconds_to_recover: float
    evictions: int
    false_evictions: int


@dataclass
class Outcome:
    verdict: Accounting
    faults: list[Fault]
    mishaps: list[str]
    returns: list[float] = field(default_factory=list)
    unsynced_bytes_lost: int = 0
    waited: int = 0
    archived: int = 0
    ticks: int = 0


def run_trial(plan, before_drain=None):
    """Call it through `sandbox`."""
    trial = Trial(plan)
    # What its own clients say of the faults would bury the progress.
    with (plan.directory / "trial.log").open("w") as log, contextlib.redirect_stderr(log):
        return trial.run(before_drain)


class Trial:
    def __init__(self, plan):
        self._plan = plan
        self._began = self._drained = time.monotonic()
        self._rig = Rig(plan.directory, plan.topology, plan.checkout)
        self._observer = Observer(self._rig)
        self._history = History(plan.directory)
        self._recovery = Recovery(
            self._history, [each for each in CHANNELS if each.readers and set(each.senders) <= set(PLAIN)]
        )
        self._faults = []

    def run(self, before_drain):
        observer = self._observer
        with self._rig as rig:
            rig.start(self._plan.rate)
            observer.notes.scheduled = (time.monotonic(), math.inf)
            rig.start_traffic(self._plan.rate, self._plan.seed)
            try:
                self._inflict_faults()
            except STOPPERS as error:
                self._give_up(f"stopped after {len(self._faults)} faults", error)
            try:
                self._stop_senders()
                self._stop_schedule()
                if before_drain:
                    before_drain(rig)
                self._drain()
                self._look_for_orphans()
            except STOPPERS as error:
                self._give_up("the last drain failed, so unread messages count as lost", error)
            observer.mishaps += rig.crashes()
        verdict = check(self._history.read(), CHANNELS, observer.notes)
        promises.check(self._history, observer.notes, verdict)
        figures = observer.unsynced_bytes_lost, observer.waited, observer.archived, len([*self._history.marks(TICKS)])
        return Outcome(verdict, self._faults, observer.mishaps, observer.returns, *figures)

    def _inflict_faults(self):
        plan = self._plan
        self._wait(lambda: sum(map(any, self._history.confirmed.values())) == len(self._rig.senders), "every sender")
        self._await_delivery()
        for index, (fault, rng) in enumerate(schedule(plan.topology, plan.faults, plan.seed, plan.only)):
            self._await_confirms(plan.messages * index // plan.faults)
            self._rig.signal_senders(HURRY)
            time.sleep(HURRY_SECONDS / 3)
            began, steps = time.monotonic(), fault(self._rig, self._observer, rng)
            try:
                detail = next(steps)
                seconds = self._await_delivery()
            except STOPPERS as error:
                raise RuntimeError(f"{fault.__name__}: {error}") from error
            finally:
                self._observer.notes.faults.append((began, math.inf))
                next(steps, None)
            self._settle()
            self._observer.notes.faults[-1] = (began, time.monotonic())
            self._faults.append(Fault(fault.__name__, seconds, *self._observer.count_evictions()))
            self._say(
                f"{index + 1}/{plan.faults} {fault.__name__}{f' ({detail})' if detail else ''} took "
                f"{time.monotonic() - began:.1f} s, delivery back in {seconds:.1f} s"
                f"{', FALSE EVICTION' if self._faults[-1].false_evictions else ''}"
            )
        self._await_confirms(plan.messages)

    def _settle(self):
        # One failure at a time.
        if self._rig.replicated:
            self._rig.redis.settle()
        if self._plan.topology == "cluster":
            self._rig.redis.even_out()

    def _await_delivery(self):
        moment = time.monotonic()
        self._rig.signal_senders(WAKE)
        self._wait(lambda: self._recovery.seconds_after(moment) < math.inf, "delivery to come back")
        # One reader could otherwise starve unseen while its competitor does all the work.
        readers = [(name, reader) for name, reader in self._rig.readers if name not in ("jobs", "log.live")]
        self._wait(lambda: all(self._history.last_served(*each) > moment for each in readers), "every reader's turn")
        return self._recovery.seconds_after(moment)

    def _await_confirms(self, count):
        while True:
            if time.monotonic() > self._drained + DRAIN_EVERY_SECONDS:
                self._observer.drain(BACKLOGS)
                self._observer.catch_up()
                self._drained = time.monotonic()
            if (before := self._history.confirmed_count) >= count:
                return
            self._wait(lambda before=before: self._history.confirmed_count > before, "a confirm")

    def _stop_senders(self):
        self._rig.signal_senders(signal.SIGTERM)
        self._wait(lambda: all(sender.process.poll() is not None for sender in self._rig.senders), "the senders to end")

    def _stop_schedule(self):
        observer = self._observer
        ticks, deadline = observer.counts()[TICKS]["received"], time.monotonic() + RECOVERY_SECONDS
        while observer.counts()[TICKS]["received"] == ticks:
            if time.monotonic() > deadline:
                observer.mishaps.append("the schedule had stopped ticking")
                break
            time.sleep(0.1)
        with self._rig.client() as client:
            client.unschedule("ticks")
        observer.notes.scheduled = (observer.notes.scheduled[0], time.monotonic())

    def _drain(self):
        observer = self._observer

        def is_empty():
            observer.drain((*BACKLOGS, *DEAD_LETTERS, "bulky"))
            observer.catch_up()
            observer.notes.counts = observer.counts()
            with self._rig.client() as client:
                lag = sum(row["lag"] for row in client.cursors(STREAM))
            rows = [row for name, row in observer.notes.counts.items() if name != STREAM]
            return not (lag or any(row["ready"] + row["in_flight"] + row["delayed"] for row in rows))

        observer.drain(BACKLOGS)
        if observer.notes.clock_steps and self._plan.topology != "cluster":
            observer.notes.clock_steps.append((time.monotonic(), math.inf))
            for machine in self._rig.machines.values():
                machine.set_clock(FINAL_CLOCK_SECONDS)
        # Twice, because a dead letter on its way between shards is counted on neither.
        self._wait(is_empty, "the last messages to be read")
        time.sleep(0.5)
        self._wait(is_empty, "the last messages to be read")

    def _look_for_orphans(self):
        """While the stream has its segments, and again once it is deleted, when nothing at all should be left."""
        rig, notes = self._rig, self._observer.notes

        def lasting(find):
            deadline = time.monotonic() + ORPHAN_SECONDS
            while (found := find()) and time.monotonic() < deadline:
                time.sleep(0.2)
            return found

        notes.orphans = lasting(rig.orphans)
        for (name, _), reader in list(rig.readers.items()):
            if name == "log.live":
                rig.dismiss(reader)
        with rig.client() as client:
            client.delete_channel(STREAM)
        notes.orphans = notes.orphans or lasting(lambda: [str(path) for path in files_in(rig.archive)])

    def _wait(self, condition, what):
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while self._history.read() and not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {GIVE_UP_SECONDS} s for {what}")
            time.sleep(0.1)

    def _give_up(self, what, error):
        # A server that will not start gives its whole log, which ends with the cause.
        first, *rest = str(error).strip().splitlines() or [repr(error)]
        self._observer.mishaps.append(" ".join([f"{what}: {first}", *rest[-1:]]))
        self._say(self._observer.mishaps[-1])

    def _say(self, text):
        seconds, confirmed = time.monotonic() - self._began, self._history.confirmed_count
        print(f"{seconds:6.0f} s {self._plan.topology:8} {confirmed:>9,} confirmed  {text}", flush=True)
