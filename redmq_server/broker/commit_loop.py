"""The one loop through which every send, settle and take reaches Redis.

Work gathers while the previous commit is in flight and then goes as one, so no send waits for a timer: an idle broker
commits at once, and a busy one in large batches. A commit is repeated until Redis answers and never abandoned,
which is what lets readers mirror their held lists.
"""

import asyncio
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from redmq_server.broker.gauge import Gauge
from redmq_server.store.commit import Commit, Place
from redmq_server.store.plan import Result, Step

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker
    from redmq_server.broker.sender import Sender

log = logging.getLogger(__name__)

COMMIT_BYTES = 4 * 2**20
# Channels in one commit, beyond those that its sends need.
COMMIT_CHANNELS = 500
# An ack that nobody waits for would only put a commit in the way of the next send.
LINGER_SECONDS = 0.003
WATCH_SECONDS = 0.2


class Participant(Protocol):
    """A channel that has something for the next commit."""

    place: Place

    def plan(self) -> Step | None: ...
    def finish(self, result: Result) -> None: ...


class Round:
    """One commit while it is being put together."""

    def __init__(self, commit: Commit, *, verified_only: bool) -> None:
        self.commit = commit
        self.budget: float = COMMIT_BYTES
        self.senders: list[Sender] = []
        self.participants: dict[Participant, None] = {}
        # Take only sends that were routed on a topology known to be as new as they are.
        self.verified_only = verified_only
        # It has other sends, so Redis must check the topology's version.
        self.unverified = False


class CommitLoop:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._work = asyncio.Event()
        self._dirty: dict[Participant, None] = {}
        self._ready: dict[Sender, None] = {}
        self._numbers = itertools.count(1)
        self._doubtful = False
        self._linger: asyncio.TimerHandle | None = None
        self.gauge = Gauge(broker.link, broker.tasks, self._work.set)
        # Every sender that has sends in its queue, and their bytes.
        self.senders: set[Sender] = set()
        self.queued_bytes = 0
        # When the commit in flight began, on the monotonic clock.
        self.busy_since: float | None = None

    @property
    def idle(self) -> bool:
        return not (self._dirty or self.senders or self.busy_since)

    def include(self, participant: Participant, *, hurry: bool = True) -> None:
        """Unless it is in a `hurry`, it waits a moment for a commit that is wanted anyway."""
        self._dirty[participant] = None
        if hurry:
            self._work.set()
        elif self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._work.set)

    def includes(self, participant: Participant) -> bool:
        return participant in self._dirty

    def offer(self, sender: "Sender") -> None:
        """`sender` has routed sends."""
        self._ready[sender] = None
        self._work.set()

    def doubt_topology(self) -> None:
        """Some routes may be older than their sends, so bring the topology up to date before the next commit."""
        self._doubtful = True

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            self.busy_since = time.monotonic()
            try:
                await self._commit()
            except Exception:
                log.exception("A commit failed")
                await asyncio.sleep(WATCH_SECONDS)
            self.busy_since = None

    async def watch(self) -> None:
        """Tell senders when they have waited long for a Redis that is full or away."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self.senders and self.gauge.room <= 0:
                self.gauge.refresh()
            for sender in list(self.senders):
                sender.check_wait(self._broker.silent_since(), self.gauge.full_since)

    async def _commit(self) -> None:
        broker = self._broker
        verify = bool(self._ready) and (self._doubtful or broker.link.sharded)
        if verify:
            await self._verify_routes()
        current = Round(Commit(broker.link, broker.node, next(self._numbers)), verified_only=verify)
        try:
            self._gather_sends(current)
            planned = self._gather_steps(current)
            if not (current.senders or planned):
                return
            stale, results = await current.commit.run(broker.topology.version if current.unverified else None)
        except Exception:
            # Everyone in it is told, or they would wait for ever and their parcels would stray into the next commit.
            failure = Result(error="the broker's log has the cause")
            self._finish(current, current.participants, False, defaultdict(lambda: failure))
            self._work.set()
            raise
        self._finish(current, planned, stale, results)

    def _finish(
        self, current: Round, planned: Iterable[Participant], stale: bool, results: dict[Place, Result]
    ) -> None:
        self._doubtful |= stale
        for participant in planned:
            try:
                participant.finish(results[participant.place])
            except Exception:
                log.exception("A channel failed to take in its result")
        for sender in current.senders:
            sender.finish(None if stale else results)

    async def _verify_routes(self) -> None:
        arrived = [(sender, sender.submitted) for sender in self.senders]
        synced = self._broker.topology.request_sync()
        self._doubtful = False
        try:
            await asyncio.shield(synced)
        except Exception:
            self._doubtful = True
            self._work.set()
            raise
        for sender, count in arrived:
            sender.verify(count)

    def _gather_sends(self, current: Round) -> None:
        for sender in list(self._ready):
            if current.budget <= 0:
                self._work.set()
                break
            if self.gauge.room <= 0 and not sender.forced:
                continue
            del self._ready[sender]
            spent = sender.stage(current, current.budget if sender.forced else min(current.budget, self.gauge.room))
            if spent:
                current.senders.append(sender)
                current.budget -= spent
                self.gauge.spend(spent)

    def _gather_steps(self, current: Round) -> list[Participant]:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        current.participants.update(dict.fromkeys(itertools.islice(self._dirty, COMMIT_CHANNELS)))
        planned = []
        for participant in current.participants:
            self._dirty.pop(participant, None)
            if step := participant.plan():
                current.commit.add_step(participant.place, step)
                planned.append(participant)
        if self._dirty:
            self._work.set()
        return planned
