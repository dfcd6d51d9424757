"""One `read` of a stream: a loop that goes on, after a lost connection, from where it was."""

from collections.abc import Callable
from typing import TypeVar

from redmq_client.core.channel_readers import ChannelReaders
from redmq_client.core.link import Link
from redmq_client.core.operation import Op, Wait
from redmq_client.core.read_ahead import ReadAhead
from redmq_client.core.reader import Reader, ReaderState
from redmq_client.core.settlements import LostSettlements
from redmq_client.core.stream_reader import Position, StreamReader
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Overtaken

M = TypeVar("M")


class Overtakings:
    """What the reads of one open stream leave for later ones."""

    def __init__(self) -> None:
        # By cursor, where the loop was left before it had come to the gap.
        self.untold: dict[str, Overtaken] = {}
        # The start of the last read with no cursor, if that was overtaken.
        self.start: str | None = None
        # The offset behind what it missed.
        self.behind = 0


class StreamLoop(ReadAhead[M]):
    def __init__(
        self,
        readers: ChannelReaders,
        link: Link,
        overtakings: Overtakings,
        make: Callable[[Element, Reader, int], M],
        start: str,
        cursor: str | None,
        prefetch: int | None,
        limit: int | None,
        idle: float | None,
    ) -> None:
        super().__init__(readers, link.clock, make, prefetch, limit, idle)
        self._link = link
        self._overtakings = overtakings
        self._asked = start
        self._behind = 0
        if cursor is None and overtakings.start is not None and start in (overtakings.start, "next"):
            start, self._behind, overtakings.start = "first", overtakings.behind, None
        self._position = Position(start, cursor)
        self._last: StreamReader | None = None
        self._slot.open = self._open

    def begin(self) -> Op[None]:
        """Fix "next" as an offset, so that all that is sent from now on is read, however late the loop starts."""
        if self._position.start == "next":
            offset, _, generation = yield from self._link.calls.ask(b"REDMQ.READ", self._readers.name, "next", 0)
            self._position.start, self._position.generation = str(offset), generation

    def fill(self) -> Op[bool]:
        cursor, untold = self._position.cursor, self._overtakings.untold
        if self._last is None and cursor is not None:
            if cursor in untold:
                raise untold.pop(cursor)
            self._take_over(cursor)
        if self._behind:
            # A segment that was given up leaves a gap with older messages before it, which have been read.
            oldest, *_ = yield from self._link.calls.ask(b"REDMQ.READ", self._readers.name, "first", 0)
            self._position.start, self._behind = str(self._behind) if oldest < self._behind else "first", 0
        if self._position.not_before > self._clock() and self._left > self._taken:
            yield Wait(self.stopped, self._position.not_before)
        try:
            return (yield from super().fill())
        except Overtaken:
            if cursor is None:
                self._overtakings.start = self._asked
            else:
                untold.pop(cursor, None)
            raise

    def _take_over(self, cursor: str) -> None:
        """A loop that was left with messages unacked still has the cursor, and this one would stand by for ever."""
        for reader in list(self._readers.readers):
            if isinstance(reader, StreamReader) and reader.cursor == cursor and reader.state is ReaderState.STOPPED:
                reader.close(failed=False)

    def _open(self, link: Link, stream: str, losses: LostSettlements, ended: Callable[[Reader], None]) -> Reader:
        if self._last:
            self._last.move_on()
        self._last = StreamReader(self._position, self._note_overtaken, link, stream, losses, ended)
        return self._last

    def _note_overtaken(self, error: Overtaken) -> None:
        if self._position.cursor is not None:
            self._overtakings.untold[self._position.cursor] = error
        elif self._last:
            self._overtakings.behind = self._last.next_offset + error.missed
