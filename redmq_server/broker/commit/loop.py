"""The one loop through which every send, settle and take reaches Redis.

Work gathers while the previous commit is in flight and then goes as one, so no send waits for a timer: an idle broker
commits at once, and a busy one in large batches. A commit is repeated until Redis answers and never abandoned,
which is what lets readers mirror their held lists.
"""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable

from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.commit.write_batch import Participant, WriteBatch
from redmq_server.clock import Clock
from redmq_server.store.commit import Commit, Results
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.results import QueueResult
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)

# Queues in one commit, beyond those that its sends need.
COMMIT_QUEUES = 500
WATCH_SECONDS = 0.2


class CommitLoop:
    def __init__(
        self,
        link: Link,
        node: str,
        pending: PendingWork,
        topology: Topology,
        capacity: Capacity,
        timeout: RedisTimeout,
        redis_clock: RedisClock,
        clock: Clock,
    ) -> None:
        self._link = link
        self._node = node
        self._pending = pending
        self._topology = topology
        self._capacity = capacity
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._clock = clock
        self._numbers = itertools.count(1)
        capacity.changed.connect(self._check_sources)

    @property
    def idle(self) -> bool:
        return not (self._pending or self._timeout.busy_since)

    async def run(self) -> None:
        while True:
            await self._pending.wanted.wait()
            self._pending.wanted.clear()
            self._timeout.busy_since = self._clock.monotonic()
            try:
                await self._commit()
            except Exception:
                log.exception("A commit failed")
                await self._clock.sleep(WATCH_SECONDS)
            self._timeout.busy_since = None

    async def watch(self) -> None:
        """Look in on the senders that wait for a Redis that is full or away."""
        while True:
            await self._clock.sleep(WATCH_SECONDS)
            if self._pending.sources and (self._capacity.is_short or self._capacity.allowance <= 0):
                self._capacity.refresh()
            self._check_sources()

    def _check_sources(self) -> None:
        for source in list(self._pending.sources):
            source.check_wait()
        if self._pending.routed:
            self._pending.wanted.set()

    async def _commit(self) -> None:
        verify = bool(self._pending.routed) and (self._pending.doubts_topology or self._link.sharded)
        if verify:
            await self._verify_routes()
        write = WriteBatch(Commit(self._link, self._redis_clock, self._node, next(self._numbers)), verified_only=verify)
        try:
            self._gather_sends(write)
            planned = self._gather_ops(write)
            if not (write.sources or planned):
                return
            stale, results = await write.commit.run(self._topology.version if write.unverified else None)
            if write.sources and not write.unverified and any(result.fresh for result in results.values()):
                # Redis did not check the topology, so a channel with no keys may have been deleted and wiped.
                await asyncio.shield(self._topology.request_sync())
        except Exception:
            # Everyone in it is told, or they would wait for ever and their appends would stray into the next commit.
            failure = QueueResult(error="the broker's log has the cause")
            self._finish(write, write.participants, False, defaultdict(lambda: failure))
            self._pending.wanted.set()
            raise
        self._finish(write, planned, stale, results)

    def _finish(self, write: WriteBatch, planned: Iterable[Participant], stale: bool, results: Results) -> None:
        self._pending.doubts_topology |= stale
        self._capacity.committed()
        for participant in planned:
            try:
                participant.finish(results[participant.keys])
            except Exception:
                log.exception("A queue failed to take in its result")
        for source in write.sources:
            source.finish(None if stale else results)

    async def _verify_routes(self) -> None:
        arrived = [(source, source.submitted) for source in self._pending.sources]
        synced = self._topology.request_sync()
        self._pending.doubts_topology = False
        try:
            await asyncio.shield(synced)
        except Exception:
            self._pending.doubts_topology = True
            self._pending.wanted.set()
            raise
        for source, count in arrived:
            source.verify(count)

    def _gather_sends(self, write: WriteBatch) -> None:
        for source in list(self._pending.routed):
            if self._capacity.allowance <= 0:
                break
            if write.budget <= 0:
                self._pending.wanted.set()
                break
            del self._pending.routed[source]
            if spent := source.stage(write, min(write.budget, self._capacity.allowance)):
                write.sources.append(source)
                write.budget -= spent
                self._capacity.spend(spent)

    def _gather_ops(self, write: WriteBatch) -> list[Participant]:
        write.participants.update(self._pending.next_participants(COMMIT_QUEUES))
        planned = []
        for participant in write.participants:
            self._pending.remove(participant)
            if op := participant.plan():
                write.commit.add_op(participant.keys, op)
                planned.append(participant)
        return planned
