"""The loops through which every send, settle and take reaches Redis: one for each shard.

Work gathers while a loop's previous commit is in flight and then goes as one, so no send waits for a timer: an idle
broker commits at once, and a busy one in large batches. A commit is repeated until Redis answers and never abandoned,
which is what lets readers mirror their held lists. So a shard that fails holds up its own loop, and no other.
"""

import asyncio
import itertools
import logging

from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.pending import PendingWork, ShardWork
from redmq_server.broker.commit.roles import Participant, WriteBatch
from redmq_server.broker.commit.stager import WATCH_SECONDS, Stager
from redmq_server.clock import Clock
from redmq_server.store.commit import Commit
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.results import QueueResult
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)


class CommitLoops:
    def __init__(
        self,
        link: Link,
        node: str,
        pending: PendingWork,
        stager: Stager,
        topology: Topology,
        capacity: Capacity,
        timeout: RedisTimeout,
        redis_clock: RedisClock,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._link = link
        self._node = node
        self._pending = pending
        self._stager = stager
        self._topology = topology
        self._capacity = capacity
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._tasks = tasks
        self._clock = clock
        self._numbers = itertools.count(1)
        self._lanes = itertools.count(1)

    @property
    def idle(self) -> bool:
        return not (self._pending or self._timeout.commits)

    def start(self) -> None:
        self._pending.shard_added.connect(lambda work: self._tasks.spawn(self._run(work)))
        if self._link.sharded:
            self._tasks.spawn(self._stager.run())
        else:
            self._pending.staging_wanted = self._pending.shard(0).wanted
        self._tasks.spawn(self._stager.watch())

    async def _run(self, work: ShardWork) -> None:
        lane = f"commit {next(self._lanes)}"
        while True:
            await work.wanted.wait()
            self._timeout.commits[work] = self._clock.monotonic()
            try:
                await self._commit(work, lane)
            except Exception:
                log.exception("A commit failed")
                await self._clock.sleep(WATCH_SECONDS)
            finally:
                del self._timeout.commits[work]

    async def _commit(self, work: ShardWork, lane: str) -> None:
        write: WriteBatch | None = None
        if self._pending.routed and not self._link.sharded:
            if verify := self._pending.doubts_topology:
                await self._stager.verify()
            write = self._stager.stage(verified_only=verify)
        version = self._topology.version if write and write.unverified else None
        commit = Commit(self._link, self._redis_clock, self._node, next(self._numbers), version)
        try:
            left = await self._apply(commit, self._plan(commit, work), lane, checked=version is not None)
        finally:
            self._pending.doubts_topology |= commit.stale
            for source in write.sources if write else ():
                source.release(commit.stale)
        if left:
            self._tasks.spawn(self._wait_for_moves(commit, left))

    def _plan(self, commit: Commit, work: ShardWork) -> list[Participant]:
        planned: list[Participant] = []
        unplanned: list[Participant] = []
        for participant in self._pending.take(work):
            try:
                if plan := participant.plan():
                    commit.add(plan)
            except Exception:
                log.exception("A queue failed to plan its op")
                plan = None
                _finish(participant, _failure())
            (planned if plan else unplanned).append(participant)
        if unplanned:
            tags = {participant.keys.tag for participant in planned}
            self._pending.land([each for each in unplanned if each.keys.tag not in tags], wake=False)
        if self._pending.routed and not self._link.sharded and self._capacity.allowance > 0:
            work.wanted.set()
        return planned

    async def _apply(
        self, commit: Commit, participants: list[Participant], lane: str, *, checked: bool, patient: bool = False
    ) -> list[Participant]:
        """Returns the participants whose slots are moving, unless it is `patient`."""
        if not commit:
            return []
        try:
            # Past its memory limit Redis refuses a MULTI.
            results = await commit.run(lane, may_push=not self._capacity.is_short, wait_for_moves=patient)
            if (commit.stale or not checked) and any(result.fresh for result in results.values()):
                # The topology may have moved on, so a channel with no keys may have been deleted and wiped.
                await asyncio.shield(self._topology.request_sync())
        except Exception:
            # Everyone in it is told, or they would wait for ever.
            log.exception("A commit failed")
            results = {participant.keys: _failure() for participant in participants}
        done = [participant for participant in participants if participant.keys in results]
        self._pending.land(done, wake=self._link.sharded)
        for participant in done:
            _finish(participant, result := results[participant.keys])
            # It rides on the channel's next op, which an idle channel would never have.
            if result.bytes_correction:
                self._pending.include(participant, hurry=False)
        return [participant for participant in participants if participant.keys not in results]

    async def _wait_for_moves(self, commit: Commit, participants: list[Participant]) -> None:
        self._timeout.commits[commit] = self._clock.monotonic()
        try:
            await self._apply(commit, participants, "moving", checked=False, patient=True)
        finally:
            del self._timeout.commits[commit]


def _failure() -> QueueResult:
    return QueueResult(error="the broker's log has the cause")


def _finish(participant: Participant, result: QueueResult) -> None:
    try:
        participant.finish(result)
    except Exception:
        log.exception("A queue failed to take in its result")
