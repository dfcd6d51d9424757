"""The broker's end of one reader of a multiplexed client, as far as channels and streams are alike."""

import asyncio
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable
from redmq_client.protocol.wire import Ended, Failure, Nack, Report, Settled
from redmq_server.broker import Gateway, Reader, Session, StreamReader
from redmq_server.protocols.native.elements import delivery_frame
from redmq_server.protocols.native.output import Output
from redmq_server.protocols.native.resp import ProtocolError, frame
from redmq_server.protocols.native.silence import SilenceWatch

# Nobody usually waits for word of a commit, so one event covers all the acks of this long.
_CONFIRM_SECONDS = 0.01

R = TypeVar("R", Reader, StreamReader)


class State(Enum):
    RUNNING = auto()
    # It takes no more messages, but may still settle those that it has.
    STOPPED = auto()
    # Its number is no longer its own.
    GONE = auto()


class Surroundings(NamedTuple):
    """What the readers of one connection share."""

    broker: Gateway
    session: Session
    output: Output
    silence: SilenceWatch
    # The optional events that the client understands.
    events: Collection[str]
    # Runs what ends with the connection.
    spawn: Callable[[Awaitable[None]], "asyncio.Future[Any]"]
    # Told a reader's number when that is free again.
    forget: Callable[[int], object]
    # Says that the client must get to read all that has been written.
    linger: Callable[[], None]


class MultiplexedReader(ABC, Generic[R]):
    def __init__(self, number: int, around: Surroundings) -> None:
        self.reader: R | None = None
        self.handed = 0
        self._number = number
        self._around = around
        self._output = around.output
        self._clock = around.broker.clock
        self._max_in_flight = around.broker.limits.max_in_flight
        self._spawn = around.spawn
        self._early_credit = 0
        self._state = State.RUNNING
        self._error: RedMQError | None = None
        # The client counts tags for itself, so what a poll took must not be overtaken by later deliveries.
        self._delivered = 0
        self._out_of_turn: dict[int, list[bytes]] = {}
        self._acked = self._settled = self._confirmed = 0
        self._confirming = False
        self._opening = self._spawn(self._open())

    @property
    def watched(self) -> bool:
        """Whether it would matter if the client fell silent."""
        return False

    def report(self, report: Report) -> None:
        if not self.handed <= report.handed <= self._delivered:
            raise ProtocolError("a report names a message that was not delivered")
        self.handed = report.handed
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
            self._settle(reader, nack)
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
            self._output.deliver(delivery_frame(self._number, ready, self._around.broker.now()))

    def silent(self) -> None:
        """The client has shown no life for some seconds."""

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

    @abstractmethod
    async def _join(self) -> R:
        """The broker's reader, with no credit."""

    @abstractmethod
    def _settle(self, reader: R, nack: Nack) -> None: ...

    def _stop_taking(self) -> None:
        if self._state is State.RUNNING:
            self._state = State.STOPPED

    def _release_number(self) -> None:
        if self._state is not State.GONE:
            self._state = State.GONE
            self._around.forget(self._number)

    async def _open(self) -> None:
        try:
            reader = self.reader = await self._join()
        except RedMQError as error:
            self.ended(error)
            return
        self._output.watch()
        if self._state is State.RUNNING:
            reader.grant(self._early_credit)

    async def _opened(self) -> R:
        if not self._opening.done():
            await asyncio.wait([self._opening])
        if self._error or self.reader is None:
            raise self._error or DeliveryLost("the reader could not be opened")
        return self.reader

    async def _confirm(self, reader: R) -> None:
        while self._confirmed < self._settled:
            await self._clock.sleep(_CONFIRM_SECONDS)
            settled = self._settled
            if not await self._committed(lambda: reader.flush(hurry=False)):
                return
            self._tell_settled(settled)
        self._confirming = False

    def _tell_settled(self, settled: int) -> None:
        if settled > self._confirmed:
            self._confirmed = settled
            self._output.write(frame(Settled(self._number, settled)))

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
