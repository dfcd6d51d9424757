"""One loop over a channel, and how far it reads ahead."""

import sys
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from redmq_client.core.mailbox import Mailbox, Source
from redmq_client.core.operation import Op, Wait, deadline_after
from redmq_client.core.reader import Reader
from redmq_client.protocol.envelope import Element

M = TypeVar("M")

# An adaptive loop holds about this much work, so that slow jobs stay on the channel for whoever is free.
_HORIZON_SECONDS = 0.02
_MAX_WINDOW = 1000
_GROWTH = 4
_MAX_WINDOW_BYTES = 16 * 2**20
# A loop that has fallen this far behind its pace gives back what it read ahead.
_PATIENCE_SECONDS = 1.0


class Stream(Generic[M]):
    """A driver calls `take` under the lock, and runs `fill` whenever that gives nothing."""

    def __init__(
        self,
        mailbox: Mailbox,
        make: Callable[[Element, Reader, int], M],
        prefetch: int | None,
        limit: int | None = None,
        idle: float | None = None,
    ) -> None:
        self._mailbox = mailbox
        self._make = make
        self._prefetch = prefetch
        self._idle = idle
        # How many messages may yet be taken, apart from those that the current reader has handed over.
        self._left = sys.maxsize if limit is None else limit
        self._stops = mailbox.stops
        self._source = Source(mailbox)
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
        return self._stops != self._mailbox.stops

    def take(self) -> M | None:
        reader = self._reader
        if reader is None or not (buffer := reader.buffer) or self._stops != self._mailbox.stops:
            return None
        running_low = len(buffer) + reader.credit <= self._low
        element = buffer.popleft()
        tag = reader.handed = reader.handed + 1
        if running_low:
            reader.report(self._credit(reader, held=1))
        elif element.redelivered or monotonic() > reader.due:
            reader.report()
        elif not reader.report_deferred:
            reader.report_soon()
        return self._make(element, reader, tag)

    def fill(self) -> Op[bool]:
        """Wait until there is something to `take`, or (False) the loop is over."""
        deadline = deadline_after(self._idle)
        while not self.stopped() and self._left > (self._reader.handed if self._reader else 0):
            reader = yield from self._source.reader(deadline, self.stopped)
            if reader is None:
                break
            if reader is not self._reader:
                self._switch(reader)
            if not reader.buffer and not reader.stopped:
                began = monotonic()
                reader.report(self._credit(reader, held=0))
                patience, reader.patience = reader.patience, float("inf")
                yield Wait(lambda: reader.buffer or reader.stopped or self.stopped(), deadline)  # noqa: B023
                if not (reader.buffer or reader.stopped or self.stopped()):
                    # Idle means that the channel is empty, not that the broker was slow to say otherwise.
                    yield from reader.get().finished()
                waited = monotonic() - began
                self._paced_at += waited
                reader.patience = patience + waited
                reader.due = 0
            if reader.buffer:
                return True
            if not reader.stopped:
                break
        return False

    def abandon(self) -> None:
        self.stop()
        if self._source.current:
            self._source.current.stop()

    def leave(self) -> Op[None]:
        """Give back what was read ahead, and wait until that and the acks are committed."""
        self.abandon()
        yield from self._mailbox.endings()

    def _switch(self, reader: Reader) -> None:
        previous, self._reader = self._reader, reader
        if previous:
            self._left -= previous.handed
            reader.average_bytes = previous.average_bytes
        self._window, self._low = 1, 0
        self._paced_at, self._paced_tag = monotonic(), 0

    def _credit(self, reader: Reader, held: int) -> int:
        """How many more messages to ask for. `held` were handed over just now, and are not done yet."""
        now = monotonic()
        done = reader.handed - held - self._paced_tag
        if self._prefetch:
            self._window = self._prefetch
        else:
            if done:
                fits = int(_HORIZON_SECONDS * done / max(now - self._paced_at, 1e-9))
                self._window = min(fits, self._window * _GROWTH, _MAX_WINDOW)
                self._paced_at, self._paced_tag = now, self._paced_tag + done
            reader.patience = now + _PATIENCE_SECONDS
        self._window = max(1, min(self._window, _MAX_WINDOW_BYTES // (reader.average_bytes + 1)))
        self._low = self._window // 2
        ahead = len(reader.buffer) + reader.credit
        return max(0, min(self._window - held, self._left - reader.handed) - ahead)
