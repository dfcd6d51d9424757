"""A stream's reader. Nothing is taken from a stream, so all that a settlement can do is move a cursor."""

from collections.abc import Callable
from dataclasses import dataclass, field

from redmq_client.core.link import Link
from redmq_client.core.reader import Reader, ReaderState
from redmq_client.core.settlements import LostSettlements
from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Overtaken, RedMQError, Unavailable

_RETRY_SECONDS = 1.0


@dataclass
class Position:
    """What one `read` carries from each of its readers to the next."""

    start: str
    cursor: str | None
    # Which stream of that name its offsets belong to, once the broker has said.
    generation: int = 0
    # A message that was retried or released is read again from then on.
    not_before: float = 0.0
    # Offsets whose acks were cut off with a connection. None once the next reader has been sent something.
    acked: set[int] | None = field(default_factory=set)


class StreamReader(Reader):
    """`overtaken` is called as soon as that is known, though what was read ahead is still handed over."""

    def __init__(
        self,
        position: Position,
        overtaken: Callable[[Overtaken], None],
        link: Link,
        stream: str,
        losses: LostSettlements,
        ended: Callable[[Reader], None],
    ) -> None:
        super().__init__(link, stream, losses, ended)
        # It keeps nothing from other readers, so there is nothing to give back.
        self.sole = True
        self.cursor = position.cursor
        self._position = position
        self._tell_overtaken = overtaken
        self._overtaken: Overtaken | None = None
        self._received = 0
        # The offset of tag 0, once the broker has said.
        self._base: int | None = None
        # The offset that the next reader is to begin at, if that is not simply the next.
        self._rewound: int | None = None
        place = (position.start, position.generation, *(() if self.cursor is None else (self.cursor,)))
        self._writer.output += wire.pack(b"REDMQ.MUXSTREAM", self._number, stream, *place)

    def offset(self, tag: int) -> int:
        return (self._base or 0) + tag

    @property
    def next_offset(self) -> int:
        """That of the message which the broker would send next."""
        if self._base is None and self._position.start.isdigit():
            return int(self._position.start)
        return self.offset(self._received + 1)

    def ack(self, tag: int, urgent: bool) -> None:
        if self.cursor is not None:
            Reader.ack(self, tag, urgent)

    def settle(self, nack: wire.Nack) -> None:
        if nack.kind == "reject":
            self.ack(nack.tag, urgent=False)
            return
        with self._writer.lock:
            offset, pause = self.offset(nack.tag), _RETRY_SECONDS if nack.kind == "retry" else 0
            self._rewound = offset if self._rewound is None else min(offset, self._rewound)
            self._position.not_before = self._clock() + (pause if nack.delay is None else nack.delay)
            self.close(failed=False)
            self._writer.flush()

    def move_on(self) -> None:
        """Set the position for the reader that follows this one."""
        if self._rewound is not None:
            self._position.start = str(self._rewound)
        elif self._base is not None and (self.handed or self._position.start in ("next", "last")):
            self._position.start = str(self.offset(self.handed - self._withheld + 1))

    def report(self, credit: int = 0) -> None:
        if not self._overtaken:
            super().report(credit)
        elif not self.buffer:
            self.end(self._overtaken)

    def report_idle(self, credit: int, enough: int) -> None:
        self._prompt = self._prompt or self._overtaken is not None
        super().report_idle(credit, enough)

    def stop(self) -> None:
        if self.cursor is None or self._overtaken:
            self.close(failed=False)
        else:
            super().stop()

    def close(self, failed: bool) -> None:
        if self._overtaken:
            self.end(self._overtaken)
        else:
            super().close(failed)

    def deliver(self, delivery: wire.Delivery) -> None:
        # The broker writes the array's length in four bytes.
        self._received += int.from_bytes(delivery.elements[1:5])
        super().deliver(delivery)
        if self.buffer and (acked := self._position.acked) is not None:
            self._repeat_acks(acked)

    def handle(self, event: wire.ReceiverEvent) -> None:
        if isinstance(event, wire.Offset):
            position, self._base = self._position, event.offset - 1
            if position.generation not in (0, event.generation):
                # The stream was deleted and declared again, so its offsets are those of other messages.
                position.start, position.acked = "first", set()
            position.generation = event.generation
            self._forget_acks_before(event.offset)
        else:
            super().handle(event)

    def tick(self, now: float) -> None:
        pass

    def disconnected(self, error: RedMQError) -> None:
        if not self._overtaken or self._link.status.error:
            self.end(error)

    def end(self, error: RedMQError) -> None:
        if self.state is ReaderState.ENDED:
            return
        if isinstance(error, Overtaken) and not self._overtaken:
            self._overtaken = self.fault = error
            self._tell_overtaken(error)
            if self.buffer:
                return
        if self._overtaken:
            # The cursor has been moved past all that was sent, whether the application has had it or not.
            finished = self.handed if self._rewound is None else self._rewound - self.offset(1)
            if more := self._received - finished:
                self._overtaken.missed += more
                self._overtaken.args = (f"{self._overtaken}, nor {more} more that had been read ahead",)
            self._settlements.discard()
            self._settlements.confirm(self._settlements.reported)
        elif isinstance(error, Unavailable):
            self._position.acked = self._position.acked or set()
        super().end(error)
        if isinstance(error, Unavailable):
            self._keep_acks()

    def _take_and_report(self, refill: Callable[[Reader], int] | None) -> Element | None:
        if not self._overtaken:
            return super()._take_and_report(refill)
        self.handed += 1
        return self.buffer.popleft()

    def _settle_now(self, tag: int) -> None:
        with self._writer.lock:
            if self._overtaken or (self._rewound is not None and self.offset(tag) > self._rewound):
                # The cursor is past it already, or it will be read again.
                self._settlements.discard()
                return
            # Only writing shows that a connection has gone.
            self.report()
            self._writer.flush()
            if isinstance(self.error, Unavailable) and self._position.acked is not None:
                self._keep_acks()
                if not self._losses.error:
                    self._losses.record(1, self.error)
            else:
                super()._settle_now(tag)

    def _keep_acks(self) -> None:
        """The next reader repeats them. Until it has, they stand as lost."""
        runs, _ = self._settlements.outstanding()
        self._settlements.confirm(self._settlements.reported)
        if (acked := self._position.acked) is not None:
            acked.update(*(range(self.offset(first), self.offset(first + count)) for first, count in runs))

    def _forget_acks_before(self, offset: int) -> None:
        """If that is all of them, none was lost after all."""
        if (acked := self._position.acked) and max(acked) < offset:
            self._losses.clear()
            acked.clear()

    def _repeat_acks(self, acked: set[int]) -> None:
        """Pass over what the application has already finished with."""
        before = self.handed
        while self.buffer and self.offset(self.handed + 1) in acked:
            self.buffer.popleft()
            self.handed += 1
            self._acks.append(self.handed)
        self._skipped += self.handed - before
        self._forget_acks_before(self.offset(self.handed + 1))
        if self.buffer:
            self._position.acked = None
        self.report(self.handed - before)
