"""One connection's line of sends. They commit in the order in which they came, however each was routed."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from redmq_client.protocol.errors import Full, RedMQError
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.commit.roles import COMMIT_BYTES, WriteBatch
from redmq_server.broker.commit.stager import WATCH_SECONDS
from redmq_server.broker.peer import Peer
from redmq_server.broker.publish.batch import BROKEN, Batch
from redmq_server.broker.publish.parts import next_part
from redmq_server.broker.publish.routing import BatchRouter
from redmq_server.broker.publish.staging import PlainSends, StagedSends, stage
from redmq_server.broker.queues.table import Queues
from redmq_server.clock import Clock
from redmq_server.model.sending import Outcome
from redmq_server.model.stats import Counters
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Countdown, Tasks, new_future, resolve, tell

log = logging.getLogger(__name__)

# Past these a connection is not read, until half has been confirmed.
QUEUE_SENDS = 4096
QUEUE_BYTES = 32 * 2**20
# Past this for all connections together, none is read while it has anything unconfirmed.
BROKER_QUEUE_BYTES = 128 * 2**20
BLOCKED_AFTER_SECONDS = 1.0


class Sender:
    """A `patient` one waits for as long as Redis is full or away."""

    def __init__(
        self,
        router: BatchRouter,
        queues: Queues,
        pending: PendingWork,
        capacity: Capacity,
        counters: Counters,
        timeout: RedisTimeout,
        redis_clock: RedisClock,
        tasks: Tasks,
        clock: Clock,
        peer: Peer | None,
        patient: bool,
    ) -> None:
        self._router = router
        self._queues = queues
        self._pending = pending
        self._capacity = capacity
        self._counters = counters
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._tasks = tasks
        self._clock = clock
        self._patient = patient
        self._line: deque[Batch] = deque()
        # How many batches at the front of the line have their routes.
        self._routed = 0
        self._routing: Batch | None = None
        # In the commit in flight. A batch has no staged sends if staging it failed.
        self._staged: list[tuple[Batch, PlainSends | StagedSends | None]] = []
        self._staged_bytes = 0
        self._stale = False
        # The answers of their queues, and the word that the topology was current.
        self._answers = Countdown(self._finish)
        self._flushes: deque[tuple[int, asyncio.Future[Any]]] = deque()
        self._sends = self._bytes = 0
        self._paused = False
        # What its sends wait for, if anything: room, or an answer from Redis.
        self._obstacle: RedMQError | None = None
        self._silence = timeout.error()
        self.peer = peer
        self.submitted = 0

    def submit(self, batch: Batch) -> None:
        batch.arrived = self._clock.monotonic()
        self._line.append(batch)
        self.submitted += 1
        self._pending.sources.add(self)
        self._pending.doubts_topology |= self._pending.sharded
        self._account(batch, 1)
        # While Redis is busy, waiting for the other sockets delays nothing.
        if batch.mergeable and self._timeout.commits and len(self._line) == 1:
            self._router.route_with_others(batch, self._after_merging)
        else:
            self._advance()

    async def flush(self) -> None:
        if self._line:
            self._flushes.append((self.submitted, flushed := new_future()))
            await flushed

    def verify(self, submitted: int) -> None:
        for batch in itertools.islice(self._line, max(0, submitted - self._answered)):
            if batch.verified is None:
                batch.verified = self._router.epoch
        self._routed = 0
        self._advance()

    def stage(self, write: WriteBatch, budget: float) -> int:
        if self._staged:
            return 0
        spent = 0
        for batch in itertools.islice(self._line, self._routed):
            if spent >= budget or batch.complete or not self._is_current(batch, write):
                break
            # `check_wait` offers it again.
            if self._capacity.slowed is not None and self._capacity.slows(batch.vhost.name, batch.routes or ()):
                break
            may_wait = self._patient or not self._has_waited(batch.arrived)
            part = next_part(batch, budget - spent, self._capacity, may_wait=may_wait)
            if isinstance(part, RedMQError):
                self._set_obstacle(part)
                break
            if self._obstacle:
                self._set_obstacle(None)
            write.unverified |= batch.verified is None
            try:
                staged = stage(write, batch, part, self._queues, self._capacity, self._answers)
            except Exception:
                log.exception("Sends could not be staged")
                staged = None
            self._staged.append((batch, staged))
            spent += part.cost
            if part.stop < len(batch.sends) or part.targets is not None:
                break
        if spent:
            self._answers.add()
            self._staged_bytes = spent
        return spent

    def release(self, stale: bool) -> None:
        self._stale = stale
        self._answers.done()

    def _finish(self) -> None:
        in_flight, self._staged = self._staged, []
        self._capacity.committed(self._staged_bytes)
        for batch, staged in in_flight:
            # It is complete already if `check_wait` gave up on it.
            if not (self._stale or batch.complete):
                self._finish_batch(batch, staged)
        if self._obstacle is self._silence:
            self._set_obstacle(None)
        self._answer_complete()

    def check_wait(self) -> None:
        since = 0.0
        waits = self._line and self._clock.monotonic() - self._line[0].arrived > 2 * WATCH_SECONDS
        if waits and self._timeout.is_overdue(BLOCKED_AFTER_SECONDS):
            since = self._timeout.silent_since
            self._set_obstacle(self._silence)
        elif self._obstacle is self._silence:
            self._set_obstacle(None)
        # A closed connection cannot be held back, so its sends are patient only while the broker has room for them.
        abandoned = self.peer is None and self._pending.queued_bytes > BROKER_QUEUE_BYTES
        for batch in self._line if self._obstacle else ():
            gives_up = (abandoned and not batch.dead_letters) or (not self._patient and self._obstacle is self._silence)
            if self._obstacle and gives_up and self._has_waited(max(since, batch.arrived)):
                _give_up(batch, self._obstacle)
        self._answer_complete()

    @property
    def capacity(self) -> Capacity:
        return self._capacity

    @property
    def blocked(self) -> str | None:
        """Why a patient sender's sends wait, in the words that its peer is told."""
        if self._obstacle is None or not self._patient:
            return None
        if self._obstacle is self._silence:
            return "Redis is not answering"
        return "low on memory or disk" if isinstance(self._obstacle, Full) else "Redis is unsafe"

    @property
    def _answered(self) -> int:
        return self.submitted - len(self._line)

    def _has_waited(self, since: float) -> bool:
        return self._clock.monotonic() - since >= self._timeout.seconds

    def _is_current(self, batch: Batch, write: WriteBatch) -> bool:
        """Whether its routes may go into this commit. If not, they are verified before the next."""
        if batch.verified is None and (write.verified_only or batch.epoch != self._router.epoch):
            self._pending.doubts_topology |= self._pending.sharded or not write.verified_only
            self._pending.offer(self)
            return False
        return True

    def _advance(self) -> None:
        while self._routed < len(self._line):
            batch = self._line[self._routed]
            if batch.needs_routing and not batch.complete:
                if self._routing:
                    break
                if not self._router.route(batch):
                    self._routing, batch.routes = batch, None
                    self._tasks.spawn(self._route_slowly(batch))
                    break
                if self._timeout.commits and self._bytes <= COMMIT_BYTES:
                    batch.prepare(self._redis_clock.now())
            self._routed += 1
        if self._routed and (self._pending.sharded or not self._staged):
            self._pending.offer(self)

    def _after_merging(self, batch: Batch) -> None:
        if batch.only_channel and not self._routed and not batch.complete:
            batch.prepare(self._redis_clock.now())
        self._advance()

    async def _route_slowly(self, batch: Batch) -> None:
        await self._router.route_slowly(batch)
        self._routing = None
        self._advance()

    def _finish_batch(self, batch: Batch, staged: PlainSends | StagedSends | None) -> None:
        try:
            if staged:
                staged.finish(self._counters)
                return
        except Exception:
            log.exception("The outcomes of sends could not be read")
        _give_up(batch, BROKEN)

    def _answer_complete(self) -> None:
        while self._line and (batch := self._line[0]).complete:
            if batch.start_again():
                self._routed = 0
            elif follow_up := batch.conclude(self._counters, self._redis_clock.now()):
                follow_up.arrived, self._line[0], self._routed = self._clock.monotonic(), follow_up, 0
                self._account(follow_up, 1)
                self._account(batch, -1)
            else:
                self._answer()
        if self._line:
            self._advance()

    def _answer(self) -> None:
        batch = self._line.popleft()
        self._routed = max(0, self._routed - 1)
        if not self._line:
            self._pending.sources.discard(self)
            if self._obstacle:
                self._set_obstacle(None)
        tell(batch.done, batch.outcomes)
        self._account(batch, -1)
        while self._flushes and self._flushes[0][0] <= self._answered:
            resolve([self._flushes.popleft()[1]], None)

    def _account(self, batch: Batch, sign: int) -> None:
        self._sends += sign * len(batch.sends)
        self._bytes += sign * batch.size
        self._pending.queued_bytes += sign * batch.size
        below_all = self._sends <= QUEUE_SENDS and self._pending.queued_bytes <= QUEUE_BYTES
        if below_all and not self._paused:
            return
        load = max(self._sends / QUEUE_SENDS, self._bytes / QUEUE_BYTES)
        crowded = self._sends > 0 and self._pending.queued_bytes > BROKER_QUEUE_BYTES
        pause = crowded or load > (0.5 if self._paused else 1)
        if self.peer and pause != self._paused:
            self._paused = pause
            tell(self.peer.pause_reading if pause else self.peer.resume_reading)

    def _set_obstacle(self, obstacle: RedMQError | None) -> None:
        changes, self._obstacle = (obstacle is None) != (self._obstacle is None), obstacle
        if changes and self._patient and self.peer:
            tell(self.peer.blocked, self.blocked)


def _give_up(batch: Batch, error: RedMQError) -> None:
    rest: list[Outcome] = [batch.earlier.get(at, error) for at in range(len(batch.outcomes), len(batch.sends))]
    batch.outcomes, batch.deletions = batch.outcomes + rest, None


# Makes a sender for a peer, patient or not.
MakeSender = Callable[[Peer | None, bool], Sender]
