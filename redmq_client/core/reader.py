"""One of the broker's readers, on one connection: the messages that it was sent, and what became of them.

Its deliveries have the tags 1, 2, 3 and so on, and are handed to the application in that order. So one number,
`handed`, tells the broker which of them to charge with an attempt if this process dies. A fast loop cannot afford
to report each one, so a report also has a `reach`: the last tag that may be handed over before the next report.
If this process falls silent, the broker takes back only what lies beyond that, which cannot have been started.
"""

import enum
from collections import deque
from collections.abc import Callable

from redmq_client.core.calls import PendingCall
from redmq_client.core.clock import FOREVER
from redmq_client.core.link import Link
from redmq_client.core.operation import Op
from redmq_client.core.settlements import LostSettlements, Settlements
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
    """What the readers of channels and of streams share. `ended` is called once the broker has no more to say."""

    span = None

    def __init__(self, link: Link, channel: str, losses: LostSettlements, ended: Callable[["Reader"], None]) -> None:
        # For replies to its messages.
        self.sender = link.sender
        self._link = link
        self._writer = link.writer
        self._calls = link.calls
        self._lease = link.lease
        self._clock = link.clock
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
        # The most that the channel's rate lets it ask for.
        self.max_window: int | None = None
        # Its broker has stopped, and it waits to be resumed on a new connection.
        self.suspended = False
        # Why nothing can be settled any more, from CLOSING on.
        self.error: RedMQError | None = None
        # What was wrong with a delivery, if that is why it closed.
        self.fault: RedMQError | None = None
        self.ending: PendingCall | None = None
        self._settlements = Settlements()
        self._acks = self._settlements.acks
        self._report_deferred = False
        # Whether the next message of a group may be waiting for one of its acks.
        self._prompt = False
        self._reported = self._reach = self._margin = 0
        self._reported_at = self._clock()
        self._gather = _GATHER_SECONDS
        # 1 if the last message that was reported as handed over was kept from the application after all.
        self._withheld = 0
        # How many that count as handed over were not for the application.
        self._skipped = 0
        self._number = next(self._calls.numbers)
        link.receivers[self._number] = self
        self._lease.join(self._number, self._lapse)

    @property
    def stopped(self) -> bool:
        return self.state is not ReaderState.OPEN or self.suspended

    @property
    def leaving(self) -> bool:
        """Whether a stop or a close has yet to be committed."""
        return self.ending is not None and not self.ending.done

    @property
    def given(self) -> int:
        """How many messages the application has had from it."""
        return self.handed - self._withheld - self._skipped

    @property
    def unconfirmed(self) -> int:
        return self._settlements.unconfirmed

    @property
    def holding(self) -> bool:
        return self.handed > self._settlements.total

    def take(self, refill: Callable[["Reader"], int] | None = None) -> Element | None:
        """Hand over the first message of the buffer, whose tag is then `handed`. `refill` gives credit to ask for.

        None means that the message is not to be worked on after all: the broker may have taken it back.
        """
        element = self.buffer[0]
        if (
            refill
            or self.handed >= self._reach
            or element.redelivered
            or element.content.request
            or self._clock() > self.due
        ):
            return self._take_and_report(refill)
        self.handed += 1
        if not self._report_deferred:
            self._report_soon()
        return self.buffer.popleft()

    def ack(self, tag: int, urgent: bool) -> None:
        """Safe without the lock: appending comes first, so that either this call or `end` sees a loss."""
        self._acks.append(tag)
        if self.error or urgent or self._clock() > self.due or self._losses.error:
            self._settle_now(tag)
        elif not self._report_deferred:
            self._report_soon()

    def settle(self, nack: wire.Nack) -> None:
        with self._writer.lock:
            self._settlements.nacks.append(nack)
            self._settle_now(nack.tag)

    def extend(self, tag: int, seconds: float | None) -> Op[None]:
        """Only a channel has deadlines."""
        yield from ()

    def offset(self, tag: int) -> int | None:
        """Only a stream has offsets."""
        return None

    def resumption(self, deadline: float, stopped: Callable[[], object], patient: bool) -> Op[bool]:
        """Wait until it is no longer `suspended`. False means that `deadline` or `stopped` came first."""
        yield from ()
        return True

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
        self.due = now + self._gather
        acks, nacks = self._settlements.take()
        report = wire.Report(self._number, self.handed, credit, self._settlements.reported, acks, nacks, self._reach)
        self._writer.output += wire.pack(b"MUXREPORT", wire.encode(report))

    def report_idle(self, credit: int, enough: int) -> None:
        """Report before waiting, unless more than `enough` credit is out and all there is to say is plain acks.

        Those leave with the next report, or in a few milliseconds, which halves the reports of a loop that keeps up.
        """
        if self._prompt or self.credit <= max(enough, 0) or self.handed > self._reported or self._settlements.nacks:
            self._prompt = False
            self.report(credit)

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
                self._settlements.confirm(self._settlements.reported)
            self.end(call.error or RedMQError("its channel was closed"))

        self.ending = self._calls.start(b"MUXCLOSE", self._number, int(failed), then=closed)
        self.error = RedMQError("its channel was closed")

    # What the connection tells it.

    def deliver(self, delivery: wire.Delivery) -> None:
        if self.stopped:
            return
        elements = delivery.elements
        try:
            decoded = wire.decode_elements(elements)
        except (ValueError, RecursionError):
            self.fault = RedMQError(f"channel {self._channel!r} holds something that is not a RedMQ message")
            self.close(failed=False)
            return
        self.buffer += decoded
        self.credit -= len(decoded)
        self._prompt = self._prompt or len(decoded) > 1 or decoded[0].content.group is not None
        self.average_bytes = len(elements) // len(decoded)
        if len(self.buffer) > len(decoded) and len(self.buffer) * self.average_bytes > _MAX_BUFFER_BYTES:
            self.stop()

    def handle(self, event: wire.ReceiverEvent) -> None:
        if isinstance(event, wire.Settled):
            self._settlements.confirm(event.settled)
            if self.stopped and event.settled >= self.handed:
                self.close(failed=False)
        elif isinstance(event, wire.Sole):
            self.sole = True
        elif isinstance(event, wire.Recalled):
            # With the lease in force, it is the network that was silent, and the application has carried on.
            if (overrun := self.handed - self._withheld - event.kept) > 0:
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
        del self._link.receivers[self._number]
        self._lease.leave(self._number)
        self._ended(self)
        # Settling is moot once the channel has been deleted.
        if self.unconfirmed and not isinstance(error, NotFound):
            self._losses.record(self.unconfirmed, error)

    def disconnected(self, error: RedMQError) -> None:
        self.end(error)

    def disown(self) -> None:
        self._settlements.confirm(self._settlements.total)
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
        # One that has just been suspended still holds it.
        if self.state is ReaderState.OPEN:
            return element
        self._withheld = 1
        if not self.error:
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

    def _settle_now(self, tag: int) -> None:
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
