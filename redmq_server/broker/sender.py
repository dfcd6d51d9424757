"""One connection's queue of sends. They commit in the order in which they came, however each was routed."""

import asyncio
import itertools
import logging
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import Full, RedMQError, Unavailable, Unroutable
from redmq_server.broker.batch import BROKEN, OVERHEAD_BYTES, Batch
from redmq_server.broker.commit_loop import COMMIT_BYTES, Round
from redmq_server.broker.peer import Peer, tell
from redmq_server.broker.shipment import Shipment
from redmq_server.model.sending import Outcome
from redmq_server.store.commit import Place
from redmq_server.store.plan import Result
from redmq_server.tasks import new_future, resolve

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

log = logging.getLogger(__name__)

# Past these a connection is not read, until half has been confirmed.
QUEUE_SENDS = 4096
QUEUE_BYTES = 32 * 2**20
# Past this for all connections together, none is read while it has anything unconfirmed.
BROKER_QUEUE_BYTES = 128 * 2**20
BLOCKED_AFTER_SECONDS = 1.0


class Sender:
    """A `patient` one waits for as long as Redis is full or away. A `forced` one may also write to a full Redis."""

    def __init__(self, broker: "Broker", peer: Peer | None, *, patient: bool, forced: bool = False) -> None:
        self._broker = broker
        self._commits = broker.commits
        self._patient = patient
        self._queue: deque[Batch] = deque()
        # How many batches at the front of the queue have their routes.
        self._routed = 0
        self._routing: Batch | None = None
        # In the commit in flight. A batch has no shipment if packing it failed.
        self._shipped: list[tuple[Batch, Shipment | None]] = []
        self._flushes: deque[tuple[int, asyncio.Future[Any]]] = deque()
        self._sends = self._bytes = 0
        self._paused = False
        self.peer = peer
        self.forced = forced
        self.blocked: str | None = None
        self.submitted = 0

    def submit(self, batch: Batch) -> None:
        self._queue.append(batch)
        self.submitted += 1
        self._commits.senders.add(self)
        self._account(batch, 1)
        self._advance()

    async def flush(self) -> None:
        """Wait until every send so far has its outcome."""
        if self._queue:
            self._flushes.append((self.submitted, flushed := new_future()))
            await flushed

    def verify(self, submitted: int) -> None:
        """The topology has been brought up to date since the first `submitted` batches came."""
        for batch in itertools.islice(self._queue, max(0, submitted - self._answered)):
            if batch.verified is None:
                batch.verified = self._broker.topology.epoch
        self._routed = 0
        self._advance()

    def stage(self, current: Round, budget: float) -> int:
        """Add routed sends to a commit, until they pass `budget` bytes. Returns the bytes."""
        spent = 0
        for batch in itertools.islice(self._queue, self._routed):
            if spent >= budget:
                break
            if batch.verified is None:
                if current.verified_only or batch.epoch != self._broker.topology.epoch:
                    if not current.verified_only:
                        self._commits.doubt_topology()
                    self._commits.offer(self)
                    break
                current.unverified = True
            stop, cost = _fit(batch, budget - spent)
            try:
                shipment = Shipment(self._broker, current, batch, stop)
            except Exception:
                log.exception("Sends could not be packed")
                shipment = None
            self._shipped.append((batch, shipment))
            spent += cost
            if stop < len(batch.sends):
                break
        return spent

    def finish(self, results: dict[Place, Result] | None) -> None:
        """The commit is done, or with None, it stored nothing because the topology had moved on."""
        shipped, self._shipped = self._shipped, []
        for batch, shipment in shipped:
            # It is no longer first if `check_wait` gave up on it.
            if results is not None and self._queue and self._queue[0] is batch:
                batch.outcomes += _outcomes(batch, shipment, results)
                if len(batch.outcomes) == len(batch.sends):
                    self._answer()
        self._set_blocked(None)
        if self._routed:
            self._commits.offer(self)

    def check_wait(self, silent_since: float, full_since: float | None) -> None:
        now, seconds = time.monotonic(), self._broker.limits.wait_seconds
        error: RedMQError
        if now - silent_since > BLOCKED_AFTER_SECONDS + self._broker.lease.interval:
            since, error = silent_since, Unavailable(f"Redis has not answered for {seconds:g} s")
            self._set_blocked("Redis is not answering")
        elif full_since is not None and not self.forced and not self._shipped:
            since, error = full_since, Full("Redis is at 90% of its maxmemory, so the message was not stored")
            self._set_blocked("low on memory")
        else:
            return
        while self._queue and not self._waits and now - max(since, self._queue[0].arrived) >= seconds:
            batch = self._queue[0]
            batch.outcomes += [error] * (len(batch.sends) - len(batch.outcomes))
            self._answer()
        self._advance()

    @property
    def _answered(self) -> int:
        return self.submitted - len(self._queue)

    @property
    def _waits(self) -> bool:
        """A closed connection cannot be held back, so its sends wait only while the broker has room for them."""
        abandoned = self.peer is None and not self.forced
        return self._patient and not (abandoned and self._commits.queued_bytes > BROKER_QUEUE_BYTES)

    def _advance(self) -> None:
        while self._routed < len(self._queue):
            batch = self._queue[self._routed]
            if batch.needs_routing:
                if self._routing:
                    break
                if not batch.route():
                    self._routing = batch
                    self._broker.tasks.spawn(self._route_slowly(batch))
                    break
                if self._commits.busy_since and self._bytes <= COMMIT_BYTES:
                    batch.prepare()
            self._routed += 1
        if self._routed:
            self._commits.offer(self)

    async def _route_slowly(self, batch: Batch) -> None:
        await batch.route_slowly()
        self._routing = None
        self._advance()

    def _answer(self) -> None:
        batch = self._queue.popleft()
        self._routed = max(0, self._routed - 1)
        if not self._queue:
            self._commits.senders.discard(self)
        if not self.forced:
            self._count(batch)
        tell(batch.done, batch.outcomes)
        self._account(batch, -1)
        while self._flushes and self._flushes[0][0] <= self._answered:
            resolve([self._flushes.popleft()[1]], None)

    def _count(self, batch: Batch) -> None:
        counters = self._broker.counters
        counters.sent += len(batch.sends)
        if set(map(type, batch.outcomes)) != {int}:
            counters.refused += sum(isinstance(outcome, RedMQError) for outcome in batch.outcomes)
            counters.unroutable += sum(isinstance(outcome, Unroutable) for outcome in batch.outcomes)

    def _account(self, batch: Batch, sign: int) -> None:
        self._sends += sign * len(batch.sends)
        self._bytes += sign * batch.size
        self._commits.queued_bytes += sign * batch.size
        load = max(self._sends / QUEUE_SENDS, self._bytes / QUEUE_BYTES)
        crowded = self._sends > 0 and self._commits.queued_bytes > BROKER_QUEUE_BYTES
        pause = crowded or load > (0.5 if self._paused else 1)
        if self.peer and pause != self._paused:
            self._paused = pause
            tell(self.peer.pause_reading if pause else self.peer.resume_reading)

    def _set_blocked(self, reason: str | None) -> None:
        if self._patient and (reason is None) != (self.blocked is None):
            self.blocked = reason
            if self.peer:
                tell(self.peer.blocked, reason)


def _outcomes(batch: Batch, shipment: Shipment | None, results: dict[Place, Result]) -> list[Outcome]:
    if shipment:
        try:
            return shipment.outcomes(results)
        except Exception:
            log.exception("The outcomes of sends could not be read")
    return [BROKEN] * (len(batch.sends) - len(batch.outcomes))


def _fit(batch: Batch, budget: float) -> tuple[int, int]:
    """How far into `batch` the budget reaches, which is at least one send, and what that costs."""
    start = len(batch.outcomes)
    if start == 0 and batch.size * batch.width <= budget:
        return len(batch.sends), batch.size * batch.width
    cost = 0
    for stop, send in enumerate(itertools.islice(batch.sends, start, None), start + 1):
        cost += (len(send.body) + len(send.headers) + OVERHEAD_BYTES) * batch.width
        if cost >= budget:
            return stop, cost
    return len(batch.sends), cost
