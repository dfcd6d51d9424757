"""One loop over a channel, and how far it reads ahead."""

import sys
from collections.abc import Callable
from typing import Generic, TypeVar

from redmq_client.core.channel_readers import ChannelReaders, ReaderSlot
from redmq_client.core.clock import FOREVER, Clock, deadline_after
from redmq_client.core.operation import Op, Wait
from redmq_client.core.reader import Reader
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Unavailable

M = TypeVar("M")

# An adaptive loop holds about this much work, so that slow jobs stay on the channel for whoever is free.
_HORIZON_SECONDS = 0.02
_MAX_WINDOW = 1000
_GROWTH = 4
_MAX_WINDOW_BYTES = 16 * 2**20
# A loop that has fallen this far behind its pace gives back what it read ahead.
_STALL_SECONDS = 1.0


class ReadAhead(Generic[M]):
    """A driver calls `take` under the lock, and runs `fill` whenever that gives nothing."""

    def __init__(
        self,
        readers: ChannelReaders,
        clock: Clock,
        make: Callable[[Element, Reader, int], M],
        prefetch: int | None,
        limit: int | None = None,
        idle: float | None = None,
    ) -> None:
        self._readers = readers
        self._clock = clock
        self._make = make
        self._prefetch = prefetch
        self._idle = idle
        # How many messages may yet be taken, apart from those that the current reader has handed over.
        self._left = sys.maxsize if limit is None else limit
        self._stops = readers.stops
        self._slot = ReaderSlot(patient=True)
        self._reader: Reader | None = None
        self._window = 1
        self._low = 0
        # Where the present measurement of the application's pace began. Time spent waiting moves it on.
        self._paced_at = 0.0
        self._paced_tag = 0

    def stop(self) -> None:
        """End the loop before its next message. Safe in a signal handler."""
        self._stops = -1

    def stopped(self) -> bool:
        return self._stops != self._readers.stops

    @property
    def _taken(self) -> int:
        return self._reader.given if self._reader else 0

    def begin(self) -> Op[None]:
        """Do what should not wait for the first `fill`."""
        yield from ()

    def take(self) -> M | None:
        reader = self._reader
        if reader is None or not (buffer := reader.buffer) or self._stops != self._readers.stops:
            return None
        element = reader.take(self._refill if len(buffer) + reader.credit <= self._low else None)
        return None if element is None else self._make(element, reader, reader.handed)

    def fill(self) -> Op[bool]:
        """Wait until there is something to `take`, or (False) the loop is over."""
        deadline = deadline_after(self._clock, self._idle)
        while not self.stopped() and self._left > self._taken:
            reader = yield from self._readers.reader(self._slot, deadline, self.stopped)
            if reader is None:
                break
            if reader is not self._reader:
                self._switch(reader)
            if not reader.buffer and not reader.stopped:
                began = self._clock()
                reader.report_idle(self._credit(reader, held=0), self._low)
                give_back_at, reader.give_back_at = reader.give_back_at, FOREVER
                yield Wait(lambda: reader.buffer or reader.stopped or self.stopped(), deadline)  # noqa: B023
                if not (reader.buffer or reader.stopped or self.stopped()):
                    # Idle means that the channel is empty, not that the broker was slow to say otherwise.
                    yield from self._ask_outright(reader)
                waited = self._clock() - began
                self._paced_at += waited
                reader.give_back_at = give_back_at + waited
                reader.due = 0
            if reader.buffer:
                return True
            if not reader.stopped:
                break
        return False

    def abandon(self) -> None:
        self.stop()
        if self._slot.reader:
            self._slot.reader.stop()

    def leave(self) -> Op[None]:
        """Give back what was read ahead, and wait until that and the acks are committed."""
        self.abandon()
        yield from self._readers.endings()

    def _ask_outright(self, reader: Reader) -> Op[None]:
        status, call = self._readers.status, reader.get()
        yield from call.finished()
        # Otherwise a timeout shorter than the broker's own wait would never be seen to run out.
        if type(call.error) is Unavailable and status.ready and self._clock() > call.since + status.timeout:
            raise call.error

    def _switch(self, reader: Reader) -> None:
        previous, self._reader = self._reader, reader
        if previous:
            self._left -= previous.given
            reader.average_bytes = previous.average_bytes
        self._window, self._low = 1, 0
        self._paced_at, self._paced_tag = self._clock(), 0

    def _refill(self, reader: Reader) -> int:
        return self._credit(reader, held=1)

    def _credit(self, reader: Reader, held: int) -> int:
        """How many more messages to ask for. `held` were handed over just now, and are not done yet."""
        now = self._clock()
        done = reader.handed - held - self._paced_tag
        if self._prefetch:
            self._window = self._prefetch
        else:
            if done:
                fits = int(_HORIZON_SECONDS * done / max(now - self._paced_at, 1e-9))
                self._window = min(fits, self._window * _GROWTH, _MAX_WINDOW)
                self._paced_at, self._paced_tag = now, self._paced_tag + done
            reader.give_back_at = now + _STALL_SECONDS
        self._window = max(1, min(self._window, _MAX_WINDOW_BYTES // (reader.average_bytes + 1)))
        if reader.max_window:
            self._window = min(self._window, reader.max_window)
        left, ahead = self._left - reader.given, len(reader.buffer) + reader.credit
        # Once all that it may take has been asked for, a refill would only cost a report for each message.
        self._low = self._window // 2 if left > max(ahead, self._window - held) else -1
        return max(0, min(self._window - held, left) - ahead)
