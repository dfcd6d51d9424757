"""Moving routed sends from their senders onto their queues, as fast as Redis has room and their routes are current.

A send must be routed on every change to the topology that was made before it came. On one Redis, the commit that
stores it checks the topology's version too. A Cluster cannot do that across shards, so there the broker asks first.
"""

import asyncio
import logging

from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.commit.roles import COMMIT_BYTES, WriteBatch
from redmq_server.clock import Clock
from redmq_server.store.redis_clock import RedisClock
from redmq_server.tasks import Tasks
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.2
# On a Cluster each channel costs a call. So once a pass has spread this much over several, the next gathers more first.
SPREAD_BYTES, GATHER_SECONDS = 2**15, 0.003


class Stager:
    def __init__(
        self,
        pending: PendingWork,
        topology: Topology,
        capacity: Capacity,
        redis_clock: RedisClock,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._pending = pending
        self._topology = topology
        self._capacity = capacity
        self._redis_clock = redis_clock
        self._tasks = tasks
        self._clock = clock
        self._stopped = self._spread = False
        capacity.changed.connect(self._check_sources)

    def start(self) -> None:
        """On a Cluster, stage sends as they come, beside the shards' commits. On one Redis, the commit loop does."""
        self._pending.staging_wanted.action = lambda: self._stopped or self._tasks.spawn(self._stage_verified())

    def stop(self) -> None:
        self._stopped = True

    async def _stage_verified(self) -> None:
        try:
            if self._spread:
                await self._clock.sleep(GATHER_SECONDS)
            if self._pending.doubts_topology:
                await self.verify()
            write = self.stage(verified_only=True)
            if write.sources:
                self._spread = write.size >= SPREAD_BYTES and self._pending.staged_queues > 1
            for source in write.sources:
                source.release(False)
        except Exception:
            log.exception("Sends could not be staged")
            await self._clock.sleep(WATCH_SECONDS)
        self._pending.staging_wanted.done(promptly=True)

    async def watch(self) -> None:
        """Look in on the senders that wait for a Redis that is full or away."""
        while True:
            await self._clock.sleep(WATCH_SECONDS)
            if self._pending.sources and (self._capacity.is_short or self._capacity.allowance <= 0):
                self._capacity.refresh()
            self._check_sources()

    async def verify(self) -> None:
        arrived = [(source, source.submitted) for source in self._pending.sources]
        synced = self._topology.request_sync()
        self._pending.doubts_topology = False
        try:
            await asyncio.shield(synced)
        except Exception:
            self._pending.doubts_topology = True
            self._pending.staging_wanted.set()
            raise
        for source, count in arrived:
            source.verify(count)

    def stage(self, *, verified_only: bool) -> WriteBatch:
        pending, capacity = self._pending, self._capacity
        write, budget, allowance = WriteBatch(self._redis_clock.now(), verified_only), COMMIT_BYTES, capacity.allowance
        pending.staging_wanted.clear()
        for source in list(pending.routed):
            if allowance <= 0:
                break
            if budget <= 0:
                pending.staging_wanted.set()
                break
            del pending.routed[source]
            if spent := source.stage(write, min(budget, allowance)):
                write.sources.append(source)
                budget, allowance = budget - spent, allowance - spent
                capacity.spend(spent)
                write.size += spent
        return write

    def _check_sources(self) -> None:
        for source in list(self._pending.sources):
            source.check_wait()
        if self._pending.routed:
            self._pending.staging_wanted.set()
