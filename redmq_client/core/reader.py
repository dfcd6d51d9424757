"""One of the broker's readers, on one connection: the messages that it was sent, and what became of them.

Its deliveries have the tags 1, 2, 3 and so on, and are handed to the application in that order. So one number,
`handed`, tells the broker which of them to charge with an attempt if this process dies. A fast loop cannot afford
to report each one, so a report also has a `reach`: the last tag that may be handed over before the next report.
If this process falls silent, the broker takes back only what lies beyond that, which cannot have been started.
"""

import enum
from collections import deque
from collections.abc import Callable

from redmq_client.core.calls import Calls, PendingCall
from redmq_client.core.clock import FOREVER, Clock
from redmq_client.core.lease import Lease
from redmq_client.core.receivers import ReceiverEvent, Receivers
from redmq_client.core.sender import Sender
from redmq_client.core.settlements import LostSettlements, Settlements
from redmq_client.core.writer import Writer
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, NotFound, RedMQError, Unavailable

# A reader reports at once if it has been quiet for this long. A faster one gathers its reports.
_GATHER_SECONDS = 0.001
# The most messages that one report covers in advance, and so the most that a frozen process keeps unstarted.
_MAX_MARGIN = 64
_MAX_BUFFER_BYTES = 128 * 2**20


class ReaderState(enum.Enum):
    OPEN = enum.auto()
    # It takes no more messages, but those that were handed over can still be settled.
    STOPPED = enum.auto()
    # It has asked the broker to close it, so a later settlement would come too late.
    CLOSING = enum.auto()
    ENDED = enum.auto()


class Reader:
    """`ended` is called with it once the broker has no more to say about it."""

    span = None

    def __init__(
        self,
        writer: Writer,
        calls: Calls,
        sender: Sender,
        receivers: Receivers,
        lease: Lease,
        clock: Clock,
        channel: str,
        losses: LostSettlements,
        ended: Callable[["Reader"], None],
    ) -> None:
        # For replies to its messages.
        self.sender = sender
        self._writer = writer
        self._calls = calls
        self._receivers = receivers
        self._lease = lease
        self._clock = clock
        self._channel = channel
        self._losses = losses
        self._ended = ended
        self.state = ReaderState.OPEN
        self.buffer: deque[Element] = deque()
        self.credit = 0
        self.handed = 0
        self.average_bytes = 0
        # When a change next has to be reported at once.
        self.due = 0.0
        # When to give back what was read ahead, if it is still here.
        self.give_back_at = FOREVER
        # Its channel has one active reader at a time, so stopping would pass the turn to another.
        self.sole = False
        # Why nothing can be settled any more, from CLOSING on.
        self.error: RedMQError | None = None
        # What was wrong with a delivery, if that is why it closed.
        self.fault: RedMQError | None = None
        self.ending: PendingCall | None = None
        self._settlements = Settlements()
        self._acks = self._settlements.acks
        self._report_deferred = False
        self._reported = self._reach = self._margin = 0
        self._reported_at = clock()
        # 1 if the last message that was reported as handed over was kept from the application after all.
        self.withheld = 0
        self._number = next(self._calls.numbers)
        self._receivers[self._number] = self
        self._lease.join(self._number, self._lapse)
        self._writer.output += wire.pack(b"MUXREAD", self._number, channel)

    @property
    def stopped(self) -> bool:
        return self.state is not ReaderState.OPEN

    @property
    def unconfirmed(self) -> int:
        return self._settlements.unconfirmed

    @property
    def holding(self) -> bool:
        return self.handed > self._settlements.total

    def take(self, refill: Callable[["Reader"], int] | None = None) -> Element | None:
        """Hand over the first message of the buffer, whose tag is then `handed`. `refill` gives credit to ask for.

        None means that the reader has stopped instead, since the broker may have taken the message back.
        """
        element = self.buffer[0]
        if refill or self.handed >= self._reach or element.redelivered or self._clock() > self.due:
            return self._take_and_report(refill)
        self.handed += 1
        if not self._report_deferred:
            self._report_soon()
        return self.buffer.popleft()

    def ack(self, tag: int, urgent: bool) -> None:
        """Safe without the lock: appending comes first, so that either this call or `end` sees a loss."""
        self._acks.append(tag)
        if self.error or urgent or self._clock() > self.due or self._losses.error:
            self._settle_now()
        elif not self._report_deferred:
            self._report_soon()

    def settle(self, nack: wire.Nack) -> None:
        with self._writer.lock:
            self._settlements.nacks.append(nack)
            self._settle_now()

    def report(self, credit: int = 0) -> None:
        """Tell the broker what was handed over and settled, and ask for `credit` more messages."""
        if self.error or not (credit or self._acks or self._settlements.nacks or self.handed > self._reported):
            return
        self._lease.renew()
        # A lapse of the lease may have closed it.
        if self.error:
            return
        now = self._clock()
        if self.handed > self._reported:
            pace = (self.handed - self._reported) / max(now - self._reported_at, 1e-9)
            self._margin = min(int(pace * _GATHER_SECONDS), _MAX_MARGIN)
            self._reported, self._reported_at = self.handed, now
        self._reach = self.handed + min(self._margin, len(self.buffer))
        self.credit += credit
        self.due = now + _GATHER_SECONDS
        acks, nacks = self._settlements.take()
        report = wire.Report(self._number, self.handed, credit, self._settlements.reported, acks, nacks, self._reach)
        self._writer.output += wire.pack(b"MUXREPORT", wire.encode(report))

    def get(self) -> PendingCall:
        """Ask for one message, only if there is one now."""

        def answered(call: PendingCall) -> None:
            self.credit -= not call.value

        self._lease.renew()
        if self.ending:
            return self.ending
        self.credit += 1
        return self._calls.start(b"MUXGET", self._number, then=answered)

    def stop(self) -> None:
        """Give back what was read ahead."""
        if self.stopped:
            return
        self.state = ReaderState.STOPPED
        self.buffer.clear()
        self.report()
        if self._settlements.reported >= self.handed:
            self.close(failed=False)
        else:
            self.ending = self._calls.start(b"MUXSTOP", self._number)

    def close(self, failed: bool) -> None:
        """Give back all that is unsettled. If `failed`, what was handed over has used an attempt."""
        if self.state in (ReaderState.CLOSING, ReaderState.ENDED):
            return
        self.state = ReaderState.CLOSING
        self.buffer.clear()
        self.report()

        def closed(call: PendingCall) -> None:
            if not call.error:
                self._settlements.confirmed = self._settlements.reported
            self.end(call.error or RedMQError("its channel was closed"))

        self.ending = self._calls.start(b"MUXCLOSE", self._number, int(failed), then=closed)
        self.error = RedMQError("its channel was closed")

    # What the connection tells it.

    def deliver(self, elements: memoryview) -> None:
        if self.stopped:
            return
        try:
            decoded = wire.decode_elements(elements)
        except (ValueError, RecursionError):
            self.fault = RedMQError(f"channel {self._channel!r} holds something that is not a RedMQ message")
            self.close(failed=False)
            return
        self.buffer += decoded
        self.credit -= len(decoded)
        self.average_bytes = len(elements) // len(decoded)
        if len(self.buffer) > len(decoded) and len(self.buffer) * self.average_bytes > _MAX_BUFFER_BYTES:
            self.stop()

    def handle(self, event: ReceiverEvent) -> None:
        if isinstance(event, wire.Settled):
            self._settlements.confirmed = event.settled
            if self.stopped and event.settled >= self.handed:
                self.close(failed=False)
        elif isinstance(event, wire.Sole):
            self.sole = True
        elif isinstance(event, wire.Recalled):
            # With the lease in force, it is the network that was silent, and the application has carried on.
            if (overrun := self.handed - self.withheld - event.kept) > 0:
                self._losses.record(overrun, "the broker heard nothing from this client, and took them back")
            self.stop()

    def tick(self, now: float) -> None:
        if self.buffer and now > self.give_back_at and not self.sole:
            self.stop()

    def end(self, error: RedMQError) -> None:
        if self.state is ReaderState.ENDED:
            return
        self.state, self.error = ReaderState.ENDED, error
        self.buffer.clear()
        del self._receivers[self._number]
        self._lease.leave(self._number)
        self._ended(self)
        # Settling is moot once the channel has been deleted.
        if self.unconfirmed and not isinstance(error, NotFound):
            self._losses.record(self.unconfirmed, error)

    def disown(self) -> None:
        self._settlements.confirmed = self._settlements.total
        self.end(Unavailable("it belongs to the parent process"))

    def _take_and_report(self, refill: Callable[["Reader"], int] | None) -> Element | None:
        expires = FOREVER if self.sole else self._lease.expires
        if self._clock() > expires:
            self.stop()
            return None
        element = self.buffer.popleft()
        self.handed += 1
        self.report(refill(self) if refill else 0)
        self._writer.flush()
        # The process may have been frozen just now, before the report had left.
        if self._clock() > expires:
            self.stop()
        if not self.stopped:
            return element
        if not self.error:
            self.withheld = 1
            self._settlements.nacks.append(wire.Nack(self.handed, "release"))
            self.report()
        return None

    def _lapse(self) -> None:
        if (self.buffer or self.credit > 0) and not self.sole:
            self.stop()

    def _report_soon(self) -> None:
        self._report_deferred = True
        self._writer.defer(self._report_late)

    def _report_late(self) -> None:
        self._report_deferred = False
        self.report()

    def _settle_now(self) -> None:
        with self._writer.lock:
            self.report()
            self._writer.flush()
            # One that is closing has still told the broker of what was settled just before.
            if self.state is ReaderState.ENDED or (self.error and (self._acks or self._settlements.nacks)):
                # This call reports its own loss, and so stands for any earlier ones.
                self._settlements.discard()
                self._losses.clear()
                raise DeliveryLost(f"the message can no longer be settled, and may be delivered again: {self.error}")
            self._losses.check()
