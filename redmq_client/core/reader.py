"""One of the broker's readers, on one connection: the messages that it was sent, and what became of them.

Its deliveries have the tags 1, 2, 3 and so on, and are handed to the application in that order. So one number,
`handed`, tells the broker which of them to charge with an attempt if this process dies.
"""

from collections import deque
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from redmq_client.core.calls import Call
from redmq_client.core.connection import log
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, NotFound, RedMQError, Unavailable
from redmq_client.protocol.wire import Report, Verdict, encode, pack

if TYPE_CHECKING:
    from redmq_client.core.mailbox import Mailbox

# A reader reports at once if it has been quiet for this long. A faster one gathers its reports.
_GATHER_SECONDS = 0.001
_MAX_BUFFER_BYTES = 128 * 2**20

decode_elements = msgspec.msgpack.Decoder(list[Element]).decode


class Reader:
    def __init__(self, mailbox: "Mailbox") -> None:
        self.core = mailbox.core
        self.buffer: deque[Element] = deque()
        self.credit = 0
        self.handed = 0
        self.average_bytes = 0
        # When a change next has to be reported at once.
        self.due = 0.0
        self.report_deferred = False
        # When to give back what was read ahead, if it is still here.
        self.patience = float("inf")
        # It takes no more messages, but those that were handed over can still be settled.
        self.stopped = False
        # Stopping would pass a single-active channel to another reader.
        self.sole = False
        # Why nothing can be settled any more.
        self.error: RedMQError | None = None
        self.ending: Call | None = None
        self.mailbox = mailbox
        self._number = next(self.core.numbers)
        self._acks: list[int] = []
        self._verdicts: list[Verdict] = []
        self._reported = 0
        self._settled = 0
        self._confirmed = 0
        self._closing = False
        self.core.receivers[self._number] = self
        mailbox.readers.add(self)
        self.core.output += pack(b"MUXREAD", self._number, mailbox.name)

    @property
    def unconfirmed(self) -> int:
        return self._settled + len(self._acks) + len(self._verdicts) - self._confirmed

    @property
    def holding(self) -> bool:
        return self.handed > self._settled + len(self._acks)

    def ack(self, tag: int, urgent: bool) -> None:
        """Safe without the lock: appending comes first, so that either this call or `end` sees a loss."""
        self._acks.append(tag)
        if self.error or urgent or monotonic() > self.due or self.mailbox.lost:
            self._settle_now()
        elif not self.report_deferred:
            self.report_soon()

    def settle(self, verdict: Verdict) -> None:
        with self.core.lock:
            self._verdicts.append(verdict)
            self._settle_now()

    def report(self, credit: int = 0) -> None:
        """Tell the broker what was handed over and settled, and ask for `credit` more messages."""
        acks = self._acks[:]
        if self.error or not (credit or acks or self._verdicts or self.handed > self._reported):
            return
        del self._acks[: len(acks)]
        self._settled += len(acks) + len(self._verdicts)
        self._reported = self.handed
        self.credit += credit
        report = Report(self._number, self.handed, credit, self._settled, _runs(acks), self._verdicts)
        self.core.output += pack(b"MUXREPORT", encode(report))
        self._verdicts = []
        self.due = monotonic() + _GATHER_SECONDS

    def report_soon(self) -> None:
        self.report_deferred = True
        self.core.defer(self._report_late)

    def get(self) -> Call:
        """Ask for one message, only if there is one now."""

        def answered(call: Call) -> None:
            self.credit -= not call.value

        self.credit += 1
        return self.core.call(b"MUXGET", self._number, then=answered)

    def stop(self) -> None:
        """Give back what was read ahead."""
        if self.stopped:
            return
        self.stopped = True
        self.buffer.clear()
        self.report()
        if self._settled >= self.handed:
            self.close(failed=False)
        else:
            self.ending = self.core.call(b"MUXSTOP", self._number)

    def close(self, failed: bool) -> None:
        """Give back all that is unsettled. If `failed`, what was handed over has used an attempt."""
        if self.error or self._closing:
            return
        self.stopped = self._closing = True
        self.buffer.clear()
        self.report()

        def closed(call: Call) -> None:
            if not call.error:
                self._confirmed = self._settled
            self.end(call.error or RedMQError("its channel was closed"))

        self.ending = self.core.call(b"MUXCLOSE", self._number, int(failed), then=closed)
        # A later settlement would reach the broker too late.
        self.error = RedMQError("its channel was closed")

    def deliver(self, elements: memoryview) -> None:
        if self.stopped:
            return
        try:
            decoded = decode_elements(elements)
        except (ValueError, RecursionError):
            self.mailbox.broken = RedMQError(
                f"channel {self.mailbox.name!r} holds something that is not a RedMQ message"
            )
            self.close(failed=False)
            return
        self.buffer += decoded
        self.credit -= len(decoded)
        self.average_bytes = len(elements) // len(decoded)
        if len(self.buffer) > len(decoded) and len(self.buffer) * self.average_bytes > _MAX_BUFFER_BYTES:
            self.stop()

    def confirm(self, settled: int) -> None:
        self._confirmed = settled
        if self.stopped and settled >= self.handed:
            self.close(failed=False)

    def end(self, error: RedMQError) -> None:
        if self.core.receivers.pop(self._number, None) is None:
            return
        self.mailbox.readers.discard(self)
        self.error = error
        self.stopped = True
        self.buffer.clear()
        # Settling is moot once the channel has been deleted.
        if self.unconfirmed and not isinstance(error, NotFound):
            self.mailbox.lost = DeliveryLost(
                f"up to {self.unconfirmed} earlier ack(s) on channel {self.mailbox.name!r} may not have counted, "
                f"so those messages may be delivered again: {error}"
            )
            self.core.troubled.add(self.mailbox)
            log.warning("%s", self.mailbox.lost)

    def tick(self, now: float) -> None:
        if self.buffer and now > self.patience and not self.sole:
            self.stop()

    def disown(self) -> None:
        self._confirmed += self.unconfirmed
        self.end(Unavailable("it belongs to the parent process"))

    def _report_late(self) -> None:
        self.report_deferred = False
        self.report()

    def _settle_now(self) -> None:
        with self.core.lock:
            self.report()
            self.core.driver.flush()
            if self.error:
                # This call reports its own loss, and so stands for any earlier ones.
                self._acks.clear()
                self._verdicts.clear()
                self.mailbox.lost = None
                raise DeliveryLost(f"the message can no longer be settled, and may be delivered again: {self.error}")
            self.mailbox.raise_lost()


def _runs(tags: list[int]) -> list[tuple[int, int]]:
    if not tags:
        return []
    tags.sort()
    first = previous = tags[0]
    if tags == list(range(first, first + len(tags))):
        return [(first, len(tags))]
    runs = []
    for tag in tags:
        if tag > previous + 1:
            runs.append((first, previous - first + 1))
            first = tag
        previous = tag
    return [*runs, (first, previous - first + 1)]
