"""The work that gathers for the next commits. Queues and senders add to it, and the commit loops take from it."""

import asyncio
from collections.abc import Hashable

from redmq_server.broker.commit.roles import COMMIT_BYTES, Participant, Source
from redmq_server.clock import Clock, Timer
from redmq_server.store.redis import Link
from redmq_server.tasks import Signal

# An ack that nobody waits for would only put a commit in the way of the next send.
LINGER_SECONDS = 0.003
# Queues in one commit, beyond those that have sends staged.
COMMIT_QUEUES = 500


class ShardWork:
    """The participants that wait for a commit on one primary."""

    def __init__(self) -> None:
        self.participants: dict[Participant, None] = {}
        self.wanted = asyncio.Event()
        self.linger: Timer | None = None


class PendingWork:
    def __init__(self, link: Link, clock: Clock) -> None:
        self._link = link
        self.sharded = link.sharded
        self._clock = clock
        self._shards: dict[Hashable, ShardWork] = {}
        # The tags of the queues that have an op in flight. Each has one at a time, even while its slot moves.
        self._in_flight: set[bytes] = set()
        self.shard_added: Signal[ShardWork] = Signal()
        # Every source that has sends, their bytes, and the sources whose next sends are routed.
        self.sources: set[Source] = set()
        self.queued_bytes = 0
        self.routed: dict[Source, None] = {}
        self.staging_wanted = asyncio.Event()
        # Some routes may be older than their sends, so the topology must be brought up to date first.
        self.doubts_topology = False

    def __bool__(self) -> bool:
        return bool(self.sources or self._in_flight) or any(work.participants for work in self._shards.values())

    def shard(self, slot: int) -> ShardWork:
        name = self._link.shard(slot)
        if (work := self._shards.get(name)) is None:
            work = self._shards[name] = ShardWork()
            self.shard_added.emit(work)
        return work

    def include(self, participant: Participant, hurry: bool = True) -> None:
        """Unless it is in a `hurry`, it waits a moment for a commit that is wanted anyway."""
        work = self.shard(participant.keys.slot)
        work.participants[participant] = None
        if hurry:
            work.wanted.set()
        elif work.linger is None:
            work.linger = self._clock.call_later(LINGER_SECONDS, work.wanted.set)

    def includes(self, participant: Participant) -> bool:
        return participant in self.shard(participant.keys.slot).participants

    def offer(self, source: Source) -> None:
        self.routed[source] = None
        self.staging_wanted.set()

    def take(self, work: ShardWork) -> list[Participant]:
        """Those for one commit, which are in flight until they are passed to `land`."""
        work.wanted.clear()
        if work.linger:
            work.linger.cancel()
            work.linger = None
        taken, others, size = [], 0, 0
        for participant in work.participants:
            if participant.keys.tag in self._in_flight:
                continue
            # On one Redis, all that one pass has staged is taken, since it is checked and stored as a whole.
            if size > 4 * COMMIT_BYTES and self._link.sharded if participant.staged_bytes else others >= COMMIT_QUEUES:
                work.wanted.set()
                continue
            taken.append(participant)
            others, size = others + (not participant.staged_bytes), size + participant.staged_bytes
        for participant in taken:
            del work.participants[participant]
            self._in_flight.add(participant.keys.tag)
        return taken

    def land(self, participants: list[Participant], *, wake: bool) -> None:
        """With `wake`, another loop than theirs may have passed them over meanwhile."""
        self._in_flight.difference_update([participant.keys.tag for participant in participants])
        for work in self._shards.values() if wake else ():
            if work.participants and not work.linger:
                work.wanted.set()
