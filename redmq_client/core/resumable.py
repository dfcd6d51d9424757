"""A reader that outlives a graceful stop of its broker, so that the job in hand is not run again.

The broker leaves all that the reader holds in Redis, and gives it a ticket. Until a new connection has resumed it,
it hands nothing over and writes nothing. Then it repeats every settlement that was not confirmed.
"""

from collections import deque
from collections.abc import Callable

from redmq_client.core.calls import PendingCall
from redmq_client.core.clock import FOREVER
from redmq_client.core.link import Link
from redmq_client.core.operation import Op, Wait
from redmq_client.core.reader import Reader, ReaderState
from redmq_client.core.settlements import LostSettlements
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, NotFound, RedMQError


class ResumableReader(Reader):
    def __init__(self, link: Link, channel: str, losses: LostSettlements, ended: Callable[[Reader], None]) -> None:
        super().__init__(link, channel, losses, ended)
        self._ticket = ""
        self._put_aside: deque[Element] = deque()
        self._failed = False
        # Since when a settlement has been waiting for a broker.
        self._waiting_since = FOREVER

    @property
    def leaving(self) -> bool:
        """With no settlement at stake, a program that is ending does not wait for the broker to come back."""
        return self.state is not ReaderState.OPEN and self.unconfirmed > 0 if self.suspended else super().leaving

    def resumption(self, deadline: float, stopped: Callable[[], object], patient: bool) -> Op[bool]:
        status = self._link.status
        while self.suspended:
            if status.ready:
                # The broker that suspended it has yet to hang up.
                yield Wait(lambda: not (self.suspended and status.ready) or stopped(), deadline)
            else:
                yield from status.wait_until_ready(deadline, lambda: not self.suspended or stopped(), patient)
            if stopped() or self._clock() >= deadline:
                break
        return not self.suspended

    def report(self, credit: int = 0) -> None:
        if not self.suspended:
            super().report(credit)
        elif not self.error:
            self.credit += credit
            self._settlements.take()

    def stop(self) -> None:
        if not self.suspended:
            super().stop()
        elif self.state is ReaderState.OPEN:
            self.state = ReaderState.STOPPED

    def close(self, failed: bool) -> None:
        if self.error:
            return
        self._failed = failed
        if self.suspended:
            self.report()
            self.state, self.error = ReaderState.CLOSING, RedMQError("its channel was closed")
        else:
            super().close(failed)

    def restore(self) -> None:
        self._link.restorer.call(b"REDMQ.MUXRESUME", self._number, self._channel, self._ticket, then=self._resumed)

    def handle(self, event: wire.ReceiverEvent) -> None:
        if isinstance(event, wire.Suspended):
            self.suspended, self._ticket, self._waiting_since = True, event.ticket, FOREVER
            self._put_aside += self.buffer
            self.buffer.clear()
            self._link.restorer.items[self] = self
            # A stop or a close that is under way will fail, and is made again afterwards.
            if self.ending:
                self.ending.then, self.ending = None, None
        else:
            super().handle(event)

    def tick(self, now: float) -> None:
        if not self.suspended:
            super().tick(now)
        elif self.unconfirmed:
            self._waiting_since = min(self._waiting_since, now)
            if now > self._waiting_since + self._link.status.timeout:
                self.end(self._link.status.unavailable())

    def disconnected(self, error: RedMQError) -> None:
        if not self.suspended or self._link.status.error:
            self.end(error)

    def end(self, error: RedMQError) -> None:
        self._wake()
        super().end(error)

    def _resumed(self, call: PendingCall) -> None:
        if not self.suspended:
            # It has been given up meanwhile.
            if call.value:
                self._calls.start(b"MUXCLOSE", self._number, 0)
            return
        if not call.value:
            # A private channel that has gone meanwhile is being declared again, so a loop over it carries on.
            returning = isinstance(call.error, NotFound) and self._channel in self._link.restorer.items
            error = None if returning else call.error
            self.end(error or DeliveryLost("the broker restarted, and the reader was not resumed in time"))
            return
        state, self.state, self.error = self.state, ReaderState.OPEN, None
        self.buffer += self._put_aside
        # The broker's last tag. If it took messages that never came, the two sides no longer count alike.
        if state is ReaderState.OPEN and call.value != self.handed + len(self.buffer):
            state = ReaderState.STOPPED
        self._wake()
        acks, nacks = self._settlements.outstanding()
        credit = max(0, self.credit) if state is ReaderState.OPEN else 0
        self._reported = self._reach = self.handed
        report = wire.Report(self._number, self.handed, credit, self._settlements.reported, acks, nacks, self._reach)
        self._writer.output += wire.pack(b"MUXREPORT", wire.encode(report))
        if state is ReaderState.STOPPED:
            self.stop()
        elif state is ReaderState.CLOSING:
            self.close(self._failed)

    def _wake(self) -> None:
        self.suspended = False
        self._put_aside.clear()
        self._link.restorer.items.pop(self, None)
