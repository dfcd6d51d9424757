"""A channel's reader: one with deadlines, a rate, and requests that expire while they are read ahead."""

from collections.abc import Callable

from redmq_client.core import log
from redmq_client.core.clock import FOREVER
from redmq_client.core.link import Link
from redmq_client.core.operation import Op
from redmq_client.core.reader import Reader
from redmq_client.core.resumable import ResumableReader
from redmq_client.core.settlements import LostSettlements
from redmq_client.core.status import copy_of
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_client.protocol.wording import counted

# After a job this long, the broker may have said something that nobody has read.
_STALE_SECONDS = 0.02


class ChannelReader(ResumableReader):
    def __init__(self, link: Link, channel: str, losses: LostSettlements, ended: Callable[[Reader], None]) -> None:
        super().__init__(link, channel, losses, ended)
        # Why the broker took back each message that the application had.
        self._revoked: dict[int, RedMQError] = {}
        # The broker's clock less ours, in seconds.
        self._skew = -FOREVER
        self._writer.output += wire.pack(b"MUXREAD", self._number, channel)

    def settle(self, nack: wire.Nack) -> None:
        with self._writer.lock:
            self._require_held(nack.tag)
            super().settle(nack)

    def extend(self, tag: int, seconds: float | None) -> Op[None]:
        while True:
            if self.suspended:
                yield from self.resumption(FOREVER, bool, patient=False)
            self._require_held(tag)
            if self.error:
                raise DeliveryLost(f"the message is no longer held, and may be delivered again: {self.error}")
            self.report()
            call = self._calls.start(b"REDMQ.MUXEXTEND", self._number, tag, *([] if seconds is None else [seconds]))
            yield from call.finished()
            if call.value:
                return
            if not (self.suspended or self.error or tag in self._revoked):
                raise call.error or DeliveryLost("the message is no longer held, and may be delivered again")

    def deliver(self, delivery: wire.Delivery) -> None:
        before = len(self.buffer)
        super().deliver(delivery)
        if len(self.buffer) > before:
            # A delivery that was slow to be read makes the broker's clock look behind, so the best guess is the
            # largest. If that is wrong, a request is put back too soon, and its return sets it right.
            skew = delivery.time / 1000 - self._clock()
            self._skew = skew if self.buffer[before].redelivered else max(skew, self._skew)

    def handle(self, event: wire.ReceiverEvent) -> None:
        if isinstance(event, wire.Paced):
            self.max_window = event.window
            self.credit -= event.withdrawn
            if event.window and len(self.buffer) > event.window and not self.sole:
                self.stop()
        elif isinstance(event, wire.Revoked):
            self._revoke({tag for tag in event.tags if tag <= self.handed}, event.failure.error())
        else:
            super().handle(event)

    def _revoke(self, tags: set[int], error: RedMQError) -> None:
        # First, so that an ack in another thread is either among the settlements below, or looks at `_revoked`.
        self.due = self._gather = -FOREVER
        self._revoked |= dict.fromkeys(tags, error)
        if late := self._settlements.write_off(tags, closing=self.error is not None):
            self._losses.record(late, error)
        elif tags:
            log.warning(
                "the broker has taken back %s of channel %r: %s", counted(len(tags), "message"), self._channel, error
            )
        self.stop()
        self.report()

    def _require_held(self, tag: int) -> None:
        if self._clock() > self.due + _STALE_SECONDS:
            self.sender.driver.catch_up()
        if error := self._revoked.get(tag):
            self._settlements.withdraw(tag)
            self._losses.clear()
            self._writer.flush()
            raise copy_of(error)

    def _settle_now(self, tag: int) -> None:
        with self._writer.lock:
            self._require_held(tag)
            super()._settle_now(tag)

    def _take_and_report(self, refill: Callable[[Reader], int] | None) -> Element | None:
        element = self.buffer[0]
        if not (element.content.request and 0 < element.expires <= 1000 * (self._clock() + self._skew)):
            return super()._take_and_report(refill)
        # Its caller has given up. Back on the channel, it expires.
        self.buffer.popleft()
        self.handed += 1
        self._skipped += 1
        self._settlements.nacks.append(wire.Nack(self.handed, "release"))
        self.report()
        return None
