"""A cursor as the reader that has it sees it."""

from collections.abc import Iterable


class Cursor:
    """It is at the first offset that has not been acked, so that nothing is passed over if its reader goes."""

    def __init__(self, offset: int, serial: int) -> None:
        self.offset = offset
        # It tells this cursor from an earlier one of the same name.
        self.serial = serial
        # The offset that Redis has been told.
        self.saved = offset
        self._acked_early: set[int] = set()

    def ack(self, offsets: Iterable[int], delivered_to: int) -> int:
        """Returns how many of them were waiting for an ack."""
        before = self.offset + len(self._acked_early)
        self._acked_early.update([offset for offset in offsets if self.offset <= offset < delivered_to])
        while self.offset in self._acked_early:
            self._acked_early.remove(self.offset)
            self.offset += 1
        return self.offset + len(self._acked_early) - before

    def unacked(self, delivered_to: int) -> int:
        return delivered_to - self.offset - len(self._acked_early)

    def skip_to(self, offset: int) -> None:
        self.offset = offset
        self._acked_early.clear()
