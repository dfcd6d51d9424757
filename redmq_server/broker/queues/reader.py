"""One reader of one channel: what it may be given, what it holds, and how it settles."""

import asyncio
import random
from collections import deque
from collections.abc import Container, Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from redmq_client.protocol.errors import DeliveryLost, LimitReached, RedMQError, Unavailable
from redmq_server.broker.queues.credit import Credit
from redmq_server.broker.queues.receiver import Polling, Receiver
from redmq_server.broker.queues.state import ChannelState, ReaderLine
from redmq_server.broker.queues.unacked import Unacked
from redmq_server.model.arguments import queue_type
from redmq_server.model.checks import check_seconds
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import Counters
from redmq_server.store.ops import ALL_LISTS, Position, ReaderOp, Settlement, milliseconds
from redmq_server.store.results import QueueResult, ReaderResult, ReaderStatus
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal, new_future, resolve, tell

TAKES_PER_OP = 2000
MAX_ERROR_LENGTH = 2000
MAX_JITTER = 1.25


class State(Enum):
    """A reader only ever moves down this list."""

    ACTIVE = auto()
    # It takes no more, which the next commit tells Redis, and can still settle.
    STOPPING = auto()
    STOPPED = auto()
    # What it holds goes back once its settles are committed.
    LEAVING = auto()
    # That has begun, so its mirror of the held list no longer holds, and it can settle nothing.
    RETURNING = auto()
    # Redis has taken back what it held, and its front end has yet to hear why.
    LOST = auto()
    CLOSED = auto()


_STAYING = (State.ACTIVE, State.STOPPING, State.STOPPED)
_SETTLING = (*_STAYING, State.LEAVING)
_BUSY = (State.STOPPING, State.LEAVING, State.RETURNING)


class Poll(NamedTuple):
    """A request for messages that needs no credit: the next `limit` of them, or the one at `position`."""

    limit: int
    position: Position | None
    answer: asyncio.Future[Any]


class Reader:
    """Made by `Session.read`. Its tags count up from 1. Settling a tag that it does not hold does nothing."""

    def __init__(
        self,
        joining: ReaderOp,
        label: str,
        receiver: Receiver,
        channel: ChannelState,
        line: "ReaderLine[Reader]",
        max_in_flight: int,
        timeout: RedisTimeout,
        counters: Counters,
    ) -> None:
        self._joining: ReaderOp | None = joining
        self._receiver = receiver
        self._channel = channel
        self._line = line
        self._max_in_flight = max_in_flight
        self._timeout = timeout
        self._counters = counters
        self._state = State.ACTIVE
        self._token = 0
        self._lists = "0"
        self._unacked = Unacked()
        self._shared: Credit | None = None
        self._reserved: tuple[Credit, int] | None = None
        self._polls: deque[Poll] = deque()
        # How many of the messages that the commit in flight brings are for the first poll.
        self._polled = 0
        # The tags that cost an attempt when it leaves.
        self._failed: Container[int] = ()
        # Futures for the next commit that leaves nothing pending, for the one in flight, and for being closed.
        self._waiters: list[asyncio.Future[Any]] = []
        self._promised: list[asyncio.Future[Any]] | None = None
        self._error: RedMQError | None = None
        self.closed = new_future()
        # Its receiver raised, so that connection can be trusted with nothing more.
        self.faulted: Signal[RedMQError] = Signal()
        self.id = joining.id
        self.priority = joining.priority
        self.consumer = joining.consumer
        self.exclusive = joining.exclusive
        self.label = label
        # How many more messages it may be given, unless its connection is too far behind to be given any.
        self.credit = 0
        self.paused = False

    @property
    def record(self) -> ChannelRecord:
        return self._channel.record

    @property
    def held(self) -> int:
        """How many messages are unsettled, or have settles that wait for the next commit."""
        return self._unacked.count

    @property
    def consuming(self) -> bool:
        return self.consumer and self._state is State.ACTIVE

    @property
    def counts_deliveries(self) -> bool:
        """Whether every return to its channel costs an attempt, as on RabbitMQ's quorum queues."""
        declared = self.record.declared
        return bool(declared and (queue_type(declared) == "quorum" or "x-delivery-limit" in declared.arguments))

    @property
    def unflushed(self) -> bool:
        return self._busy or self._promised is not None

    def grant(self, count: int) -> None:
        """Allow `count` more deliveries, or with a negative count, fewer."""
        self.credit += count
        self.offer()

    def share(self, credit: Credit | None) -> None:
        """Draw on `credit` too, beside its own."""
        if self._shared:
            self._shared.detach(self)
        self._shared = credit
        if credit:
            credit.attach(self)
        self.offer()

    async def get(self) -> tuple[int, bytes, int] | None:
        """The tag and element of the next message and how many are left behind it, whatever the credit."""
        if self.held >= self._max_in_flight:
            await self.flush()
        if self.held + len(self._polls) >= self._max_in_flight:
            raise LimitReached(f"this reader holds {self.held} unsettled messages, which is the limit")
        taken = await self.take(1)
        return (*taken[0], self._channel.last.ready) if taken else None

    async def take(self, count: int, position: Position | None = None) -> list[tuple[int, bytes]]:
        """Like `get`, for up to `count` messages or the one at `position`, and with no limit on what it holds."""
        if self._error:
            raise self._error
        self._polls.append(poll := Poll(count, position, new_future()))
        self._line.add_pending(self.id)
        try:
            taken: list[tuple[int, bytes]] = await self._timeout.wait(poll.answer)
        finally:
            # If nobody waits for the messages any more, `_answer_poll` returns them.
            poll.answer.cancel()
        return taken

    def ack(self, tags: Iterable[int]) -> None:
        if self._state in _SETTLING:
            self._unacked.ack(tags)
            self._line.add_pending(self.id, hurry=False)

    def retry(self, tag: int, delay: float | None = None, error: str | None = None) -> None:
        """Count a failed attempt, and deliver it again after `delay` or the channel's backoff."""
        wait = None if delay is None else milliseconds(check_seconds(delay, "delay"))
        jitter = random.uniform(1, MAX_JITTER)
        self._settle((tag,), Settlement("retry", error=_shorten(error), delay=wait, jitter=jitter))

    def reject(self, tags: Iterable[int], error: str | None = None) -> None:
        self._settle(tags, Settlement("reject", error=_shorten(error)))

    def requeue(self, tags: Iterable[int], failed: bool = False) -> None:
        """Return messages to the front, at the cost of an attempt if they `failed`."""
        self._settle(tags, Settlement("fail" if failed else "return"))

    def recover(self, tags: Iterable[int]) -> None:
        """Return messages that the application was given, though it has not said that they failed."""
        self.requeue(tags, failed=self.counts_deliveries)

    async def flush(self, *, hurry: bool = True) -> None:
        """Wait until every settle so far is committed. Raises if the reader was ended instead."""
        if self._error:
            raise self._error
        if self._busy:
            self._waiters.append(done := new_future())
            self._line.add_pending(self.id, hurry)
        elif self._promised is not None:
            self._promised.append(done := new_future())
        else:
            return
        await self._timeout.wait(done)

    async def stop(self) -> None:
        """Take no more messages. Those that it holds can still be settled."""
        if self._state is State.ACTIVE:
            self._move_on(State.STOPPING)
            await self.flush()
            await self._wait_for_auto_delete()

    def leave(self, failed: Container[int] = ()) -> None:
        """Start to return what it holds, to the front and in order. Only those in `failed` cost an attempt."""
        if self._state in _STAYING:
            self._failed, self._receiver = failed, Polling()
            self._move_on(State.LEAVING)

    def abandon(self, delivered: Sequence[int], *, clean: bool) -> None:
        """Leave, for a client that never says which of the `delivered` messages it has started on.

        Unless the channel counts every return, a worker that was lost is blamed only on the oldest.
        """
        self.leave(set(delivered if self.counts_deliveries else () if clean else delivered[:1]))

    async def close(self, failed: Container[int] = ()) -> None:
        self.leave(failed)
        await self._timeout.wait(self.closed)
        await self._wait_for_auto_delete()

    # What follows is for the broker, not for front ends.

    @property
    def polling(self) -> bool:
        return bool(self._polls)

    @property
    def expected(self) -> bool:
        return self in self._line.with_credit and self._line.commit_requested()

    def offer(self) -> None:
        if self._state is not State.ACTIVE or self._room <= 0 or self.paused:
            self._line.with_credit.pop(self, None)
            if self._shared:
                self._shared.withdraw(self)
        elif self._shared is None or self._shared.left > 0:
            self._line.add_credit(self)

    def expel(self, error: RedMQError) -> None:
        """Close it from the broker's side, at no cost in attempts."""
        if self._state in _STAYING:
            receiver = self._receiver
            self.leave()
            tell(receiver.ended, error)

    def lose(self) -> RedMQError | None:
        """What it holds has gone back to the channel, or is about to. Returns the error, unless it knew."""
        if self._error:
            return None
        self._state = State.LOST
        self._error = DeliveryLost(f"the messages held from {self.record.name!r} have gone back to it")
        self._line.remove(self.id)
        return self._error

    def end(self, error: RedMQError) -> None:
        """Stop at once, and tell the front end. What it holds is for the caller to deal with."""
        if self._state is not State.CLOSED:
            self._close(error)
            # One that never joined is still being made, and whoever makes it gets the error.
            if self._token:
                tell(self._receiver.ended, error)

    def plan(self) -> ReaderOp:
        """Its part in the next commit, apart from what it takes."""
        op = self._joining or ReaderOp(self.id, self._token, self.priority, lists=self._lists)
        self._joining, self._polled, self._promised = None, 0, []
        if self._unacked.pending:
            self._unacked.plan(op)
            self._counters.acked += op.acked
        if self._state is State.STOPPING:
            op.stop, self._state = True, State.STOPPED
        if not self._unacked.pending:
            self._promised, self._waiters = self._waiters, []
            if self._state in (State.LEAVING, State.RETURNING):
                op.leave, self._state = True, State.RETURNING
                op.failed = (self._unacked.positions(self._failed) or None) if self._failed else None
        return op

    def plan_takes(self, op: ReaderOp, in_bulk: bool) -> None:
        """Add to the op from `plan` what the commit may give it."""
        if self._polls and self._state in _STAYING:
            self._polled, op.pick, _ = self._polls[0]
        want = max(0, min(self._room, TAKES_PER_OP)) if self in self._line.with_credit else 0
        if want and self._shared:
            want = self._shared.reserve(self, want)
            self._reserved = (self._shared, want)
        if not want:
            self._line.with_credit.pop(self, None)
        op.want = want + (0 if op.pick else self._polled)
        if in_bulk and op.want and (unused := ALL_LISTS.strip(self._lists)):
            op.spare = int(unused[0])

    def finish(self, own: ReaderResult, result: QueueResult) -> None:
        """Take in its part of a commit. If that was refused, the caller ends it."""
        if self._reserved:
            (shared, count), self._reserved = self._reserved, None
            if unused := count - max(0, own.took - self._polled):
                shared.grant(unused)
        if self._error or own.status not in (ReaderStatus.PRESENT, ReaderStatus.LEFT):
            return
        self._token, self._lists = own.token, own.lists
        promised, self._promised = self._promised or [], None
        resolve(promised, None)
        if own.status is ReaderStatus.LEFT:
            self._close(DeliveryLost("this reader is closed"))
        else:
            self._deliver(own.elements, result)

    @property
    def _room(self) -> int:
        return min(self.credit, self._max_in_flight - self._unacked.count)

    @property
    def _busy(self) -> bool:
        return self._joining is not None or self._state in _BUSY or self._unacked.pending

    def _move_on(self, state: State) -> None:
        self._state = state
        self.share(None)
        self._line.add_pending(self.id)

    async def _wait_for_auto_delete(self) -> None:
        if self._channel.deletion and self.record.auto_delete and not self._channel.last.outbox:
            await self._timeout.wait(self._channel.deletion)

    def _deliver(self, elements: list[bytes], result: QueueResult) -> None:
        tag = self._unacked.add(elements) if elements else 0
        self._counters.delivered += len(elements)
        if self._polled and self._state in _STAYING:
            self._answer_poll(tag, elements[: self._polled], result)
            tag, elements = tag + self._polled, elements[self._polled :]
        self.credit -= len(elements)
        self.offer()
        if self._polls or self._waiters or self._busy:
            self._line.add_pending(self.id, hurry=bool(self._polls or self._waiters) or self._state in _BUSY)
        if elements and not tell(self._receiver.deliver, tag, elements):
            self.faulted.emit(Unavailable("the broker could not deliver a message; its log has the cause"))

    def _answer_poll(self, first_tag: int, elements: list[bytes], result: QueueResult) -> None:
        if elements or not result.again:
            answer = self._polls.popleft().answer
            if answer.done():
                self.requeue(range(first_tag, first_tag + len(elements)))
            resolve([answer], list(enumerate(elements, first_tag)))

    def _settle(self, tags: Iterable[int], settlement: Settlement) -> None:
        if self._state in _SETTLING:
            count = self._unacked.add_settlement(tags, settlement)
            if settlement.action == "reject":
                self._counters.rejected += count
            else:
                self._counters.returned += count
            self._line.add_pending(self.id)

    def _close(self, error: RedMQError) -> None:
        self._state, self._error, self._unacked = State.CLOSED, error, Unacked()
        self.share(None)
        self._line.remove(self.id)
        resolve([*self._waiters, *(self._promised or ()), *(poll.answer for poll in self._polls)], error)
        resolve([self.closed], None)


def _shorten(error: str | None) -> str | None:
    return error and error[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
