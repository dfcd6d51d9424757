"""An open channel's readers. When one is lost, whoever next wants a message opens another."""

from collections.abc import Callable

from redmq_client.core.channel_reader import ChannelReader
from redmq_client.core.clock import FOREVER
from redmq_client.core.link import Link
from redmq_client.core.operation import Op, Wait
from redmq_client.core.reader import Reader, ReaderState
from redmq_client.core.settlements import LostSettlements
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import RedMQError, Unavailable

OpenReader = Callable[[Link, str, LostSettlements, Callable[[Reader], None]], Reader]

_REOPEN_SECONDS = 0.1
# A shorter wait might end before the broker has looked, so it starts by asking outright.
_SHORT_WAIT_SECONDS = 1.0


class ReaderSlot:
    """Holds the present one of a succession of readers: those of one loop, or those of `receive`.

    A `patient` one waits out a refused login as it does an absent broker.
    """

    def __init__(self, patient: bool) -> None:
        self.patient = patient
        self.open: OpenReader = ChannelReader
        self.reader: Reader | None = None
        self.opened = 0.0
        self.failing_since = FOREVER


class ChannelReaders:
    def __init__(self, name: str, link: Link) -> None:
        self.name = name
        self.readers: set[Reader] = set()
        self.losses = LostSettlements(name)
        # Counts the requests to stop, so that one ends only the loops that were running.
        self.stops = 0
        self._link = link
        self.status = link.status
        self._writer = link.writer
        self._clock = link.clock
        self._closed = False
        self._receive_slot = ReaderSlot(patient=False)
        self._receiving = 0

    def reader(self, slot: ReaderSlot, deadline: float, stopped: Callable[[], object]) -> Op[Reader | None]:
        """The slot's reader, opened anew if it has stopped, or None if `deadline` or `stopped` comes first."""
        while (reader := slot.reader) is None or reader.stopped:
            if stopped():
                return None
            if reader is not None and reader.state is ReaderState.OPEN:
                if not (yield from reader.resumption(deadline, stopped, slot.patient)):
                    return None
                continue
            if reader is not None:
                slot.reader = None
                yield from self._after(reader, slot, deadline)
            yield from self.endings()
            if not (yield from self.status.wait_until_ready(deadline, stopped, slot.patient)) or stopped():
                return None
            if self._closed:
                raise RedMQError(f"channel {self.name!r} has been closed")
            if slot.reader is None:
                slot.reader, slot.opened = slot.open(self._link, self.name, self.losses, self._forget), self._clock()
                self.readers.add(slot.reader)
        if reader.ending is None and len(self.readers) > 1:
            yield from self.endings()
        return reader

    def receive(self, deadline: float) -> Op[tuple[Element, Reader, int] | None]:
        """One message, with its reader and tag. Threads share a reader, which has credit for one message each."""
        self.losses.check()
        ask_outright = deadline < self._clock() + _SHORT_WAIT_SECONDS
        self._receiving += 1
        try:
            while reader := (yield from self.reader(self._receive_slot, deadline, bool)):
                if reader.buffer:
                    if element := reader.take():
                        reader.report()
                        return element, reader, reader.handed
                elif ask_outright:
                    ask_outright = False
                    yield from reader.get().finished()
                elif self._clock() >= deadline:
                    break
                else:
                    reader.report(max(0, self._receiving - reader.credit))
                    # Credit also runs out when another thread's outright request comes to nothing.
                    yield Wait(lambda: reader.buffer or reader.stopped or reader.credit <= 0, deadline)
            return None
        finally:
            self._receiving -= 1
            last = self._receive_slot.reader
            spare = last and (last.credit > 0 or last.buffer or last.suspended)
            if last and spare and not self._receiving and not (last.sole and last.holding):
                last.stop()

    def endings(self) -> Op[None]:
        """Wait until what stopped readers gave back is on the channel again."""
        self._writer.run_deferred()
        if leaving := [reader for reader in self.readers if reader.leaving]:
            yield Wait(lambda: not any(reader.leaving for reader in leaving))

    def flush(self) -> Op[None]:
        readers = list(self.readers)
        for reader in readers:
            reader.report()
        yield Wait(lambda: not any(reader.unconfirmed and reader in self.readers for reader in readers))
        self.losses.check()

    def close(self, failed: bool) -> None:
        self._closed = True
        self.stops += 1
        for reader in list(self.readers):
            reader.close(failed)

    def _forget(self, reader: Reader) -> None:
        self.readers.discard(reader)

    def _after(self, reader: Reader, slot: ReaderSlot, deadline: float) -> Op[None]:
        """Raise what ended the slot's last reader, unless another may fare better."""
        now, timeout = self._clock(), self.status.timeout
        if reader.fault:
            raise reader.fault
        if reader.ending or reader.error is None or not self.status.ready:
            return
        if not isinstance(reader.error, Unavailable):
            raise reader.error
        # The broker is there but its Redis is not. Readers that keep failing so are given the client's timeout.
        if reader.handed or now > slot.opened + timeout or slot.failing_since == FOREVER:
            slot.failing_since = now
        if now > slot.failing_since + timeout:
            slot.failing_since = FOREVER
            raise reader.error
        yield Wait(bool, min(deadline, now + _REOPEN_SECONDS))
