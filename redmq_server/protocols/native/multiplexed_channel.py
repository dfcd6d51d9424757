"""A multiplexed client's reader of a channel: its read-ahead, its deadlines, and its way through a restart."""

import sys

from redmq_client.protocol import wire
from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable
from redmq_server.broker import Reader
from redmq_server.protocols.native.multiplexed_reader import MultiplexedReader, State, Surroundings
from redmq_server.protocols.native.resp import frame


class MultiplexedChannelReader(MultiplexedReader[Reader]):
    """With a `ticket`, it takes over a reader that another broker suspended."""

    def __init__(self, number: int, around: Surroundings, channel: str, ticket: str | None = None) -> None:
        self._channel = channel
        self._ticket = ticket
        # The last tag that the application may have been given, if the client says.
        self._reach: int | None = None
        # The last tag whose deadline is running.
        self._started = 0
        self._sole = False
        # Whether it keeps its read-ahead from other readers for no good reason: it has missed a deadline.
        self._stuck = False
        self._window: int | None = None
        super().__init__(number, around)

    @property
    def watched(self) -> bool:
        return self._recallable or self._untimed

    def report(self, report: wire.Report) -> None:
        super().report(report)
        self._reach = None if report.reach is None else max(report.reach, report.handed)
        if self.reader and report.handed > self._started:
            self._started = report.handed
            self.reader.start(report.handed)
        if self.watched:
            self._around.silence.start()

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self.reader and self.reader.read_ahead != self._window and self._state is State.RUNNING:
            self.reader.grant(-self._pace(self.reader, self.reader.credit, len(elements)))
        super().deliver(first_tag, elements)
        if self._recallable:
            self._around.silence.start()

    async def extend(self, tag: int, seconds: float | None) -> bool:
        return (await self._opened()).extend(tag, seconds)

    async def resumed(self) -> int:
        """The last tag of the reader that it has taken over, or 0 if it came too late."""
        try:
            await self._opened()
        except DeliveryLost:
            return 0
        return self._delivered

    async def stop(self) -> None:
        self._stuck = False
        await super().stop()

    def silent(self) -> None:
        """Time whatever the application may have started, and return what it has only read ahead."""
        if self.reader and self._reach and self._untimed:
            self._started = self._reach
            self.reader.start(self._reach)
        if self.reader and self._recallable:
            self._halt(self.reader)
            self._spawn(self._recall(self.reader))

    def ended(self, error: RedMQError) -> None:
        if self._ticket is None:
            super().ended(error)
        else:
            # The call that resumes it has the error, and the client may try again.
            self._error = error
            self._release_number()
            if self.reader:
                self.reader.leave()

    @property
    def _recallable(self) -> bool:
        """Whether the client has messages that it cannot have started. A single active reader must keep its turn."""
        return (
            self._reach is not None
            and self._delivered > self._reach
            and ((self._state is State.RUNNING and not self._sole) or (self._stuck and self._state is State.STOPPED))
        )

    @property
    def _untimed(self) -> bool:
        """Whether the application may have a message whose deadline is not running."""
        return (self._reach or 0) > self._started and bool(self.reader and self.reader.ack_timeout)

    async def _join(self) -> Reader:
        session, events = self._around.session, self._around.events
        reader = await session.read(self._channel, self)
        reader.starts = "when_reported"
        if self._ticket is not None:
            try:
                self._delivered = await reader.resume(self._ticket, session.client)
            except BaseException:
                reader.leave()
                raise
            self._ticket = None
        reader.revoked.connect(self._revoked)
        if wire.SUSPENDED_EVENT in events:
            reader.resumable_by = session.client
            reader.suspended.connect(self._suspended)
        if reader.options.single_active:
            self._sole = True
            self._output.write(frame(wire.Sole(self._number)))
        if reader.read_ahead:
            self._early_credit -= self._pace(reader, self._early_credit, 0)
        return reader

    def _settle(self, reader: Reader, nack: wire.Nack) -> None:
        if nack.kind == "retry":
            reader.retry(nack.tag, nack.delay, nack.error, nack.traceback)
        elif nack.kind == "reject":
            reader.reject((nack.tag,), nack.error, nack.traceback)
        else:
            reader.release(nack.tag, nack.delay)

    def _pace(self, reader: Reader, credit: int, arriving: int) -> int:
        """Tell the client of a change of rate. Returns how much of its `credit` is too much for that."""
        window = self._window = reader.read_ahead
        if wire.PACED_EVENT not in self._around.events:
            return 0
        excess = 0 if window is None else max(0, credit - max(0, window - arriving))
        self._output.write(frame(wire.Paced(self._number, window, excess)))
        return excess

    def _revoked(self, tags: list[int], error: DeliveryLost) -> None:
        if not self.reader or self._state is State.GONE:
            return
        if wire.REVOKED_EVENT not in self._around.events:
            # The only way in which such a client can learn that its settlement will not count.
            self.ended(DeliveryLost(str(error)))
            return
        stuck = self._state is State.RUNNING or self._stuck
        # Or the message would come straight back to a worker that may be hung.
        self._halt(self.reader)
        self._output.write(frame(wire.Revoked(self._number, tags, wire.Failure.of(error))))
        if stuck and self._sole:
            # These must go back in the same commit to stay behind it.
            self._spawn(self._recall(self.reader, self._return_read_ahead(self.reader)))
        elif stuck:
            self._stuck = True
            self._around.silence.start()

    def _suspended(self, ticket: str) -> None:
        self._around.linger()
        if not ticket:
            self._tell_settled(self._settled)
            self.ended(Unavailable("the broker is shutting down"))
        elif self._state is not State.GONE:
            self._release_number()
            self._output.write(frame(wire.Suspended(self._number, ticket)))

    def _halt(self, reader: Reader) -> None:
        self._stuck = False
        self._stop_taking()
        reader.grant(-reader.credit)

    def _return_read_ahead(self, reader: Reader) -> int:
        """Returns the last tag that the client keeps."""
        kept = sys.maxsize if self._reach is None else self._reach
        reader.requeue(range(kept + 1, sys.maxsize))
        self._output.write(frame(wire.Recalled(self._number, kept)))
        return kept

    async def _recall(self, reader: Reader, kept: int | None = None) -> None:
        # A delivery that is being committed must go back with the rest, to stay in order.
        if await self._committed(reader.flush):
            if kept is None:
                self._return_read_ahead(reader)
            else:
                reader.requeue(range(kept + 1, sys.maxsize))
            await self._committed(reader.stop)
