"""One stream as this broker sees it: what the next commit should do to it, and what follows from the last."""

import functools
import logging
import math
from collections.abc import Callable, Iterable
from itertools import chain, islice

from msgspec.structs import replace

from redmq_client.protocol.errors import Conflict, DeliveryLost, Invalid, LimitReached, RedMQError, Unavailable
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.named import NamedQueue
from redmq_server.broker.queues.state import Phase
from redmq_server.broker.queues.streams.pages import PageBudget, Pages
from redmq_server.broker.queues.streams.reader import StreamReader
from redmq_server.broker.queues.streams.state import Line
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store.commit import Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import Append
from redmq_server.store.results import QueueResult, Unstored
from redmq_server.store.streams.log import Page, StreamLog
from redmq_server.store.streams.ops import MAX_CURSORS, StreamOp, StreamReaderOp, StreamResult, encode_stream_options
from redmq_server.tasks import Tasks, resolve
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

READERS_PER_OP = 1000


class StreamQueue(NamedQueue):
    def __init__(
        self,
        vhost: Vhost,
        record: ChannelRecord,
        keys: QueueKeys,
        stream_log: StreamLog,
        budget: PageBudget,
        pending: PendingWork,
        topology: Topology,
        on_closed: Callable[["StreamQueue", QueueResult], None],
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        """`on_closed` is called with each result that has a deletion to finish."""
        super().__init__(vhost, record, keys, pending, clock)
        self._topology = topology
        self._on_closed = on_closed
        self._tasks = tasks
        self.log = stream_log
        self.pages = Pages(stream_log, budget, tasks)
        self.line = Line[StreamReader](self.state, self.pages, functools.partial(pending.include, self))
        self._use_options()
        self._evicting: dict[str, None] = {}
        self._deleting_cursors: list[str] = []
        # The readers and elements of the op in flight.
        self._planned: list[StreamReader] = []
        self._appended: list[list[bytes]] = []

    @property
    def awaited(self) -> bool:
        return bool(self.line.members)

    def has_reader(self, reader: str) -> bool:
        return reader in self.line.members

    def may_have_missed(self, end: int) -> bool:
        """Whether a wake-up may have been lost, given where the stream ends in Redis."""
        return any(end != self.pages.end or reader.standing_by for reader in self.line.members.values())

    def wake(self) -> None:
        self.touch()

    def add_reader(self, reader: StreamReader) -> None:
        self.line.members[reader.id], self.line.pending[reader], self.pages.wanted = reader, None, True
        self.touch()

    async def evict(self, readers: Iterable[str]) -> None:
        for other in readers:
            self._evicting[other] = None
            if reader := self.line.members.get(other):
                reader.end(self._lost())
        while self._evicting:
            await self.request()

    async def delete_cursor(self, name: str) -> bool:
        self._deleting_cursors.append(name)
        stream = (await self.request()).stream
        assert stream
        if stream.cursors[name] == "in_use":
            raise Conflict(f"cursor {name!r} of stream {self.record.name!r} has a reader")
        return stream.cursors[name] == "deleted"

    def close(self) -> None:
        self.state.phase = Phase.DELETED
        self._set_due(None)
        for reader in list(self.line.members.values()):
            reader.end(self._gone())
        self._forget_pages()

    def plan(self) -> Planned | None:
        appends, elements = self._take_appends()
        if self.deleted:
            resolve(self._asking, self._gone())
            self._answer_appends(Unstored.CLOSED)
            return None
        line, self._appended = self.line, elements
        self._answering, self._asking = self._asking, []
        op = StreamOp(self.record.generation, self._encoded_options, self._wake)
        op.appends, op.members = list(map(_without_ttls, appends)) or None, self._plan_readers() or None
        op.waits = len(line.members) > sum(each.leave and each.id in line.members for each in op.members or ())
        op.requests, op.delete_cursors = self._requests or None, [*dict.fromkeys(self._deleting_cursors)] or None
        op.delivered, op.acked = line.delivered, line.acked
        self._requests, self._deleting_cursors, line.delivered, line.acked = [], [], 0, 0
        return Planned(self.keys, op, elements)

    def finish(self, result: QueueResult) -> None:
        planned, appended, self._planned, self._appended = self._planned, self._appended, [], []
        if result.stream is None:
            self._fail(result, planned)
            return
        try:
            self.state.last = result
            if not self.deleted:
                self._follow_up(result, result.stream, appended)
                self._tell_readers(result.stream, planned)
            resolve(self._answering, result)
        finally:
            self._answer_appends(Unstored.CLOSED if result.fresh and self.deleted else result.unstored)

    def _use_options(self) -> None:
        self._encoded_options = encode_stream_options(self.options)

    def _plan_readers(self) -> list[StreamReaderOp]:
        """Evictions come first and claims last, so that a cursor changes hands within one op."""
        pending = self.line.pending
        evicted, self._planned = [*islice(self._evicting, READERS_PER_OP)], [*islice(pending, READERS_PER_OP)]
        for other in evicted:
            del self._evicting[other]
        for reader in self._planned:
            del pending[reader]
        if pending:
            self.touch()
        # The first in line for each cursor. An op is how a broker learns that one is free, so every op asks.
        standing_by = {each.cursor_name: each for each in reversed(self.line.members.values()) if each.standing_by}
        claiming = {each: None for each in standing_by.values() if each not in pending}
        self._planned = [*(each for each in self._planned if each not in claiming), *claiming]
        return [StreamReaderOp(other, leave=True) for other in evicted] + [each.plan() for each in self._planned]

    def _follow_up(self, result: QueueResult, stream: StreamResult, appended: list[list[bytes]]) -> None:
        self.state.phase = Phase.CLOSED if result.closed else Phase.OPEN
        self._set_due(None if result.closed else result.due)
        if stream.next < self.pages.end:
            # Redis has lost writes, or the stream was deleted. Those offsets may come again, with other messages.
            self.pages.forget(math.inf)
            self._lose(list(self.line.members.values()))
        self.pages.first, self.pages.end = stream.first, stream.next
        if stream.verbatim and self.pages.wanted:
            elements = list(chain.from_iterable(appended))
            self.pages.add(Page(stream.next - len(elements), stream.next, elements))
        if stream.freed:
            self._tasks.spawn(self.log.discard(stream.freed))
        if result.purged:
            self.log.discard_purged()
        if result.closed:
            self._on_closed(self, result)
        if result.again:
            self.touch()

    def _tell_readers(self, stream: StreamResult, planned: list[StreamReader]) -> None:
        for reader, own in zip(planned, stream.readers[len(stream.readers) - len(planned) :], strict=True):
            if own.status == "lost":
                self._lose([reader])
            elif error := self._refusal(own.status):
                reader.end(error)
            elif self.has_reader(reader.id):
                reader.finish(own)
        for reader in self.line.members.values():
            reader.offer()
        self._forget_pages()

    def _refusal(self, status: str) -> RedMQError | None:
        name = self.record.name
        if status == "past_end":
            return Invalid(f"stream {name!r} has not come to that offset: its next message will have {self.pages.end}")
        if status == "too_many":
            return LimitReached(f"stream {name!r} has {MAX_CURSORS} cursors, which is the limit")
        return self._gone() if status == "closed" else None

    def _forget_pages(self) -> None:
        positions = (each.position for each in self.line.members.values() if each.position is not None)
        self.pages.wanted = bool(self.line.members)
        self.pages.forget(max(self.pages.first, min(positions, default=math.inf)))

    def _lose(self, readers: list[StreamReader]) -> None:
        """Redis no longer knows them as this broker does."""
        for reader in readers:
            reader.lose()
        self._tasks.spawn(self._end_lost(readers))

    async def _end_lost(self, readers: list[StreamReader]) -> None:
        try:
            # The usual cause is a deletion on another broker, and then that is what they should hear.
            await self._topology.sync()
        finally:
            for reader in readers:
                reader.end(self._gone() if self.deleted else self._lost())
        await self.evict([reader.id for reader in readers])

    def _fail(self, result: QueueResult, planned: list[StreamReader]) -> None:
        if result.error:
            log.error("A commit failed on stream %r: %s", self.record.name, result.error)
        self._answer_appends(Unstored.FAILED if result.error else Unstored.CLOSED)
        resolve(self._answering, Unavailable(f"the commit failed: {result.error}") if result.error else self._gone())
        if planned:
            self._lose(planned)

    def _lost(self) -> DeliveryLost:
        return DeliveryLost(f"this reader has lost its place in stream {self.record.name!r}")


def _without_ttls(append: Append) -> Append:
    """Only retention removes from a stream. So a message's own TTL means nothing there."""
    if append.options:
        append.options = [replace(each, ttl=None) for each in append.options]
    return append
