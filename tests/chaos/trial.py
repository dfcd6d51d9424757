"""One run on one topology: traffic, the faults in turn, a drain, and the history of it all."""

import math
import threading
import time

from tests.chaos.checker import Fault, Recovery, check
from tests.chaos.history import History
from tests.chaos.rig import Rig
from tests.chaos.workload import CHANNELS, SENDERS

GIVE_UP_SECONDS = 60


class Stuck(Exception):
    pass


class Trial:
    def __init__(self, directory, topology, schedule, messages, rate, seed, say=lambda text: None):
        self.rig = Rig(directory, topology)
        self.history = History(directory)
        self.faults = []
        # What went wrong that the history does not show.
        self.mishaps = []
        self.interrupted = threading.Event()
        self._schedule = schedule
        self._messages = messages
        self._rate = rate
        self._seed = seed
        self._say = say
        self._recovery = Recovery(self.history, CHANNELS, range(len(SENDERS)))

    def run(self, before_drain=lambda rig: None):
        with self.rig:
            self.rig.start()
            self.rig.start_traffic(self._rate, self._seed)
            try:
                self._inflict_faults()
            except (Stuck, AssertionError, TimeoutError) as error:
                self.mishaps.append(f"stopped after {len(self.faults)} faults: {error}")
            try:
                self._stop_senders()
                before_drain(self.rig)
                self._drain()
            except Stuck as error:
                self.mishaps.append(str(error))
            self.mishaps += self.rig.crashes()
        return self

    def verdict(self):
        return check(self.history.read(), CHANNELS, self.faults)

    def _inflict_faults(self):
        self._await_delivery(time.monotonic())
        for index, (fault, rng) in enumerate(self._schedule):
            self._await_confirms(self._messages * index // len(self._schedule))
            began = time.monotonic()
            steps = fault(self.rig, rng)
            next(steps)
            self.faults.append(Fault(fault.__name__, began, time.monotonic()))
            seconds = self._await_delivery(self.faults[-1].ended)
            next(steps, None)
            # One failure at a time: a failover with no replica in step is outside the guarantees.
            if self.rig.topology != "single":
                self.rig.redis.settle()
            self._say(f"{index + 1}/{len(self._schedule)} {fault.__name__}: delivery back in {seconds:.1f} s")
        self._await_confirms(self._messages)

    def _await_delivery(self, moment):
        self._wait(lambda: self._recovery.seconds_after(moment) < math.inf, "delivery to come back")
        # One reader could otherwise starve unseen while its competitor does all the work.
        self._wait(lambda: self.history.readers_served_since(moment) == len(self.rig.readers), "every reader's turn")
        return self._recovery.seconds_after(moment)

    def _await_confirms(self, count):
        while (before := self.history.confirmed_count) < count:
            self._wait(lambda before=before: self.history.confirmed_count > before, "a confirm")

    def _stop_senders(self):
        for sender in self.rig.senders:
            sender.process.terminate()
        self._wait(lambda: all(sender.process.poll() is not None for sender in self.rig.senders), "the senders to end")

    def _drain(self):
        for channel in CHANNELS:
            if not channel.readers:
                self.rig.add_reader(channel.name, "native")

        def left():
            return sum(each["ready"] + each["in_flight"] + each["delayed"] for each in client.channels())

        with self.rig.client() as client:
            # Twice, because a dead letter on its way between shards is counted on neither.
            for _ in range(2):
                while before := left():
                    self._wait(lambda before=before: left() < before, f"the last {before} messages to be read")
                time.sleep(0.5)

    def _wait(self, condition, what):
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while self.history.read() and not condition():
            if self.interrupted.wait(0.05):
                raise KeyboardInterrupt
            if time.monotonic() > deadline:
                raise Stuck(f"waited {GIVE_UP_SECONDS} s for {what}")
