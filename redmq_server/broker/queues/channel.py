"""One plain channel as this broker sees it: what the next commit should do to it, and what follows from the last."""

import functools
import logging
from collections.abc import Iterable

from redmq_client.protocol.errors import InExclusiveUse, RedMQError, Unavailable
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.dispatcher import Dispatcher
from redmq_server.broker.queues.named import NamedQueue
from redmq_server.broker.queues.reader import TAKES_PER_OP, Reader
from redmq_server.broker.queues.state import Phase, ReaderLine
from redmq_server.clock import Clock, Timer
from redmq_server.model.records import ChannelRecord
from redmq_server.store.commit import PUSH_OP_BYTES, Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import ChannelOp, encode_options
from redmq_server.store.results import QueueResult, ReaderStatus, Unstored
from redmq_server.tasks import Signal, Tasks, resolve
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

# How long messages are left for another broker's readers before this one's take them.
YIELD_SECONDS = 0.1
SHORT_TTL_SECONDS = 2.0


class ChannelQueue(NamedQueue):
    def __init__(
        self,
        vhost: Vhost,
        record: ChannelRecord,
        keys: QueueKeys,
        pending: PendingWork,
        topology: Topology,
        needs_care: "Signal[ChannelQueue, QueueResult]",
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        """`needs_care` announces each result with dead letters to forward, drops, a deletion or archive work."""
        super().__init__(vhost, record, keys, pending, clock)
        self._topology = topology
        self._needs_care = needs_care
        self._tasks = tasks
        keys.narrow()
        self.line = ReaderLine[Reader](functools.partial(pending.include, self), lambda: pending.includes(self))
        self._dispatcher = Dispatcher(self.state, self.line)
        self._use_options()
        self._insists = False
        self._ready_estimate = 0
        self._yield_timer: Timer | None = None

    @property
    def awaited(self) -> bool:
        return bool(self.line.with_credit)

    def has_reader(self, reader: str) -> bool:
        return reader in self.line.members

    def wake(self) -> None:
        """Another broker has stored messages, and left them for this one's readers."""
        self._ready_estimate = max(self._ready_estimate, TAKES_PER_OP)
        self.touch()

    def add_reader(self, reader: Reader) -> None:
        self._dispatcher.add(reader)

    async def evict(self, readers: Iterable[str]) -> None:
        """Return what these readers hold. Their broker's lease has ended, or this one has lost them."""
        self.keys.widen()
        for other in readers:
            self._dispatcher.evicting[other] = None
            # The lease was this broker's own. What an op gave to a reader that it also evicts would be lost.
            if reader := self.line.members.get(other):
                self._lose(reader)
        while self._dispatcher.evicting:
            await self.request()

    def close(self) -> None:
        """The channel has been deleted, or the broker is stopping."""
        self.state.phase = Phase.DELETED
        self._set_due(None)
        if self._yield_timer:
            self._yield_timer.cancel()
        for reader in list(self.line.members.values()):
            reader.end(self._gone())

    def plan(self) -> Planned | None:
        appends, elements = self._take_appends()
        if self.deleted:
            resolve(self._asking, self._gone())
            self._answer_appends(Unstored.CLOSED)
            return None
        self._answering, self._asking = self._asking, []
        ready, arriving = self._ready_estimate, sum(map(len, elements))
        size, takes_pushes = 0, self._takes_pushes
        for append in appends:
            size += append.bytes + 100 * append.count
            if append.grouped or append.options:
                takes_pushes = False
                self.keys.widen()
        in_bulk = (ready > 0 or size >= PUSH_OP_BYTES) and not self.state.last.grouped
        readers, with_credit, priority, polling = self._dispatcher.plan(ready + arriving, in_bulk)
        op = ChannelOp(self.record.generation, self._encoded_options, self._wake, with_credit, priority)
        op.appends, op.readers, op.requests = appends or None, readers or None, self._requests or None
        op.insist, op.ready_before, op.wide = self._insists or polling, ready, self.keys.wide
        op.takes_pushes, op.bytes_correction = takes_pushes, self.state.last.bytes_correction
        op.pushes_back = self.state.last.split
        self._requests, self._insists, self._ready_estimate, self.state.last.bytes_correction = [], False, 0, 0
        return Planned(self.keys, op, elements)

    def finish(self, result: QueueResult) -> None:
        if result.error or result.gone:
            self._fail(result)
            return
        self.state.last, self._ready_estimate = result, max(self._ready_estimate, result.ready - result.withheld)
        try:
            self._take_in(result)
        finally:
            self._answer_appends(self._unstored(result))

    def _take_in(self, result: QueueResult) -> None:
        if not self.deleted:
            self._follow_up(result)
        for reader, status in self._dispatcher.finish(result):
            if status is ReaderStatus.LOST:
                self._lose(reader)
            elif status is ReaderStatus.CLOSED:
                reader.end(self._gone())
            else:
                reader.end(InExclusiveUse(f"channel {self.record.name!r} is in exclusive use, or already has readers"))
        # The result is kept, and an idle channel must not keep the last bodies that it delivered.
        result.readers = []
        resolve(self._answering, result)
        if result.again:
            self.touch()

    def _unstored(self, result: QueueResult) -> list[tuple[int, int, Unstored]] | Unstored:
        if result.fresh and self.deleted:
            return Unstored.CLOSED
        if result.unstored and self.options.refuses:
            # It was refused the first time that it was sent, or a later message could not have passed it.
            return [(i, at, Unstored.FULL if why is Unstored.OVERTAKEN else why) for i, at, why in result.unstored]
        return result.unstored

    def _use_options(self) -> None:
        options = self.options
        self._encoded_options = encode_options(self.record, options)
        # Pushed messages are in the channel before its timers run, and a TTL this short must not find them there.
        self._takes_pushes = not options.refuses and (options.ttl is None or options.ttl > SHORT_TTL_SECONDS)

    def _on_new_options(self) -> None:
        for reader in list(self.line.members.values()):
            reader.reconfigure()
        super()._on_new_options()

    def _follow_up(self, result: QueueResult) -> None:
        self.state.phase = Phase.CLOSED if result.closed else Phase.OPEN
        self._set_due(None if result.closed else result.due)
        if result.yielded and not self._yield_timer:
            self._yield_timer = self.clock.call_later(YIELD_SECONDS, self._insist)
        elif self._yield_timer and not result.yielded:
            self._yield_timer.cancel()
            self._yield_timer = None
        if result.lacks_keys:
            self.keys.widen()
        if result.abandoned:
            self._tasks.spawn(self.evict(result.abandoned))
        archive = result.split or result.wants_segment or result.frees_segments
        if result.outbox or result.closed or result.dropped or archive:
            self._needs_care.emit(self, result)

    def _insist(self) -> None:
        self._yield_timer, self._insists = None, True
        self.touch()

    def _lose(self, reader: Reader) -> None:
        """Redis no longer knows `reader` as this broker does."""
        if error := reader.lose():
            self._tasks.spawn(self._end_lost(reader, error))

    async def _end_lost(self, reader: Reader, error: RedMQError) -> None:
        try:
            # The usual cause is a deletion on another broker, and then that is what the reader should hear.
            await self._topology.sync()
        finally:
            reader.end(self._gone() if self.deleted else error)
        await self.evict([reader.id])

    def _fail(self, result: QueueResult) -> None:
        if result.error:
            log.error("A commit failed on channel %r: %s", self.record.name, result.error)
        self._answer_appends(Unstored.FAILED if result.error else Unstored.CLOSED)
        resolve(self._answering, Unavailable(f"the commit failed: {result.error}") if result.error else self._gone())
        for reader in self._dispatcher.fail(result):
            self._lose(reader)
        if self.line.pending or self._asking:
            self.touch()
