"""The broker's end of one reader of a multiplexed client."""

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any

from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable
from redmq_client.protocol.wire import Ended, Failure, Recalled, Report, Settled, Sole
from redmq_server.broker import Reader, Session
from redmq_server.clock import Clock
from redmq_server.protocols.native.elements import delivery_frame
from redmq_server.protocols.native.output import Output
from redmq_server.protocols.native.resp import ProtocolError, frame
from redmq_server.protocols.native.silence import SilenceWatch

# Nobody usually waits for word of a commit, so one event covers all the acks of this long.
_CONFIRM_SECONDS = 0.01


class State(Enum):
    RUNNING = auto()
    # It takes no more messages, but may still settle those that it has.
    STOPPED = auto()
    # Its number is no longer its own.
    GONE = auto()


class MultiplexedReader:
    """`spawn` runs what ends with the connection. `forget` is called when its number is free again."""

    def __init__(
        self,
        number: int,
        channel: str,
        session: Session,
        output: Output,
        silence: SilenceWatch,
        clock: Clock,
        max_in_flight: int,
        spawn: Callable[[Awaitable[None]], "asyncio.Future[Any]"],
        forget: Callable[[], object],
    ) -> None:
        self.reader: Reader | None = None
        self.handed = 0
        self._number = number
        self._output = output
        self._silence = silence
        self._clock = clock
        self._max_in_flight = max_in_flight
        self._spawn = spawn
        self._forget = forget
        # The last tag that the application may have been given, if the client says.
        self._reach: int | None = None
        self._sole = False
        self._early_credit = 0
        self._state = State.RUNNING
        self._error: RedMQError | None = None
        # The client counts tags for itself, so what a poll took must not be overtaken by later deliveries.
        self._delivered = 0
        self._out_of_turn: dict[int, list[bytes]] = {}
        self._acked = self._settled = self._confirmed = 0
        self._confirming = False
        self._opening = spawn(self._open(session, channel))

    @property
    def recallable(self) -> bool:
        """Whether the client has messages that it cannot have started. A single active reader must keep its turn."""
        return (
            self._reach is not None
            and self._delivered > self._reach
            and self._state is State.RUNNING
            and not self._sole
        )

    def report(self, report: Report) -> None:
        if not self.handed <= report.handed <= self._delivered:
            raise ProtocolError("a report names a message that was not delivered")
        self.handed = report.handed
        self._reach = None if report.reach is None else max(report.reach, report.handed)
        if self.recallable:
            self._silence.start()
        reader = self.reader
        if reader is None:
            self._early_credit += report.credit
            return
        if report.acks:
            # Counted over the reader's life, so that short reports cannot keep the broker busy with long runs.
            self._acked += (acked := sum(count for _, count in report.acks))
            if max(acked, self._acked - self._delivered) > 2 * self._max_in_flight:
                raise ProtocolError("a report acks more messages than a reader can hold")
            reader.ack(itertools.chain.from_iterable([range(first, first + count) for first, count in report.acks]))
        for nack in report.nacks:
            if nack.kind == "retry":
                reader.retry(nack.tag, nack.delay, nack.error)
            elif nack.kind == "reject":
                reader.reject((nack.tag,), nack.error)
            else:
                reader.requeue((nack.tag,))
        if report.credit and self._state is State.RUNNING:
            reader.grant(report.credit)
        self._settled = report.settled
        if self._settled > self._confirmed and not self._confirming:
            self._confirming = True
            self._spawn(self._confirm(reader))

    async def get(self) -> bool:
        reader = await self._opened()
        try:
            found = await reader.get()
        except RedMQError as error:
            # The poll may yet take a tag that the client would never see.
            self.ended(error)
            raise
        if found:
            self.deliver(found[0], [found[1]])
        return found is not None

    async def stop(self) -> None:
        """Give back what the application was not given, and only then let another reader have its turn."""
        self._stop_taking()
        reader = await self._opened()
        try:
            reader.grant(-reader.credit)
            await reader.flush()
            reader.requeue(range(self.handed + 1, sys.maxsize))
            await reader.stop()
        except RedMQError as error:
            self.ended(error)
            raise

    async def close(self, failed: bool) -> None:
        self._stop_taking()
        reader = await self._opened()
        tags = range(1, self.handed + 1 if failed else 0)
        try:
            reader.grant(-reader.credit)
            # Unlike closing, this tells whether the last acks counted.
            await reader.flush()
        finally:
            self._release_number()
            reader.leave(tags)
        await reader.close(tags)

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._state is not State.RUNNING:
            return
        self._out_of_turn[first_tag] = elements
        while ready := self._out_of_turn.pop(self._delivered + 1, None):
            self._delivered += len(ready)
            self._output.deliver(delivery_frame(self._number, ready))
        if self.recallable:
            self._silence.start()

    def recall(self) -> None:
        """The client is silent: stop, and return what it has only read ahead."""
        if self.recallable and self.reader:
            self._stop_taking()
            self.reader.grant(-self.reader.credit)
            self._spawn(self._recall(self.reader))

    def ended(self, error: RedMQError) -> None:
        if self._state is not State.GONE:
            self._release_number()
            self._error = error
            self._output.write(frame(Ended(self._number, Failure.of(error))))
            if self.reader:
                self.reader.leave()

    def detach(self) -> None:
        """Its connection is closing, and will deal with what it holds."""
        self._state = State.GONE

    def _stop_taking(self) -> None:
        if self._state is State.RUNNING:
            self._state = State.STOPPED

    def _release_number(self) -> None:
        if self._state is not State.GONE:
            self._state = State.GONE
            self._forget()

    async def _open(self, session: Session, channel: str) -> None:
        try:
            reader = self.reader = await session.read(channel, self)
        except RedMQError as error:
            self.ended(error)
            return
        self._output.watch()
        if session.vhost.options(reader.record).single_active:
            self._sole = True
            self._output.write(frame(Sole(self._number)))
        if self._state is State.RUNNING:
            reader.grant(self._early_credit)

    async def _opened(self) -> Reader:
        if not self._opening.done():
            await asyncio.wait([self._opening])
        if self._error or self.reader is None:
            raise self._error or DeliveryLost("the reader could not be opened")
        return self.reader

    async def _recall(self, reader: Reader) -> None:
        # A delivery that is being committed must go back with the rest, to stay in order.
        if await self._committed(reader.flush):
            kept = sys.maxsize if self._reach is None else self._reach
            reader.requeue(range(kept + 1, sys.maxsize))
            self._output.write(frame(Recalled(self._number, kept)))
            await self._committed(reader.stop)

    async def _confirm(self, reader: Reader) -> None:
        while self._confirmed < self._settled:
            await self._clock.sleep(_CONFIRM_SECONDS)
            settled = self._settled
            if not await self._committed(lambda: reader.flush(hurry=False)):
                return
            self._confirmed = settled
            self._output.write(frame(Settled(self._number, settled)))
        self._confirming = False

    async def _committed(self, commit: Callable[[], Awaitable[None]]) -> bool:
        """False means that the reader has ended instead."""
        while True:
            try:
                await commit()
            except RedMQError as error:
                # While Redis is merely away the settlements stay queued, and count once it is back.
                if type(error) is not Unavailable or self._state is State.GONE:
                    self.ended(error)
                    return False
                await self._clock.sleep(_CONFIRM_SECONDS)
            else:
                return True
