"""One channel number: it runs its commands in order, and opens and closes."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from redmq_server.broker import Session
from redmq_server.clock import Clock
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.protocols.amqp.codec.methods import METHODS, decode_method, method_ids
from redmq_server.protocols.amqp.codec.parser import Command
from redmq_server.protocols.amqp.codec.traffic import ACK, ACK_FIELDS, decode_acks
from redmq_server.protocols.amqp.consumers import Consumers
from redmq_server.protocols.amqp.deliveries import Deliveries
from redmq_server.protocols.amqp.errors import translate
from redmq_server.protocols.amqp.operations import Operations
from redmq_server.protocols.amqp.output import Output
from redmq_server.protocols.amqp.publisher import Publisher, TransactionBudget
from redmq_server.protocols.flow import Flow

_CLOSE, _CLOSE_OK = METHODS["channel.close"].prefix, METHODS["channel.close-ok"].prefix
# These need not wait for the publishes and settles before them.
_SETTLES = tuple(METHODS[f"basic.{verb}"].prefix for verb in ("ack", "nack", "reject"))


class ChannelEvents(NamedTuple):
    """What a channel reports."""

    # It is about to open. This raises if there is no room for it.
    opening: Callable[[], None]
    # It is closed and has nothing left to do, so its number is free.
    finished: Callable[["Channel"], None]
    # It has run commands that were waiting.
    resumed: Callable[[], None]
    # A method, given by its ids, has failed in a way that ends the connection.
    failed: Callable[[Exception, tuple[int, int]], None]


class Channel:
    """It is in `waiting` while it has commands that cannot run yet."""

    def __init__(
        self,
        number: int,
        session: Session,
        clock: Clock,
        output: Output,
        flow: Flow,
        budget: TransactionBudget,
        waiting: set["Channel"],
        events: ChannelEvents,
    ) -> None:
        self._session = session
        self._clock = clock
        self._output = output
        self._flow = flow
        self._budget = budget
        self._waiting = waiting
        self._events = events
        self.number = number
        self.backlog: deque[Command] = deque()
        # Present from `channel.open` until either side closes.
        self._open: Operations | None = None
        # Whether the broker has sent a close that is not yet answered.
        self._closing = False
        self._error: tuple[AmqpError, tuple[int, int]] | None = None
        self._work: asyncio.Task[None] | None = None
        self._afterwards: deque[Callable[[], None]] = deque()
        self._idle = asyncio.Event()

    def describe(self) -> dict[str, Any] | None:
        """For listings, while it is open."""
        return {"number": self.number} | self._open.describe() if self._open else None

    def _when_answered(self, action: Callable[[], None]) -> None:
        """Do this once the method under way, if there is one, has had its answer."""
        if self._work:
            self._afterwards.append(action)
        else:
            action()

    def _fail(self, error: Exception, method: tuple[int, int] = (0, 0)) -> None:
        """Close before the next command, for the first such error."""
        self._note(error, method)
        asyncio.get_running_loop().call_soon(self._resume)

    def run(self) -> None:
        """Run commands until one has to wait."""
        while self._work is None and (self._error or self.backlog):
            if self._error:
                self._start(self._close_for(*self._error), (0, 0))
            elif self._flow.congested:
                break
            else:
                self._step()
        if self._open:
            self._open.submit()
        if self.backlog:
            self._waiting.add(self)
            return
        self._waiting.discard(self)
        if self._work is None:
            self._idle.set()
            if not (self._open or self._closing):
                self._events.finished(self)

    async def caught_up(self) -> None:
        """Wait until no command or close is under way."""
        self.run()
        while self._work or self.backlog:
            self._idle.clear()
            await self._idle.wait()

    async def flush(self) -> None:
        if self._open:
            await self._open.flush()

    def abandon(self, *, clean: bool) -> None:
        """The connection is ending."""
        self.backlog.clear()
        self._error = None
        self._idle.set()
        if self._open:
            self._open.leave(clean=clean)
            self._open = None

    def _step(self) -> None:
        try:
            if self._open is None:
                self._step_unopened()
            elif work := self._step_open(self._open):
                self._start(*work)
        except Exception as error:
            # The command to blame is still first.
            self._note(error, method_ids(self.backlog.popleft()[1]))

    def _step_open(self, operations: Operations) -> tuple[Coroutine[Any, Any, None], tuple[int, int]] | None:
        backlog, publish, settle = self.backlog, operations.publisher.publish, operations.deliveries.settle
        while backlog:
            _, payload, properties, body = backlog[0]
            if properties is not None:
                if not publish(payload, properties, body):
                    return operations.publisher.prepare(payload), method_ids(payload)
            elif body:
                operations.deliveries.ack_each(decode_acks(body))
            elif payload.startswith(ACK) and len(payload) == ACK_FIELDS.size:
                tag, bits = ACK_FIELDS.unpack(payload)
                settle(tag, bits & 1, "ack")
            else:
                return self._step_slowly(operations, payload)
            backlog.popleft()
        return None

    def _step_slowly(
        self, operations: Operations, payload: bytes
    ) -> tuple[Coroutine[Any, Any, None], tuple[int, int]] | None:
        if not payload.startswith(_SETTLES):
            operations.submit()
            if operations.unflushed:
                return operations.flush(), method_ids(payload)
        name, fields = decode_method(payload, self._session.limits.max_header_depth)
        if name == "channel.close":
            work: Coroutine[Any, Any, None] | None = self._close(operations)
        else:
            work = operations.perform(name, fields)
        self.backlog.popleft()
        return (work, METHODS[name].ids) if work else None

    def _step_unopened(self) -> None:
        payload = self.backlog[0][1]
        if payload.startswith(_CLOSE_OK):
            self._closing = False
        elif not self._closing:
            self._open_up(decode_method(payload, self._session.limits.max_header_depth)[0])
        elif payload.startswith(_CLOSE):
            self._closing = False
            self._output.send(self.number, "channel.close-ok")
        self.backlog.popleft()

    def _open_up(self, name: str) -> None:
        if name != "channel.open":
            raise AmqpError(Reply.CHANNEL_ERROR, "expected 'channel.open'")
        self._events.opening()
        self._session.admit_channel()
        number, session, output, deliveries = self.number, self._session, self._output, Deliveries()
        publisher = Publisher(number, session, output, self._budget, self._fail)
        consumers = Consumers(
            number, session, self._clock, output, deliveries, publisher, self._fail, self._when_answered
        )
        self._open = Operations(number, session, output, publisher, deliveries, consumers)
        self._output.send(self.number, "channel.open-ok")

    def _note(self, cause: Exception, method: tuple[int, int]) -> None:
        error = translate(cause)
        if error.ends_connection:
            if self._open:
                self._open.submit()
            self._events.failed(error, method)
            self.backlog.clear()
        elif self._open:
            self._error = self._error or (error, method)

    def _start(self, work: Coroutine[Any, Any, None], method: tuple[int, int]) -> None:
        async def finish() -> None:
            try:
                await work
            except Exception as error:
                self._note(error, method)
            self._work = None
            while self._afterwards:
                action = self._afterwards.popleft()
                if self._open:
                    action()
            self._resume()

        self._work = self._session.tasks.spawn(finish())

    def _resume(self) -> None:
        self.run()
        self._events.resumed()

    async def _close(self, operations: Operations) -> None:
        self._open = self._error = None
        await operations.close()
        self._output.send(self.number, "channel.close-ok")

    async def _close_for(self, error: AmqpError, method: tuple[int, int]) -> None:
        """Earlier publishes get their confirms first, and what the channel held is back before the peer is told."""
        await self.flush()
        operations, self._open, self._error, self._closing = self._open, None, None, True
        if operations:
            await operations.close()
            self._output.send(self.number, "channel.close", **error.close_fields(method))
