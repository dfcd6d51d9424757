"""Credit that several readers draw on, such as an AMQP channel's prefetch."""

import itertools
from typing import Protocol


class Sharer(Protocol):
    """A reader, as its shared credit sees it."""

    @property
    def expected(self) -> bool:
        """Whether it wants messages and its channel is in line for a commit."""

    def offer(self) -> None:
        """Tell its channel whether it wants messages."""


class Credit:
    """`left` more messages may go to the readers that share this. It may be negative."""

    def __init__(self, left: int = 0) -> None:
        self.left = left
        self._readers: dict[Sharer, None] = {}
        # Those that were turned away, first come first served, so that one busy channel cannot starve the rest.
        self._queue: dict[Sharer, None] = {}

    def grant(self, count: int) -> None:
        self.left += count
        if self.left > 0:
            for reader in self._queue | self._readers:
                reader.offer()

    def attach(self, reader: Sharer) -> None:
        self._readers[reader] = None

    def detach(self, reader: Sharer) -> None:
        self._readers.pop(reader, None)
        self.withdraw(reader)

    def withdraw(self, reader: Sharer) -> None:
        """`reader` wants nothing for now."""
        self._queue.pop(reader, None)

    def reserve(self, reader: Sharer, want: int) -> int:
        """Set aside up to `want` for one commit. What the commit does not use is granted back."""
        ahead = itertools.takewhile(lambda other: other is not reader, self._queue)
        # One whose channel has nothing for it may never come for its turn.
        free = self.left - sum(other.expected for other in ahead)
        if free <= 0:
            self._queue[reader] = None
            return 0
        self._queue.pop(reader, None)
        count = min(want, max(1, free // len(self._readers)))
        self.left -= count
        return count
