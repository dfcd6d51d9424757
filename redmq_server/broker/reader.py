"""One reader of one channel: what it may be given, what it holds, and how it settles."""

import asyncio
import random
from collections import deque
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import DeliveryLost, InExclusiveUse, LimitReached, RedMQError, Unavailable
from redmq_server.broker.credit import Credit
from redmq_server.broker.holding import Holding
from redmq_server.broker.peer import Receiver, tell
from redmq_server.broker.vetting import check_seconds
from redmq_server.model.records import ChannelRecord
from redmq_server.store.plan import Hand, HandReport, Result, Verdict, milliseconds
from redmq_server.tasks import new_future, resolve

if TYPE_CHECKING:
    from redmq_server.broker.mailbox import Mailbox
    from redmq_server.broker.session import Session

TAKES_PER_STEP = 2000
MAX_ERROR_LENGTH = 2000
MAX_JITTER = 1.25


class Reader:
    """Made by `Session.read`. Its tags count up from 1. Settling a tag that it does not hold does nothing."""

    def __init__(
        self, session: "Session", mailbox: "Mailbox", receiver: Receiver, joining: Hand, label: str, serial: int
    ) -> None:
        self._session = session
        self._broker = session.broker
        self._mailbox = mailbox
        self._receiver = receiver
        self._holding = Holding()
        self._shared: Credit | None = None
        self._reserved: tuple[Credit, int] | None = None
        self._polls: deque[tuple[int, asyncio.Future[Any]]] = deque()
        self._polled = 0
        # What the next commit is to do besides settling and taking.
        self._joining: Hand | None = joining
        self._stopping = False
        self._failed: Container[int] | None = None
        # Futures for the next commit that leaves nothing pending, for the one in flight, and for having left.
        self._waiters: list[asyncio.Future[Any]] = []
        self._promised: list[asyncio.Future[Any]] | None = None
        self._left = new_future()
        self._turn = 0
        self._stopped = False
        # False once its held list has begun to go back, when the mirror's positions no longer hold.
        self._settles = True
        self._error: RedMQError | None = None
        self.id = joining.id
        self.priority = joining.priority
        self.consumer = joining.consumer
        self.exclusive = joining.exclusive
        self.label = label
        self.serial = serial
        # How many more messages it may be given.
        self.credit = 0

    @property
    def record(self) -> ChannelRecord:
        return self._mailbox.record

    @property
    def held(self) -> int:
        """How many messages are unsettled, or have settles that wait for the next commit."""
        return self._holding.count

    @property
    def consuming(self) -> bool:
        return self.consumer and not self._stopped

    @property
    def unflushed(self) -> bool:
        return self._busy or self._promised is not None

    @property
    def polling(self) -> bool:
        return bool(self._polls)

    @property
    def expected(self) -> bool:
        """Whether it wants messages and its channel is in line for a commit."""
        return self in self._mailbox.hungry and self._broker.commits.includes(self._mailbox)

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
        if self.held >= self._broker.limits.max_in_flight:
            await self.flush()
        if self.held + len(self._polls) >= self._broker.limits.max_in_flight:
            raise LimitReached(f"this reader holds {self.held} unsettled messages, which is the limit")
        taken = await self.take(1)
        return (*taken[0], self._mailbox.ready) if taken else None

    async def take(self, count: int) -> list[tuple[int, bytes]]:
        """Like `get`, for up to `count` messages in one commit, and with no limit on what it holds."""
        if self._error:
            raise self._error
        self._polls.append((count, poll := new_future()))
        self._mailbox.attend(self)
        try:
            taken: list[tuple[int, bytes]] = await self._broker.patience.wait(poll)
        finally:
            # If nobody waits for the messages any more, `_answer_poll` returns them.
            poll.cancel()
        return taken

    def ack(self, tags: Iterable[int]) -> None:
        if self._settles:
            self._holding.ack(tags)
            self._mailbox.attend(self, hurry=False)

    def retry(self, tag: int, delay: float | None = None, error: str | None = None) -> None:
        """Count a failed attempt, and deliver it again after `delay` or the channel's backoff."""
        wait = None if delay is None else milliseconds(check_seconds(delay, "delay"))
        self._judge((tag,), Verdict("retry", error=_shorten(error), delay=wait, jitter=random.uniform(1, MAX_JITTER)))

    def reject(self, tags: Iterable[int], error: str | None = None) -> None:
        self._judge(tags, Verdict("reject", error=_shorten(error)))

    def requeue(self, tags: Iterable[int], failed: bool = False) -> None:
        """Return messages to the front, at the cost of an attempt if they `failed`."""
        self._judge(tags, Verdict("fail" if failed else "return"))

    async def flush(self, *, hurry: bool = True) -> None:
        """Wait until every settle so far is committed. Raises if the reader was ended instead."""
        if self._error:
            raise self._error
        if self._busy:
            self._waiters.append(done := new_future())
            self._mailbox.attend(self, hurry=hurry)
        elif self._promised is not None:
            self._promised.append(done := new_future())
        else:
            return
        await self._broker.patience.wait(done)

    async def stop(self) -> None:
        """Take no more messages. Those that it holds can still be settled."""
        if self._stopped:
            return
        self._stopped = self._stopping = True
        self.share(None)
        self._mailbox.attend(self)
        await self.flush()
        await self._mailbox.tidied()

    def leave(self, failed: Container[int] = ()) -> None:
        """Start to return what it holds, to the front and in order. Only those in `failed` cost an attempt."""
        if self._failed is None and not self._error:
            self._failed, self._stopped = failed, True
            self.share(None)
            self._mailbox.attend(self)

    async def close(self, failed: Container[int] = ()) -> None:
        self.leave(failed)
        await self._broker.patience.wait(self._left)
        await self._mailbox.tidied()

    # What follows is for the broker, not for front ends.

    def end(self, error: RedMQError) -> None:
        """Stop at once, and tell the front end. What it holds is for the caller to deal with."""
        if not self._left.done():
            leaving = self._failed is not None
            self._release(error)
            if not leaving and self._turn:
                tell(self._receiver.ended, error)

    def expel(self, error: RedMQError) -> None:
        """Close it from the broker's side, at no cost in attempts."""
        if self._failed is None and not self._error:
            self.leave()
            tell(self._receiver.ended, error)

    def lose(self) -> None:
        """What it holds has gone back to the channel, or is about to."""
        self._stopped, self._settles = True, False
        self._error = DeliveryLost(f"the messages held from {self.record.name!r} have gone back to it")
        self._mailbox.lose(self, self._error)

    def offer(self) -> None:
        """Tell the channel whether it wants messages."""
        if self._stopped or self._room <= 0 or self._session.delivery_paused:
            self._mailbox.hungry.pop(self, None)
            if self._shared:
                self._shared.withdraw(self)
        elif self._shared is None or self._shared.left > 0:
            self._mailbox.feed(self)

    def plan(self) -> Hand:
        """Its part in the next commit, apart from what it wants."""
        hand = self._joining or Hand(self.id, self._turn, self.priority)
        self._joining, self._polled = None, 0
        if self._holding.pending:
            self._holding.settle(hand)
            self._broker.counters.acked += hand.acked
        hand.stop, self._stopping = self._stopping, False
        self._promised = []
        if not self._holding.pending:
            self._promised, self._waiters = self._waiters, []
            if self._failed is not None:
                hand.leave, self._settles = True, False
                if self._failed:
                    hand.failed = self._holding.positions(self._failed) or None
        return hand

    def reserve(self) -> int:
        """How many messages the next commit may give it. Call it after `plan`."""
        self._polled = self._polls[0][0] if self._polls and self._failed is None else 0
        want = 0
        if self in self._mailbox.hungry:
            want = max(0, min(self._room, TAKES_PER_STEP))
        if want and self._shared:
            want = self._shared.reserve(self, want)
            self._reserved = (self._shared, want)
        if not want:
            self._mailbox.hungry.pop(self, None)
        return want + self._polled

    def finish(self, report: HandReport, result: Result) -> None:
        delivered = max(0, report.took - self._polled)
        if self._reserved:
            (shared, count), self._reserved = self._reserved, None
            if count > delivered:
                shared.grant(count - delivered)
        if self._error:
            return
        if report.refused:
            self.end(InExclusiveUse(f"channel {self.record.name!r} is in exclusive use, or already has readers"))
        elif report.lost:
            self.lose()
        else:
            self._take_in(report, result)

    @property
    def _room(self) -> int:
        return min(self.credit, self._broker.limits.max_in_flight - self._holding.count)

    @property
    def _busy(self) -> bool:
        return bool(self._joining or self._stopping or self._failed is not None) or self._holding.pending

    def _take_in(self, report: HandReport, result: Result) -> None:
        self._turn = report.turn
        promised, self._promised = self._promised or [], None
        resolve(promised, None)
        if report.left:
            self._release(DeliveryLost("this reader is closed"))
            return
        elements = report.elements
        tag = self._holding.add(elements) if elements else 0
        self._broker.counters.delivered += len(elements)
        if self._polled and self._failed is None:
            self._answer_poll(tag, elements[: self._polled], result)
            tag, elements = tag + self._polled, elements[self._polled :]
        self.credit -= len(elements)
        self.offer()
        if self._polls or self._waiters or self._failed is not None:
            self._mailbox.attend(self)
        elif self._busy:
            self._mailbox.attend(self, hurry=False)
        if elements and self._failed is None and not tell(self._receiver.deliver, tag, elements):
            self._session.disconnect(Unavailable("the broker could not deliver a message; its log has the cause"))

    def _answer_poll(self, first_tag: int, elements: list[bytes], result: Result) -> None:
        if elements or not result.again:
            _, poll = self._polls.popleft()
            if poll.done():
                self.requeue(range(first_tag, first_tag + len(elements)))
            resolve([poll], list(enumerate(elements, first_tag)))

    def _judge(self, tags: Iterable[int], verdict: Verdict) -> None:
        if self._settles:
            count = self._holding.judge(tags, verdict)
            if verdict.action == "reject":
                self._broker.counters.rejected += count
            else:
                self._broker.counters.returned += count
            self._mailbox.attend(self)

    def _release(self, error: RedMQError) -> None:
        self._error, self._stopped, self._settles, self._holding = error, True, False, Holding()
        self.share(None)
        self._mailbox.forget(self)
        self._session.readers.pop(self, None)
        resolve([*self._waiters, *(self._promised or ()), *(poll for _, poll in self._polls)], error)
        resolve([self._left], None)


def _shorten(error: str | None) -> str | None:
    return error and error[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
