"""The work that gathers for the next commits. Queues and senders add to it, and the commit loops take from it."""

from collections.abc import Hashable

from redmq_server.broker.commit.roles import COMMIT_BYTES, Participant, Source
from redmq_server.clock import Clock
from redmq_server.events import Trigger
from redmq_server.store.redis import Link
from redmq_server.tasks import Signal

# An ack that nobody waits for would only put a commit in the way of the next send.
LINGER_SECONDS = 0.003
# Queues in one commit, beyond those that have sends staged.
COMMIT_QUEUES = 500


class ShardWork:
    """The participants that wait for a commit on one primary."""

    def __init__(self, lane: str, clock: Clock) -> None:
        self.lane = lane
        self.participants: dict[Participant, None] = {}
        self.wanted = Trigger()
        # When those that are in no hurry have waited enough, or 0 if there are none.
        self.due = 0.0
        self._clock = clock
        self._timing = False

    def linger(self) -> None:
        self.due = self._clock.monotonic() + LINGER_SECONDS
        # A commit mostly comes first, and leaving the timer to run out costs less than cancelling it each time.
        if not self._timing:
            self._timing = True
            self._clock.call_later(LINGER_SECONDS, self._look)

    def _look(self) -> None:
        left = self.due - self._clock.monotonic()
        self._timing = left > 0
        if self._timing:
            self._clock.call_later(left, self._look)
        elif self.due:
            self.wanted.set()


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
        self.staging_wanted = Trigger()
        # Some routes may be older than their sends, so the topology must be brought up to date first.
        self.doubts_topology = False

    def __bool__(self) -> bool:
        return bool(self.sources or self._in_flight) or any(work.participants for work in self._shards.values())

    @property
    def staged_queues(self) -> int:
        return sum(bool(each.staged_bytes) for work in self._shards.values() for each in work.participants)

    def shard(self, slot: int) -> ShardWork:
        name = self._link.shard(slot) if self.sharded else None
        if (work := self._shards.get(name)) is None:
            work = self._shards[name] = ShardWork(f"commit {len(self._shards) + 1}", self._clock)
            self.shard_added.emit(work)
        return work

    def include(self, participant: Participant, hurry: bool = True) -> None:
        """Unless it is in a `hurry`, it waits a moment for a commit that is wanted anyway."""
        work = self.shard(participant.keys.slot)
        work.participants[participant] = None
        if hurry:
            work.wanted.set()
        elif not work.due:
            work.linger()

    def includes(self, participant: Participant) -> bool:
        return participant in self.shard(participant.keys.slot).participants

    def offer(self, source: Source) -> None:
        self.routed[source] = None
        self.staging_wanted.set()

    def take(self, work: ShardWork) -> list[Participant]:
        """Those for one commit, which are in flight until they are passed to `land`."""
        work.wanted.clear()
        work.due = 0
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
        for participant in participants:
            self._in_flight.discard(participant.keys.tag)
        for work in self._shards.values() if wake else ():
            if work.participants and not work.due:
                work.wanted.set()
