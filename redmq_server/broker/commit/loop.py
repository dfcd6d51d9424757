"""The loops through which every send, settle and take reaches Redis: one for each shard.

Work gathers while a loop's previous commit is in flight and then goes as one, so no send waits for a timer: an idle
broker commits at once, and a busy one in large batches. A commit is repeated until Redis answers and never abandoned,
which is what lets readers mirror their held lists. So a shard that fails holds up its own loop, and no other.

The usual commit is started by the event that wanted it and finished by the one that brings its reply, with no task.
"""

import asyncio
import itertools
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.pending import PendingWork, ShardWork
from redmq_server.broker.commit.roles import Participant, WriteBatch
from redmq_server.broker.commit.stager import WATCH_SECONDS, Stager
from redmq_server.clock import Clock
from redmq_server.store.commit import Commit, Results
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.results import QueueResult
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)

MOVING_LANE = "moving"


@dataclass(slots=True)
class _InFlight:
    work: ShardWork
    commit: Commit
    participants: list[Participant]
    # The sends that wait to hear whether the topology was current.
    write: WriteBatch | None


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
        self._stopped = False

    @property
    def idle(self) -> bool:
        return not (self._pending or self._timeout.commits)

    def start(self) -> None:
        self._pending.shard_added.connect(self._add_loop)
        if self._link.sharded:
            self._stager.start()
        else:
            self._pending.staging_wanted = self._pending.shard(0).wanted
        self._tasks.spawn(self._stager.watch())

    def stop(self) -> None:
        self._stopped = True
        self._stager.stop()

    def _add_loop(self, work: ShardWork) -> None:
        work.wanted.action = partial(self._begin, work)

    def _begin(self, work: ShardWork) -> None:
        if self._stopped:
            return
        self._timeout.commits[work] = self._clock.monotonic()
        pending = self._pending
        if pending.doubts_topology and pending.routed and not pending.sharded:
            self._tasks.spawn(self._verify_first(work))
        else:
            self._commit(work, verified_only=False)

    async def _verify_first(self, work: ShardWork) -> None:
        try:
            await self._stager.verify()
        except Exception as fault:
            self._pause(work, fault)
        else:
            self._commit(work, verified_only=True)

    def _commit(self, work: ShardWork, *, verified_only: bool) -> None:
        try:
            stages = self._pending.routed and not self._pending.sharded
            write = self._stager.stage(verified_only=verified_only) if stages else None
        except Exception as fault:
            self._pause(work, fault)
            return
        version = self._topology.version if write and write.unverified else None
        commit = Commit(self._link, self._redis_clock, self._node, next(self._numbers), version)
        flight = _InFlight(work, commit, self._plan(commit, work), write)
        if not commit:
            self._end(flight, {}, promptly=False)
            return
        try:
            # Past its memory limit Redis refuses a MULTI.
            commit.start(work.lane, partial(self._answered, flight), may_push=not self._capacity.is_short)
        except Exception as fault:
            self._end(flight, _failures(flight.participants, fault), promptly=False)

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

    def _answered(self, flight: _InFlight, replies: list[Any] | None) -> None:
        if self._stopped:
            return
        try:
            results = None if replies is None else flight.commit.read(replies)
        except Exception as fault:
            results = _failures(flight.participants, fault)
        if results is None or flight.commit.needs_sync:
            self._tasks.spawn(self._end_slowly(flight, results))
        else:
            self._end(flight, results, promptly=True)

    async def _end_slowly(self, flight: _InFlight, results: Results | None) -> None:
        results = await self._wait(flight.commit, flight.participants, results, flight.work.lane)
        self._end(flight, results, promptly=True)

    async def _wait(
        self, commit: Commit, participants: list[Participant], results: Results | None, lane: str
    ) -> Results:
        """Wait for the commit's results, unless it has them, and for the topology, if they cast doubt on it."""
        try:
            if results is None:
                results = commit.read(await commit.run(lane, patient=lane == MOVING_LANE))
            if commit.needs_sync:
                await asyncio.shield(self._topology.request_sync())
        except Exception as fault:
            return _failures(participants, fault)
        return results

    def _end(self, flight: _InFlight, results: Results, *, promptly: bool) -> None:
        commit = flight.commit
        try:
            if moving := self._land(flight.participants, results):
                self._tasks.spawn(self._wait_for_moves(commit, moving))
            self._pending.doubts_topology |= commit.stale
            for source in flight.write.sources if flight.write else ():
                source.release(commit.stale)
        except Exception as fault:
            self._pause(flight.work, fault)
        else:
            del self._timeout.commits[flight.work]
            flight.work.wanted.done(promptly=promptly)

    def _land(self, participants: list[Participant], results: Results) -> list[Participant]:
        """Returns those that have no result, since their slots are moving."""
        done, moving = participants, []
        if len(results) < len(participants):
            done = [participant for participant in participants if participant.keys in results]
            moving = [participant for participant in participants if participant.keys not in results]
        self._pending.land(done, wake=self._link.sharded)
        for participant in done:
            _finish(participant, result := results[participant.keys])
            # It rides on the channel's next op, which an idle channel would never have.
            if result.bytes_correction:
                self._pending.include(participant, hurry=False)
        return moving

    async def _wait_for_moves(self, commit: Commit, participants: list[Participant]) -> None:
        self._timeout.commits[commit] = self._clock.monotonic()
        try:
            self._land(participants, await self._wait(commit, participants, None, MOVING_LANE))
        finally:
            del self._timeout.commits[commit]

    def _pause(self, work: ShardWork, fault: Exception) -> None:
        """After a fault, so that one which comes again does not take the whole core."""
        log.error("A commit failed", exc_info=fault)
        del self._timeout.commits[work]
        self._clock.call_later(WATCH_SECONDS, work.wanted.done)


def _failure() -> QueueResult:
    return QueueResult(error="the broker's log has the cause")


def _failures(participants: list[Participant], fault: Exception) -> Results:
    """Everyone in the commit is told, or they would wait for ever."""
    log.error("A commit failed", exc_info=fault)
    return {participant.keys: _failure() for participant in participants}


def _finish(participant: Participant, result: QueueResult) -> None:
    try:
        participant.finish(result)
    except Exception:
        log.exception("A queue failed to take in its result")
