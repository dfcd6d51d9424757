"""One client's state, which outlives each of its sockets. It builds the core's parts, and passes events to them.

A connection goes from DOWN through GREETING and RESTORING to READY. Sends and calls wait for READY. While the
broker answers, it bounds their time; while none does, `timeout` does.
"""

import functools
import math
import os
import secrets
import socket
import time
import weakref
from typing import Any

from redmq_client.core import log
from redmq_client.core.calls import Calls
from redmq_client.core.channel_readers import ChannelReaders
from redmq_client.core.clock import FOREVER, Clock
from redmq_client.core.dialer import Dialer, describe
from redmq_client.core.lease import Lease
from redmq_client.core.link import Link
from redmq_client.core.operation import Driver, Op, Wait
from redmq_client.core.private_channel import PrivateChannel
from redmq_client.core.receivers import Receivers
from redmq_client.core.replies import Replies
from redmq_client.core.restorer import Restorer
from redmq_client.core.sender import Sender
from redmq_client.core.status import State, Status, copy_of
from redmq_client.core.subscription import Subscription
from redmq_client.core.writer import Writer
from redmq_client.protocol import wire
from redmq_client.protocol.errors import AccessDenied, Invalid, NotFound, RedMQError, Unavailable
from redmq_client.tracing import find_tracer
from redmq_client.url import Location

# The broker remembers a send's outcome for ten minutes. A repeat must come well within that.
MAX_TIMEOUT_SECONDS = 300
TICK_SECONDS = 1.0
# Silence is counted in ticks, not seconds, so that time which this process spent frozen is not held against the broker.
_PING_TICKS = 2
_DEAD_TICKS = 8


class Connection:
    def __init__(self, location: Location, timeout: float, driver: Driver, clock: Clock = time.monotonic) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT_SECONDS:
            raise Invalid(f"the timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS} seconds, not {timeout!r}")
        self.location = location
        self.clock = clock
        self.dialer = Dialer(location)
        self.status = Status(timeout, lambda: self.dialer.causes(), clock)  # noqa: PLW0108
        self.writer = Writer(driver)
        self.calls = Calls(self.status, self.writer, clock)
        tracer = functools.partial(find_tracer, lambda: self.dialer.host)
        self.sender = Sender(self.status, self.writer, driver, clock, tracer, location.enter)
        self.restorer = Restorer(self.status, self.calls, self._become_ready)
        self._receivers: Receivers = {}
        self._lease = Lease(clock)
        self.link = Link(
            self.status, self.writer, self.calls, self.sender, self._receivers, self.restorer, self._lease, clock
        )
        self._channels: weakref.WeakSet[ChannelReaders] = weakref.WeakSet()
        self._replies: Replies | None = None
        self._id = secrets.token_hex(16)
        self._parser = wire.EventParser()
        self._quiet_ticks = 0
        self._next_tick = clock()
        self._quitting = False

    # What the public classes use.

    def channel_readers(self, name: str) -> ChannelReaders:
        self.sender.require_entered()
        readers = ChannelReaders(name, self.link)
        with self.writer.lock:
            self._channels.add(readers)
        return readers

    def private_channel(self, options: dict[str, Any]) -> PrivateChannel:
        return PrivateChannel(options, self.status, self.calls, self.restorer)

    def subscription(self, *address: wire.Argument) -> Subscription:
        self.sender.require_entered()
        return Subscription(address, self.status, self.calls, self.sender, self._receivers, self.restorer)

    def replies(self) -> Replies:
        if self._replies is None:
            channel = self.private_channel({})
            self._replies = Replies(channel, self.channel_readers(channel.name), self.clock)
        return self._replies

    def first_connection(self) -> Op[None]:
        """Each host gets one try, so that a wrong address fails at once."""
        status, dialer = self.status, self.dialer
        yield Wait(lambda: status.was_ready or status.error or dialer.failure)
        if failure := status.error or dialer.failure:
            raise copy_of(failure)

    def quit(self, failed: bool, quietly: bool) -> Op[None]:
        """Commit acks and say goodbye, if there is anyone to say it to. Lost acks are raised, unless `quietly`."""
        self.writer.run_deferred()
        channels = list(self._channels)
        reading = [channel for channel in channels if channel.readers]
        for channel in reading:
            channel.close(failed)
        for channel in reading:
            yield from channel.endings()
        if self.status.ready:
            self._quitting = True
            yield from self.calls.start(b"QUIT").finished()
        if not quietly:
            for channel in channels:
                channel.losses.check()

    # What drivers use. After an OSError from `feed` or `tick`, a driver drops the socket.

    @property
    def wanted(self) -> bool:
        """Whether to go on connecting."""
        return not (self.status.error or self.dialer.failure)

    def start_over(self) -> None:
        """Forget a first connection that failed or was called off, so that each host gets another try."""
        self.dialer = Dialer(self.location)

    def connected(self) -> None:
        self.status.state = State.GREETING
        self._quiet_ticks = 0
        where = self.location
        properties = {"product": "redmq_client", "host": socket.gethostname(), "pid": str(os.getpid())}
        if where.name:
            properties["name"] = where.name
        events = wire.OPTIONAL_EVENTS
        hello = wire.Hello(self._id, where.vhost, where.user, where.password, properties, events, where.enter)
        self.writer.output += wire.pack(b"MUX", wire.VERSION, wire.encode(hello))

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
        status, now = self.status, self.clock()
        if status.state is State.DOWN:
            if status.was_ready:
                self._give_up(now - status.timeout, status.unavailable())
            for receiver in list(self._receivers.values()):
                receiver.tick(now)
            return
        pinging = self._lease.due
        if pinging:
            self._lease.renew()
            self.writer.output += wire.pack(b"MUXPING")
        if now < self._next_tick:
            return
        self._next_tick = now + TICK_SECONDS * 0.9
        if status.ready:
            self.dialer.steady()
        for receiver in list(self._receivers.values()):
            receiver.tick(now)
        if not status.ready or self.sender.busy or self.calls or self._receivers or self.restorer.items:
            self._quiet_ticks += 1
        if self._quiet_ticks == _PING_TICKS and status.state is not State.GREETING and not pinging:
            self._lease.renew()
            self.writer.output += wire.pack(b"MUXPING")
        if self._quiet_ticks > min(_DEAD_TICKS, max(_PING_TICKS + 1, math.ceil(status.timeout))):
            raise TimeoutError("the broker does not answer")

    def disconnected(self, cause: BaseException) -> None:
        """The socket has closed, or could not be opened."""
        status, dialer = self.status, self.dialer
        if status.error:
            return
        if isinstance(cause.__cause__, RedMQError):
            cause = cause.__cause__
        if status.ready:
            status.down_since = self.clock()
            # The broker hangs up once it has answered QUIT, and a driver may read both at once.
            if not self._quitting:
                log.warning("lost the connection to %s (%s); reconnecting", dialer.host, describe(cause))
        if status.state is State.GREETING and isinstance(cause, AccessDenied | NotFound | Invalid):
            if status.was_ready and not status.refusal:
                log.error("%s refuses the login (%s); calls fail until it is accepted again", dialer.host, cause)
            dialer.refused(cause)
        else:
            dialer.failed(cause)
        self._drop(Unavailable(f"the connection to the broker was lost ({describe(cause)})"))
        if status.was_ready:
            status.refusal = dialer.refusal
        elif dialer.refusal or dialer.tried_all:
            dialer.give_up()
        if failure := status.refusal or dialer.failure:
            self._give_up(FOREVER, failure)

    def finish(self, error: RedMQError) -> None:
        """End the client: all that is under way, and all that follows, fails with `error`."""
        self.status.error = self.status.error or error
        self._drop(error)
        self._give_up(FOREVER, error)
        self.restorer.items.clear()

    def forked(self) -> None:
        """In a child of fork(): take a new identity, and leave to the parent all that is under way."""
        self.status.state, self.status.refusal, self.status.down_since = State.DOWN, None, self.clock()
        self.writer.reset()
        self.calls.reset()
        self.sender.reset()
        for receiver in list(self._receivers.values()):
            receiver.disown()
        for channel in self._channels:
            channel.losses.clear()
        self.restorer.items.clear()
        self._replies = None
        self._id = secrets.token_hex(16)
        self._parser = wire.EventParser()
        self.start_over()

    def _handle(self, event: wire.Event | wire.Failure) -> None:
        if isinstance(event, wire.Outcomes):
            self.sender.answer(event.first, event.outcomes)
        elif isinstance(event, wire.Delivery):
            if receiver := self._receivers.get(event.to):
                receiver.deliver(event)
        elif isinstance(event, wire.ReceiverEvent):
            if receiver := self._receivers.get(event.to):
                receiver.handle(event)
        elif isinstance(event, wire.Reply):
            self.calls.answer(event)
        elif isinstance(event, wire.Progress):
            self.calls.note_progress(event)
        elif isinstance(event, wire.Ended):
            if receiver := self._receivers.get(event.to):
                receiver.end(event.failure.error())
        elif isinstance(event, wire.Welcome):
            self.sender.limits = event
            self.status.state, self.status.refusal = State.RESTORING, None
            self.dialer.admitted()
            self.restorer.restore_all()
        elif isinstance(event, wire.Failure):
            error = event.error()
            if self.status.state is State.GREETING and type(error) is RedMQError:
                # A plain Redis, whose refusal quotes the greeting, password and all.
                raise ConnectionError("it is not a RedMQ broker")
            raise ConnectionError(event.text) from error

    def _become_ready(self) -> None:
        status = self.status
        if status.was_ready:
            log.info("connected again, to %s", self.dialer.host)
            self._give_up(self.clock() - status.timeout, status.unavailable())
        status.state, status.was_ready = State.READY, True
        self.calls.write_all()
        self.sender.write()

    def _drop(self, error: RedMQError) -> None:
        self.status.state = State.DOWN
        self.writer.output.clear()
        self._parser = wire.EventParser()
        self.sender.rewind()
        for receiver in list(self._receivers.values()):
            receiver.disconnected(error)
        self.calls.fail_unrepeatable(error)

    def _give_up(self, before: float, error: RedMQError) -> None:
        self.sender.give_up(before, error)
        self.calls.give_up(before, error)
