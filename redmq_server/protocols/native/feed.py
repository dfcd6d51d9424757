"""The broker's end of one reader of a multiplexed client."""

import asyncio
import itertools
import sys
from typing import TYPE_CHECKING

from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable
from redmq_client.protocol.wire import Delivery, Ended, Failure, Report, Settled, Sole
from redmq_server.broker import Reader
from redmq_server.protocols.native.elements import join_elements
from redmq_server.protocols.native.resp import ProtocolError, frame

if TYPE_CHECKING:
    from redmq_server.protocols.native.multiplexer import Multiplexer

# Nobody usually waits for word of a commit, so one event covers all the acks of this long.
_CONFIRM_SECONDS = 0.01


class Feed:
    def __init__(self, multiplexer: "Multiplexer", number: int, channel: str) -> None:
        self.reader: Reader | None = None
        self.handed = 0
        self._multiplexer = multiplexer
        self._caller = multiplexer.caller
        self._number = number
        self._early_credit = 0
        self._stopped = False
        self._error: RedMQError | None = None
        # The client counts tags for itself, so what a poll took must not be overtaken by later deliveries.
        self._delivered = 0
        self._out_of_turn: dict[int, list[bytes]] = {}
        self._settled = self._confirmed = 0
        self._confirming = False
        self._opening = self._caller.spawn(self._open(channel))

    def report(self, report: Report) -> None:
        if not self.handed <= report.handed <= self._delivered:
            raise ProtocolError("a report names a message that was not delivered")
        self.handed = report.handed
        reader = self.reader
        if reader is None:
            self._early_credit += report.credit
            return
        if report.acks:
            if sum(count for _, count in report.acks) > 2 * self._caller.broker.limits.max_in_flight:
                raise ProtocolError("a report acks more messages than a reader can hold")
            reader.ack(itertools.chain.from_iterable([range(first, first + count) for first, count in report.acks]))
        for verdict in report.verdicts:
            if verdict.kind == "retry":
                reader.retry(verdict.tag, verdict.delay, verdict.error)
            elif verdict.kind == "reject":
                reader.reject((verdict.tag,), verdict.error)
            else:
                reader.requeue((verdict.tag,))
        if report.credit and not self._stopped:
            reader.grant(report.credit)
        self._settled = report.settled
        if self._settled > self._confirmed and not self._confirming:
            self._confirming = True
            self._caller.spawn(self._confirm(reader))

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
        self._stopped = True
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
        self._stopped = True
        reader = await self._opened()
        tags = range(1, self.handed + 1 if failed else 0)
        try:
            reader.grant(-reader.credit)
            # Unlike closing, this tells whether the last acks counted.
            await reader.flush()
        finally:
            self._multiplexer.feeds.pop(self._number, None)
            reader.leave(tags)
        await reader.close(tags)

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._stopped:
            return
        self._out_of_turn[first_tag] = elements
        while ready := self._out_of_turn.pop(self._delivered + 1, None):
            self._delivered += len(ready)
            self._caller.link.deliver(frame(Delivery(self._number, memoryview(join_elements(ready)))))

    def ended(self, error: RedMQError) -> None:
        if self._multiplexer.feeds.pop(self._number, None):
            self._error, self._stopped = error, True
            self._multiplexer.push(Ended(self._number, Failure.of(error)))
            if self.reader:
                self.reader.leave()

    async def _open(self, channel: str) -> None:
        session = self._caller.session
        try:
            reader = self.reader = await session.read(channel, self)
        except RedMQError as error:
            self.ended(error)
            return
        self._caller.link.watch()
        if session.vhost.options(reader.record).single_active:
            self._multiplexer.push(Sole(self._number))
        if not self._stopped:
            reader.grant(self._early_credit)

    async def _opened(self) -> Reader:
        if not self._opening.done():
            await asyncio.wait([self._opening])
        if self._error or self.reader is None:
            raise self._error or DeliveryLost("the reader could not be opened")
        return self.reader

    async def _confirm(self, reader: Reader) -> None:
        while self._confirmed < self._settled:
            await asyncio.sleep(_CONFIRM_SECONDS)
            settled = self._settled
            try:
                await reader.flush(hurry=False)
            except RedMQError as error:
                # While Redis is merely away the acks stay queued, and count once it is back.
                if type(error) is Unavailable and self._number in self._multiplexer.feeds:
                    continue
                self.ended(error)
                return
            self._confirmed = settled
            self._multiplexer.push(Settled(self._number, settled))
        self._confirming = False
