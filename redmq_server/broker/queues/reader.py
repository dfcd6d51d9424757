"""One reader of one channel: what it may be given, its part in each commit, and how it ends."""

import asyncio
import re
from collections.abc import Container, Sequence
from functools import partial
from typing import Any

from redmq_client.protocol.errors import DeliveryLost, LimitReached, RedMQError, Unavailable
from redmq_server.broker.queues.credit import Credit
from redmq_server.broker.queues.holder import MAX_ERROR_LENGTH, STAYING, Holder, State
from redmq_server.broker.queues.polls import Poll, Polls
from redmq_server.broker.queues.receiver import Polling, Receiver
from redmq_server.broker.queues.state import ChannelState, ReaderLine
from redmq_server.model.stats import Counters
from redmq_server.store.ops import ALL_LISTS, Position, ReaderOp
from redmq_server.store.results import SERVED, QueueResult, ReaderResult, ReaderStatus
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal, new_future, resolve, tell

__all__ = ["MAX_ERROR_LENGTH", "TAKES_PER_OP", "Reader"]

TAKES_PER_OP = 2000
_READER_ID = re.compile(r"[0-9a-f]{1,32}\.[0-9]{1,20}")
_BUSY = (State.STOPPING, State.SUSPENDING, State.LEAVING, State.RETURNING)


class Reader(Holder):
    """Made by `Session.read`."""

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
        super().__init__(joining.id, channel, line.add_pending, counters)
        self._joining: ReaderOp | None = joining
        self._receiver = receiver
        self._line = line
        self._max_in_flight = max_in_flight
        self._timeout = timeout
        self._token = 0
        self._lists = "0"
        self._shared: Credit | None = None
        self._reserved: tuple[Credit, int] | None = None
        self._polls = Polls(channel, partial(line.add_pending, joining.id), timeout)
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
        # The client that may resume it if this broker stops, and the ticket for that: empty if it held nothing.
        self.resumable_by: str | None = None
        self.suspended: Signal[str] = Signal()
        self._ticket: str | None = None
        # The op for the suspended reader that this one is to take over.
        self._resuming: ReaderOp | None = None
        self.priority = joining.priority
        self.consumer = joining.consumer
        self.exclusive = joining.exclusive
        self.label = label
        # How many more messages it may be given, unless its connection is too far behind to be given any.
        self.credit = 0
        self.paused = False

    @property
    def consuming(self) -> bool:
        return self.consumer and self._state is State.ACTIVE

    @property
    def unflushed(self) -> bool:
        return self._busy or self._promised is not None

    def start(self, tag: int) -> None:
        """The application has been given every tag up to this."""
        self._deadlines.start(min(tag, self._unacked.last_tag))
        if self._channel.options.rate:
            self.offer()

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
        taken = await self._polls.ask(Poll(1))
        return (*taken[0], self._channel.last.ready) if taken else None

    async def take(self, count: int, position: Position | None = None) -> list[tuple[int, bytes]]:
        """Like `get`, for up to `count` messages or the one at `position`, with no pause, rate, deadline or limit."""
        self.starts = "when_reported"
        self._channel.keys.widen()
        return await self._polls.ask(Poll(count, position, unpaced=True))

    async def resume(self, ticket: str, client: str) -> int:
        """Before it has had credit, take over a reader that was `suspended`, tags and all. Returns its last tag."""
        if _READER_ID.fullmatch(ticket) and self._state is State.ACTIVE and not (self._unacked.last_tag or self.credit):
            self._resuming = ReaderOp(ticket, 0, 0, lists=ALL_LISTS, heir=self.id, owner=client)
            await self.flush()
            if self._unacked.last_tag:
                return self._unacked.last_tag
        raise DeliveryLost(f"the messages held from {self.record.name!r} have gone back to it")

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
        if self._state in STAYING:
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
        return self in self._line.with_credit and (self._line.unplanned or self._line.commit_requested())

    @property
    def token(self) -> int | None:
        """The fencing token of the held list that `unsettled` shows, unless a commit is changing that."""
        return self._token if self._promised is None else None

    @property
    def needs_suspending(self) -> bool:
        return bool(self.resumable_by) and self._state in STAYING

    async def suspend(self) -> None:
        """Take no more, and leave what it holds for its client to resume."""
        if self.needs_suspending:
            self._move_on(State.SUSPENDING)
            await self.flush()

    def reconfigure(self) -> None:
        """Its channel's options have changed."""
        self._configure_deadlines()
        self.offer()

    def offer(self) -> None:
        if self._state is not State.ACTIVE or self._room <= 0 or self.paused:
            self._line.with_credit.pop(self, None)
            if self._shared:
                self._shared.withdraw(self)
        elif self._shared is None or self._shared.left > 0:
            self._line.add_credit(self)
        else:
            # It would otherwise stay ahead of those that have been waiting for the shared credit.
            self._line.with_credit.pop(self, None)

    def expel(self, error: RedMQError) -> None:
        """Close it from the broker's side, at no cost in attempts."""
        if self._state in STAYING:
            receiver = self._receiver
            self.leave()
            tell(receiver.ended, error)

    def lose(self) -> RedMQError | None:
        """What it holds has gone back to the channel, or is about to. Returns the error, unless it knew."""
        if self._error:
            return None
        self._state = State.LOST
        self._error = DeliveryLost(f"the messages held from {self.record.name!r} have gone back to it")
        self._polls.error = self._error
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
        if self._resuming:
            self._line.resuming.append(self._resuming)
            op.lists, self._resuming = ALL_LISTS, None
        if self._unacked.pending:
            self._unacked.plan(op)
            self._counters.acked += op.acked
            if self.starts == "in_turn":
                self._start_next()
        if self._state is State.STOPPING:
            op.stop, self._state = True, State.STOPPED
        if not self._unacked.pending:
            self._promised, self._waiters = self._waiters, []
            if self._state is State.SUSPENDING:
                self._plan_suspension(op)
            elif self._state in (State.LEAVING, State.RETURNING):
                op.leave, self._state = True, State.RETURNING
                op.failed = (self._unacked.positions(self._failed) or None) if self._failed else None
        return op

    def plan_takes(self, op: ReaderOp, in_bulk: bool) -> None:
        """Add to the op from `plan` what the commit may give it."""
        if self._polls and self._state in STAYING:
            self._polled = self._polls.plan(op)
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
        if self._error or own.status not in SERVED:
            return
        self._token, self._lists = own.token, own.lists
        promised, self._promised = self._promised or [], None
        resolve(promised, None)
        if own.resumed:
            for tag, seconds in self._unacked.restore(own.resumed, self._channel.clock.monotonic()).items():
                self._deadlines.extend(tag, seconds)
        if own.status is ReaderStatus.PRESENT:
            self._deliver(own.elements, result)
            return
        self._close(DeliveryLost("this reader is closed"))
        if self._ticket is not None:
            tell(self.suspended.emit, self._ticket)

    @property
    def _room(self) -> int:
        room = min(self.credit, self._max_in_flight - self._unacked.count)
        if not self._channel.options.rate:
            return room
        return self._paced(room, unlimited=self.credit + self.held >= self._max_in_flight and not self._shared)

    @property
    def _busy(self) -> bool:
        return self._unacked.pending or self._state in _BUSY or (self._joining or self._resuming) is not None

    def _plan_suspension(self, op: ReaderOp) -> None:
        if self.held:
            op.suspend, op.owner = self._unacked.save(self._deadlines.extensions()), self.resumable_by
        op.leave, self._state, self._ticket = not self.held, State.RETURNING, self.id if self.held else ""

    def _move_on(self, state: State) -> None:
        self._state = state
        self.share(None)
        self._line.add_pending(self.id)

    async def _wait_for_auto_delete(self) -> None:
        if self._channel.deletion and self.record.auto_delete and not self._channel.last.outbox:
            await self._timeout.wait(self._channel.deletion)

    def _deliver(self, elements: list[bytes], result: QueueResult) -> None:
        tag = 0
        if elements:
            tag = self._unacked.add(elements, self._channel.clock.monotonic(), result.grouped)
            if self.starts != "when_reported":
                self._start_next()
        self._counters.delivered += len(elements)
        if self._polled and self._state in STAYING:
            polled, elements = elements[: self._polled], elements[self._polled :]
            if (polled or not result.again) and not self._polls.answer(tag, polled):
                self.requeue(range(tag, tag + len(polled)))
            tag += len(polled)
        self.credit -= len(elements)
        self.offer()
        if self._polls or self._waiters or self._busy:
            self._line.add_pending(self.id, hurry=bool(self._polls or self._waiters) or self._state in _BUSY)
        if elements and not tell(self._receiver.deliver, tag, elements):
            self.faulted.emit(Unavailable("the broker could not deliver a message; its log has the cause"))

    def _close(self, error: RedMQError) -> None:
        self._state, self._error = State.CLOSED, error
        self._unacked.clear()
        self._deadlines.configure(None)
        self.share(None)
        self._line.remove(self.id)
        resolve([*self._waiters, *(self._promised or ())], error)
        self._polls.fail(error)
        resolve([self.closed], None)
