"""One reader of one stream: where it is, what it may be given, and how its acks move its cursor."""

import asyncio
import logging
from collections.abc import Container, Iterable, Sequence
from typing import Any

from redmq_client.protocol.errors import DeliveryLost, Invalid, LimitReached, Overtaken, RedMQError, Unavailable
from redmq_server.broker.queues.receiver import Polling, Receiver
from redmq_server.broker.queues.streams.cursor import Cursor
from redmq_server.broker.queues.streams.state import Line, State
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import Counters
from redmq_server.store.streams.log import Page
from redmq_server.store.streams.ops import StreamReaderOp, StreamReaderResult
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal, new_future, resolve, tell

log = logging.getLogger(__name__)

MESSAGES_PER_DELIVERY = 2000
# How long it waits before it asks again for a page that could not be had.
RETRY_SECONDS = 0.5


class StreamReader:
    """Made by `Session.read_stream`. Its tags count up from 1. It holds no message, so it returns none."""

    priority, exclusive, consumer, counts_deliveries = 0, False, True, False
    oldest_age: float | None = None

    def __init__(
        self,
        joining: StreamReaderOp,
        label: str,
        receiver: Receiver,
        line: "Line[StreamReader]",
        max_in_flight: int,
        timeout: RedisTimeout,
        counters: Counters,
        clock: Clock,
        *,
        lenient: bool,
    ) -> None:
        """One that is `lenient` passes over what retention has removed."""
        self._joining: StreamReaderOp | None = joining
        self._receiver = receiver
        self._line = line
        self._pages = line.pages
        self._max_in_flight = max_in_flight
        self._timeout = timeout
        self._counters = counters
        self._clock = clock
        self._lenient = lenient
        # Whoever asked for the oldest message, or for a time, has missed nothing before they have had one.
        self._has_place = bool(joining.cursor) or not (joining.start == "first" or joining.nearest)
        self._state = State.ACTIVE
        self._joined = False
        self._next_tag = 1
        # A turn of `_feed` is on its way, at once or after a fetch.
        self._fed_soon = False
        # Futures for the next commit, and for the one in flight.
        self._waiters: list[asyncio.Future[Any]] = []
        self._promised: list[asyncio.Future[Any]] | None = None
        self._error: RedMQError | None = None
        self.closed = new_future()
        # Its receiver raised, so that connection can be trusted with nothing more.
        self.faulted: Signal[RedMQError] = Signal()
        self.id = joining.id
        self.label = label
        self.cursor_name = joining.cursor
        self.cursor: Cursor | None = None
        # Whether its cursor was there before it, so that its `start` did not count.
        self.resumed = False
        # The offset that it is given next. It has none while it stands by.
        self.position: int | None = None
        self.credit = 0
        self.paused = False

    @property
    def record(self) -> ChannelRecord:
        return self._line.channel.record

    @property
    def end_offset(self) -> int:
        """That of the stream's next message, as far as this broker knows."""
        return self._pages.end

    @property
    def standing_by(self) -> bool:
        return self._joined and self.position is None and self._state is State.ACTIVE

    @property
    def held(self) -> int:
        return self.cursor.unacked(self.position or 0) if self.cursor else 0

    @property
    def consuming(self) -> bool:
        return self._state is State.ACTIVE

    @property
    def unflushed(self) -> bool:
        return self in self._line.pending or self._promised is not None

    def offset_of(self, tag: int) -> int:
        """For one that is lenient, it holds only for the tags of its latest delivery."""
        return (self.position or 0) - self._next_tag + tag

    def grant(self, count: int) -> None:
        """Allow `count` more deliveries, or with a negative count, fewer."""
        self.credit += count
        self.offer()

    async def get(self) -> tuple[int, bytes, int] | None:
        """The tag and element of the next message and how many are behind it, whatever the credit."""
        if self.position is None or self.position >= self._pages.end:
            self._add_pending()
            await self.flush()
        if self._window <= 0:
            raise LimitReached(f"this reader is {self._max_in_flight} messages past its cursor, which is the limit")
        taken = await self.take(1)
        return (self._next_tag - 1, taken[0], self._pages.end - (self.position or 0)) if taken else None

    async def take(self, count: int, *, skip: bool = False) -> list[bytes]:
        """Up to `count` elements, before `end_offset`. With `skip`, it can go on after it has raised `Overtaken`."""
        while self._state is State.ACTIVE and self.position is not None and self.position < self._pages.end:
            page = await self._timeout.run(self._pages.get(self.position))
            if self._state is State.ACTIVE and page.first <= self.position < page.stop:
                if page.elements:
                    return self._take_from(page, count)
                if error := self._pass_over(page):
                    if not skip:
                        self.leave()
                    raise error
        if self._error:
            raise self._error
        return []

    def ack(self, tags: Iterable[int]) -> None:
        if self._state not in (State.ACTIVE, State.STOPPED):
            return
        if self.cursor:
            count = self.cursor.ack(map(self.offset_of(0).__add__, tags), self.position or 0)
            if self.cursor.offset != self.cursor.saved:
                self._add_pending(hurry=False)
                self.offer()
        else:
            count = len(list(tags))
        self._counters.acked += count
        self._line.acked += count

    def reject(self, tags: Iterable[int], error: str | None = None, traceback: str | None = None) -> None:
        """The reader is done with them. A stream has no dead letters, since it keeps every message."""
        self.ack(tags)

    def retry(
        self, tag: int, delay: float | None = None, error: str | None = None, traceback: str | None = None
    ) -> None:
        raise Invalid(f"{self.record.name!r} is a stream, so a message is not retried: read it again from its offset")

    def requeue(self, tags: Iterable[int], failed: bool = False) -> None:
        """They never left the stream, and a cursor stays before them."""

    def recover(self, tags: Iterable[int]) -> None:
        """Like `requeue`."""

    async def flush(self, *, hurry: bool = True) -> None:
        """Wait until every ack so far is committed. Raises if the reader was ended instead."""
        if self._error:
            raise self._error
        if self in self._line.pending or self._state is State.LOST:
            self._waiters.append(done := new_future())
            self._line.request_commit(hurry)
        elif self._promised is not None:
            self._promised.append(done := new_future())
        else:
            return
        await self._timeout.wait(done)

    async def stop(self) -> None:
        """Take no more messages. Those that it has had can still be acked."""
        if self._state is State.ACTIVE:
            self._state = State.STOPPED
            self._add_pending()
            await self.flush()

    def leave(self, failed: Container[int] = ()) -> None:
        """Start to give up its cursor."""
        if self._state in (State.ACTIVE, State.STOPPED):
            self._state, self._receiver = State.LEAVING, Polling()
            self._add_pending()

    def abandon(self, delivered: Sequence[int], *, clean: bool) -> None:
        self.leave()

    async def close(self, failed: Container[int] = ()) -> None:
        self.leave()
        await self._timeout.wait(self.closed)

    # What follows is for the broker, not for front ends.

    def offer(self) -> None:
        """Give it what it has room for, though not before the caller has returned."""
        if not self._fed_soon and self._room > 0:
            self._fed_soon = True
            asyncio.get_running_loop().call_soon(self._feed)

    def expel(self, error: RedMQError) -> None:
        """Close it from the broker's side."""
        receiver = self._receiver
        self.leave()
        tell(receiver.ended, error)

    def lose(self) -> None:
        if self._state is not State.CLOSED:
            self._state = State.LOST
            self._line.pending.pop(self, None)

    def end(self, error: RedMQError) -> None:
        """Stop at once, and tell the front end. Its place in Redis is for the caller to deal with."""
        if self._state is not State.CLOSED:
            self._close(error)
            # One that never joined is still being made, and whoever makes it gets the error.
            if self._joined:
                tell(self._receiver.ended, error)

    def plan(self) -> StreamReaderOp:
        self._promised, self._waiters = self._waiters, []
        if op := self._joining:
            self._joining = None
            if self._state is not State.ACTIVE:
                self._add_pending()
            return op
        op = StreamReaderOp(self.id, claim=self.standing_by)
        op.stop, op.leave = self._state is State.STOPPED, self._state is State.LEAVING
        if self.cursor:
            op.offset = self.cursor.saved = self.cursor.offset
        return op

    def finish(self, own: StreamReaderResult) -> None:
        """Take in its part of a commit, which was not refused."""
        if self._state is State.LOST:
            return
        self._joined, self.resumed = True, self.resumed or own.resumed
        if own.position is not None:
            self.position = own.position
            self.cursor = Cursor(own.position, own.serial) if self.cursor_name else None
        promised, self._promised = self._promised or [], None
        resolve(promised, None)
        if own.status == "left":
            resolve(self._waiters, None)
            self._close(DeliveryLost("this reader is closed"))

    @property
    def _window(self) -> int:
        return self._max_in_flight - ((self.position or 0) - self.cursor.offset if self.cursor else 0)

    @property
    def _room(self) -> int:
        if self._state is not State.ACTIVE or self.paused or self.position is None:
            return 0
        return min(self.credit, self._window, self._pages.end - self.position)

    def _add_pending(self, hurry: bool = True) -> None:
        if self._state not in (State.LOST, State.CLOSED):
            self._line.pending[self] = None
            self._line.request_commit(hurry)

    def _feed(self, fetched: Page | None = None) -> None:
        """One delivery at a time, so that a reader with a long way to go holds nobody up."""
        self._fed_soon = False
        if (room := self._room) <= 0 or (position := self.position) is None:
            return
        page = self._pages.find(position) or fetched
        if page is None or not page.first <= position < page.stop:
            self._fed_soon = True
            self._pages.fetch(position).add_done_callback(self._fetched)
        elif page.elements:
            tag, elements = self._next_tag, self._take_from(page, min(room, MESSAGES_PER_DELIVERY))
            self.credit -= len(elements)
            if not tell(self._receiver.deliver, tag, elements):
                self.faulted.emit(Unavailable("the broker could not deliver a message; its log has the cause"))
        elif error := self._pass_over(page):
            self.expel(error)
        self.offer()

    def _fetched(self, fetch: asyncio.Task[Page]) -> None:
        if fetch.cancelled():
            return
        if fetch.exception():
            # The archive's alarms say what is wrong there, and a commit finds out what has become of the stream.
            self._add_pending(hurry=False)
            self._clock.call_later(RETRY_SECONDS, self._feed)
        else:
            self._feed(fetch.result())

    def _take_from(self, page: Page, count: int) -> list[bytes]:
        start = (self.position or 0) - page.first
        elements = page.elements[start : start + min(count, self._pages.end - (self.position or 0))]
        self.position, self._next_tag = page.first + start + len(elements), self._next_tag + len(elements)
        self._has_place = True
        self._counters.delivered += len(elements)
        self._line.delivered += len(elements)
        # Once it is a quarter through a page, the next is fetched, so that it need not wait for that.
        if (
            start <= len(page.elements) // 4 < start + len(elements)
            and page.stop < self._pages.end
            and not self._pages.find(page.stop)
        ):
            self._pages.fetch(page.stop)
        return elements

    def _pass_over(self, removed: Page) -> Overtaken | None:
        """Go on behind messages that are gone. Returns the error, if the reader must be told."""
        missed, self.position = removed.stop - (self.position or 0), removed.stop
        if self._lenient or not self._has_place:
            return None
        gone = "message" if missed == 1 else f"{missed} messages"
        text = f"stream {self.record.name!r} no longer has the {gone} before offset {removed.stop}"
        if self.cursor:
            self.cursor.skip_to(removed.stop)
            self._add_pending()
            log.warning("Cursor %r was overtaken: %s", self.cursor_name, text)
        return Overtaken(text, missed)

    def _close(self, error: RedMQError) -> None:
        self._state, self._error = State.CLOSED, error
        self._line.members.pop(self.id, None)
        self._line.pending.pop(self, None)
        resolve([*self._waiters, *(self._promised or ())], error)
        resolve([self.closed], None)
