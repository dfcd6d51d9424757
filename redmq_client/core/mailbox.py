"""An open channel's readers. A lost reader is not resumed: whoever next wants a message opens another."""

from collections.abc import Callable
from time import monotonic

from redmq_client.core.connection import Core
from redmq_client.core.operation import FOREVER, Op, Wait
from redmq_client.core.reader import Reader
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, RedMQError, Unavailable

_REOPEN_SECONDS = 0.1
# A shorter wait might end before the broker has looked, so it starts by asking outright.
_SHORT_WAIT_SECONDS = 1.0


class Mailbox:
    def __init__(self, core: Core, name: str) -> None:
        self.core = core
        self.name = name
        self.readers: set[Reader] = set()
        # Settlements that failed after their calls had returned.
        self.lost: DeliveryLost | None = None
        self.broken: RedMQError | None = None
        self.closed = False
        # Counts the requests to stop, so that one ends only the loops that were running.
        self.stops = 0
        self._single = Source(self)
        self._receiving = 0

    def raise_lost(self) -> None:
        if lost := self.lost:
            self.lost = None
            raise lost

    def receive(self, deadline: float) -> Op[tuple[Element, Reader, int] | None]:
        """One message, with its reader and tag. Threads share a reader, which has credit for one message each."""
        self.raise_lost()
        ask_outright = deadline < monotonic() + _SHORT_WAIT_SECONDS
        self._receiving += 1
        try:
            while reader := (yield from self._single.reader(deadline, bool)):
                if reader.buffer:
                    element = reader.buffer.popleft()
                    reader.handed += 1
                    reader.report()
                    return element, reader, reader.handed
                if ask_outright:
                    ask_outright = False
                    yield from reader.get().finished()
                elif monotonic() >= deadline:
                    break
                else:
                    reader.report(max(0, self._receiving - reader.credit))
                    # Credit also runs out when another thread's outright request comes to nothing.
                    yield Wait(lambda: reader.buffer or reader.stopped or reader.credit <= 0, deadline)
            return None
        finally:
            self._receiving -= 1
            last = self._single.current
            if last and not self._receiving and (last.credit > 0 or last.buffer) and not (last.sole and last.holding):
                last.stop()

    def endings(self) -> Op[None]:
        """Wait until what stopped readers gave back is on the channel again."""
        self.core.flush_deferred()
        for call in [reader.ending for reader in self.readers if reader.ending and not reader.ending.done]:
            yield from call.finished()

    def flush(self) -> Op[None]:
        readers = list(self.readers)
        for reader in readers:
            reader.report()
        yield Wait(lambda: not any(reader.unconfirmed and reader in self.readers for reader in readers))
        self.raise_lost()

    def close(self, failed: bool) -> None:
        self.closed = True
        self.stops += 1
        for reader in list(self.readers):
            reader.close(failed)


class Source:
    """A succession of readers, for one loop or for `receive`."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.current: Reader | None = None
        self._mailbox = mailbox
        self._opened = 0.0
        self._failing_since = FOREVER

    def reader(self, deadline: float, stopped: Callable[[], object]) -> Op[Reader | None]:
        """An open reader, or None if `deadline` or `stopped` comes first."""
        mailbox, core = self._mailbox, self._mailbox.core
        while (reader := self.current) is None or reader.stopped:
            if stopped():
                return None
            if reader is not None:
                self.current = None
                yield from self._after(reader, deadline)
            yield from mailbox.endings()
            if not (yield from core.connection(deadline, stopped)) or stopped():
                return None
            if mailbox.closed:
                raise RedMQError(f"channel {mailbox.name!r} has been closed")
            if self.current is None:
                self.current = Reader(mailbox)
                self._opened = monotonic()
        if reader.ending is None and len(mailbox.readers) > 1:
            yield from mailbox.endings()
        return reader

    def _after(self, reader: Reader, deadline: float) -> Op[None]:
        """Raise what ended the last reader, unless another may fare better."""
        mailbox, now = self._mailbox, monotonic()
        if broken := mailbox.broken:
            mailbox.broken = None
            raise broken
        if reader.ending or reader.error is None or not mailbox.core.ready:
            return
        if not isinstance(reader.error, Unavailable):
            raise reader.error
        # The broker is there but its Redis is not. Readers that keep failing so are given the client's timeout.
        if reader.handed or now > self._opened + mailbox.core.timeout or self._failing_since == FOREVER:
            self._failing_since = now
        if now > self._failing_since + mailbox.core.timeout:
            self._failing_since = FOREVER
            raise reader.error
        yield Wait(bool, min(deadline, now + _REOPEN_SECONDS))
