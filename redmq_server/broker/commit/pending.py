"""The work that gathers for the next commit. Queues and senders add to it, and the commit loop takes from it."""

import asyncio
import itertools

from redmq_server.broker.commit.write_batch import Participant, Source
from redmq_server.clock import Clock, Timer

# An ack that nobody waits for would only put a commit in the way of the next send.
LINGER_SECONDS = 0.003


class PendingWork:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._participants: dict[Participant, None] = {}
        self._linger: Timer | None = None
        self.wanted = asyncio.Event()
        # Every source that has sends, their bytes, and the sources whose next sends are routed.
        self.sources: set[Source] = set()
        self.queued_bytes = 0
        self.routed: dict[Source, None] = {}
        # Some routes may be older than their sends, so the topology must be brought up to date first.
        self.doubts_topology = False

    def __bool__(self) -> bool:
        return bool(self._participants or self.sources)

    def include(self, participant: Participant, hurry: bool = True) -> None:
        """Unless it is in a `hurry`, it waits a moment for a commit that is wanted anyway."""
        self._participants[participant] = None
        if hurry:
            self.wanted.set()
        elif self._linger is None:
            self._linger = self._clock.call_later(LINGER_SECONDS, self.wanted.set)

    def includes(self, participant: Participant) -> bool:
        return participant in self._participants

    def offer(self, source: Source) -> None:
        self.routed[source] = None
        self.wanted.set()

    def next_participants(self, count: int) -> dict[Participant, None]:
        """Those that have waited longest. They stay included until they are passed to `remove`."""
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if len(self._participants) > count:
            self.wanted.set()
        return dict.fromkeys(itertools.islice(self._participants, count))

    def remove(self, participant: Participant) -> None:
        self._participants.pop(participant, None)
