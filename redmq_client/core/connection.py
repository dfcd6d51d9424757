"""One client's state, which outlives each of its connections.

A connection goes from DOWN through GREETING (logging in) and RESTORING (private channels and listeners) to READY.
Sends and calls wait for READY. While the broker answers, it bounds their time; while none does, `timeout` does.
"""

import enum
import itertools
import logging
import math
import os
import secrets
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from redmq_client.core.calls import Call
from redmq_client.core.dialer import Dialer, describe
from redmq_client.core.operation import FOREVER, Driver, Op, Wait
from redmq_client.core.outbox import Batch, Outbox
from redmq_client.outgoing import Receipt, read_outcome
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Send, message_id
from redmq_client.protocol.errors import AccessDenied, Invalid, NotFound, RedMQError, Unavailable
from redmq_client.url import Location

if TYPE_CHECKING:
    from redmq_client.core.mailbox import Mailbox
    from redmq_client.core.replies import Replies

log = logging.getLogger("redmq_client")

# The broker remembers a send's outcome for ten minutes. A repeat must come well within that.
MAX_TIMEOUT_SECONDS = 300
TICK_SECONDS = 1.0
# Silence is counted in ticks, not seconds, so that time which this process spent frozen is not held against the broker.
_PING_TICKS = 2
_DEAD_TICKS = 8


class State(enum.Enum):
    DOWN = enum.auto()
    GREETING = enum.auto()
    RESTORING = enum.auto()
    READY = enum.auto()


class Receiver(Protocol):
    """A reader or a listener."""

    sole: bool

    def deliver(self, elements: memoryview) -> None: ...
    def confirm(self, settled: int) -> None: ...
    def end(self, error: RedMQError) -> None: ...
    def tick(self, now: float) -> None: ...
    def disown(self) -> None: ...


class Lasting(Protocol):
    """What the broker forgets with a connection, and each new one must set up again."""

    def restore(self) -> None: ...


class Core:
    def __init__(self, location: Location, timeout: float, driver: Driver) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT_SECONDS:
            raise Invalid(f"the timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS} seconds, not {timeout!r}")
        self.location = location
        self.timeout = timeout
        self.driver = driver
        self.limits = wire.Welcome(b"", 0, 0)
        self.numbers = itertools.count(1)
        self.begin()

    def begin(self) -> None:
        """Take a new identity, with nothing under way."""
        self.lock = threading.RLock()
        self.id = secrets.token_hex(16)
        self.state = State.DOWN
        # Once set, the client is finished.
        self.error: RedMQError | None = None
        self.was_ready = False
        self.output = bytearray()
        self.dialer = Dialer(self.location)
        self.receivers: dict[int, Receiver] = {}
        self.lasting: dict[object, Lasting] = {}
        self.replies: Replies | None = None
        # The channels that may have a lost ack to report.
        self.troubled: weakref.WeakSet[Mailbox] = weakref.WeakSet()
        self._deferred: deque[Callable[[], None]] = deque()
        self._parser = wire.EventParser()
        self._outbox = Outbox()
        self._calls: dict[int, Call] = {}
        self._restoring = 0
        self._quiet_ticks = 0
        self._down_since = self._next_tick = monotonic()

    @property
    def ready(self) -> bool:
        return self.state is State.READY

    # What operations use.

    def call(
        self, *command: wire.Argument, repeatable: bool = False, then: Callable[[Call], None] | None = None
    ) -> Call:
        self.check()
        # The command may depend on acks that came before it.
        self.flush_deferred()
        call = self._new_call(command, repeatable, then)
        if self.ready:
            self._write_call(call)
        return call

    def ask(self, *command: wire.Argument, repeatable: bool = True) -> Op[Any]:
        return self.call(*command, repeatable=repeatable).result()

    def restore_with(self, *command: wire.Argument, then: Callable[[Call], None]) -> None:
        """Make a call that must be answered before the connection is READY."""

        def answered(call: Call) -> None:
            if self.state is not State.RESTORING:
                return
            if isinstance(call.error, Unavailable):
                raise ConnectionError(str(call.error))
            then(call)
            self._restored_one()

        self._restoring += 1
        self._write_call(self._new_call(command, False, answered))

    def submit(self, sends: list[Send]) -> Batch:
        batch = self._outbox.add(sends)
        if self.ready:
            self._outbox.write(self.output)
        elif self.error:
            self._outbox.give_up(FOREVER, self.error)
        return batch

    def send(self, send: Send) -> Op[Receipt]:
        batch = self.submit([send])
        yield Wait(lambda: batch.outcomes)
        outcome = self.outcome(batch, 0)
        if isinstance(outcome, RedMQError):
            raise outcome
        return outcome

    def outcome(self, batch: Batch, index: int) -> Receipt | RedMQError:
        return read_outcome(batch.outcomes[index], message_id(self.limits.origin, batch.first + index))

    def connection(self, deadline: float = FOREVER, stopped: Callable[[], object] = bool) -> Op[bool]:
        """Wait for READY. False means that `deadline` or `stopped` came first."""
        limit = min(deadline, monotonic() + self.timeout)
        yield Wait(lambda: self.ready or self.error or stopped(), limit)
        self.check()
        if not self.ready and not stopped() and (limit < deadline or monotonic() > self._down_since + self.timeout):
            raise self._unavailable()
        return self.ready

    def first_connection(self) -> Op[None]:
        """Each host gets one try, so that a wrong address fails at once."""
        yield Wait(lambda: self.was_ready or self.error)
        self.check()

    def check(self) -> None:
        if self.error:
            raise type(self.error)(str(self.error)) from self.error.__cause__

    def defer(self, flush: Callable[[], None]) -> None:
        """Have `flush` called soon, under the lock. This needs no lock itself."""
        self._deferred.append(flush)
        self.driver.flush_soon()

    # What drivers use. After an OSError from `feed` or `tick`, a driver drops the connection.

    def flush_deferred(self) -> None:
        while self._deferred:
            self._deferred.popleft()()

    def connected(self) -> None:
        self.state = State.GREETING
        self._quiet_ticks = 0
        where = self.location
        properties = {"product": "redmq_client", "host": socket.gethostname(), "pid": str(os.getpid())}
        hello = wire.Hello(self.id, where.vhost, where.user, where.password, properties)
        self.output += wire.pack(b"MUX", wire.VERSION, wire.encode(hello))

    def feed(self, data: bytes | memoryview) -> None:
        self._quiet_ticks = 0
        self._parser.feed(data)
        try:
            while (event := self._parser.next()) is not None:
                self._handle(event)
        except (ValueError, KeyError, RecursionError):
            raise ConnectionError("it does not speak RedMQ's native protocol") from None

    def tick(self) -> None:
        """Let time pass. Call it at least every `TICK_SECONDS`, after reading."""
        now = monotonic()
        if self.state is State.DOWN and self.was_ready:
            self._give_up(now - self.timeout, self._unavailable())
        if now < self._next_tick or self.state is State.DOWN:
            return
        self._next_tick = now + TICK_SECONDS * 0.9
        if self.ready:
            self.dialer.steady()
        for receiver in list(self.receivers.values()):
            receiver.tick(now)
        if not self.ready or self._outbox or self._calls or self.receivers or self.lasting:
            self._quiet_ticks += 1
        if self._quiet_ticks == _PING_TICKS and self.state is not State.GREETING:
            self.output += wire.pack(b"MUXPING")
        if self._quiet_ticks > min(_DEAD_TICKS, max(_PING_TICKS + 1, math.ceil(self.timeout))):
            raise TimeoutError("the broker does not answer")

    def disconnected(self, cause: BaseException) -> None:
        """The connection has ended, or could not be made."""
        if self.error:
            return
        if isinstance(cause.__cause__, RedMQError):
            cause = cause.__cause__
        if self.ready:
            self._down_since = monotonic()
            log.warning("lost the connection to %s (%s); reconnecting", self.dialer.host, describe(cause))
        refused = self.state is State.GREETING and isinstance(cause, AccessDenied | NotFound | Invalid)
        self.dialer.failed(cause)
        self._drop(Unavailable(f"the connection to the broker was lost ({describe(cause)})"))
        if refused and isinstance(cause, RedMQError):
            self.finish(cause)
        elif not self.was_ready and self.dialer.tried_all:
            self.finish(self.dialer.first_failure())

    def finish(self, error: RedMQError) -> None:
        """End the client: all that is under way, and all that follows, fails with `error`."""
        self.error = self.error or error
        self._drop(error)
        self._give_up(FOREVER, error)
        self.lasting.clear()

    def disown(self) -> None:
        """In a child of fork(): the readers are the parent's, and so is the duty to report on their acks."""
        self.lock = threading.RLock()
        self.state = State.DOWN
        for receiver in list(self.receivers.values()):
            receiver.disown()

    def _handle(self, event: wire.Event | wire.Failure) -> None:
        if isinstance(event, wire.Outcomes):
            self._outbox.answer(event.first, event.outcomes)
            self._outbox.write(self.output)
        elif isinstance(event, wire.Delivery):
            if receiver := self.receivers.get(event.to):
                receiver.deliver(event.elements)
        elif isinstance(event, wire.Settled):
            if receiver := self.receivers.get(event.reader):
                receiver.confirm(event.settled)
        elif isinstance(event, wire.Reply):
            self._calls.pop(event.call).finish(event.value, event.failure.error() if event.failure else None)
        elif isinstance(event, wire.Progress):
            self._calls[event.call].progress = event.value
        elif isinstance(event, wire.Sole):
            if receiver := self.receivers.get(event.reader):
                receiver.sole = True
        elif isinstance(event, wire.Ended):
            if receiver := self.receivers.get(event.to):
                receiver.end(event.failure.error())
        elif isinstance(event, wire.Welcome):
            self.limits = event
            self.state = State.RESTORING
            self._restoring = 1
            for lasting in list(self.lasting.values()):
                lasting.restore()
            self._restored_one()
        elif isinstance(event, wire.Failure):
            error = event.error()
            if self.state is State.GREETING and type(error) is RedMQError:
                # A plain Redis, whose refusal quotes the greeting, password and all.
                raise ConnectionError("it is not a RedMQ broker")
            raise ConnectionError(event.text) from error

    def _restored_one(self) -> None:
        self._restoring -= 1
        if self._restoring:
            return
        if self.was_ready:
            log.info("connected again, to %s", self.dialer.host)
            self._give_up(monotonic() - self.timeout, self._unavailable())
        self.state = State.READY
        self.was_ready = True
        for call in self._calls.values():
            self._write_call(call)
        self._outbox.write(self.output)

    def _new_call(self, command: tuple[wire.Argument, ...], again: bool, then: Callable[[Call], None] | None) -> Call:
        number = next(self.numbers)
        if len(command) > wire.MAX_WORDS - 2:
            raise Invalid(f"a command may have at most {wire.MAX_WORDS - 2} words, not {len(command)}")
        try:
            data = wire.pack(b"MUXCALL", number, *command)
        except UnicodeEncodeError:
            raise Invalid("an argument is not valid UTF-8") from None
        call = self._calls[number] = Call(data, again, then)
        return call

    def _write_call(self, call: Call) -> None:
        call.written = True
        self.output += call.data

    def _drop(self, error: RedMQError) -> None:
        self.state = State.DOWN
        self.output.clear()
        self._parser = wire.EventParser()
        self._outbox.rewind()
        for receiver in list(self.receivers.values()):
            receiver.end(error)
        self._fail_calls(lambda call: call.written and not call.repeatable, error)

    def _give_up(self, before: float, error: RedMQError) -> None:
        self._outbox.give_up(before, error)
        self._fail_calls(lambda call: call.since < before, error)

    def _fail_calls(self, chosen: Callable[[Call], bool], error: RedMQError) -> None:
        for number in [number for number, call in self._calls.items() if chosen(call)]:
            self._calls.pop(number).finish(None, type(error)(str(error)))

    def _unavailable(self) -> Unavailable:
        return Unavailable(f"no broker has answered within {self.timeout:g} s ({self.dialer.causes()})")
