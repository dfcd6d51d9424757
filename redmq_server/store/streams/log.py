"""One stream's messages, wherever they are: reading them, finding a time among them, and moving them to the archive."""

import struct
from bisect import bisect_left
from typing import Any, NamedTuple

from msgspec import Struct

from redmq_client.protocol.errors import Unavailable
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys, scripts
from redmq_server.store.archive import Archive, ArchiveError, BadSegment
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, Script, ScriptCall
from redmq_server.store.streams.keys import stream_keys

# A reader is given a whole segment at a time, so a stream's are small.
SEGMENT_BYTES = 2 * 2**20

_READ, _SEEK = scripts.load("read_stream"), scripts.load("seek_stream")
_CURSORS, _ARCHIVE = scripts.load("list_cursors"), scripts.load("archive_stream")


class Page(NamedTuple):
    """The messages from the offset `first` up to `stop`. With no elements, those have been removed."""

    first: int
    stop: int
    elements: list[bytes]
    # In a segment, the last item: when each message was stored.
    times: bytes = b""


class Segment(NamedTuple):
    name: str
    first: int


class CursorStatus(Struct, order=True):
    name: str
    # The first offset that has not been acked, and how many of the messages that are kept come from there on.
    offset: int
    lag: int
    # Whether a reader has it.
    active: bool


class StreamLog:
    def __init__(self, link: Link, archive: Archive | None, record: ChannelRecord) -> None:
        self._link = link
        self._archive = archive
        self._generation = record.generation
        self._where = f"{record.name!r} in {record.vhost!r}"
        self._tag = keys.tag(record.vhost, record.name)
        self._keys = stream_keys(self._tag)

    async def read(self, offset: int, stop: int) -> Page | Segment:
        """The block that has `offset`. A failover could take back what lies past the `stop` that a commit reported."""
        kind, *rest = await self._run(_READ, self._generation, offset, stop)
        match kind:
            case b"recent":
                return Page(offset, offset + len(rest), rest)
            case b"archived":
                return Segment(rest[0].decode(), rest[1])
            case b"removed":
                return Page(offset, rest[0], [])
        raise Unavailable(f"Redis does not have offset {offset} of stream {self._where}")

    async def read_segment(self, segment: Segment, offset: int) -> Page:
        """`offset` is the one that `read` found there."""
        if self._archive is None:
            raise ArchiveError(f"offset {offset} of stream {self._where} is in an archive, and this broker has none")
        try:
            items = await self._archive.read(segment.name)
        except BadSegment as error:
            if isinstance(now := await self.read(offset, offset + 1), Page):
                return now
            self._archive.report(segment.name, error, self._where)
            raise
        times = items.pop()
        return Page(segment.first, segment.first + len(items), items, times)

    async def seek(self, time: int) -> tuple[int, bool]:
        """The offset of the first message since `time`, and whether that is only the start of its segment."""
        offset, in_segment = await self._run(_SEEK, time)
        return offset, bool(in_segment)

    async def cursors(self) -> list[CursorStatus]:
        first, end, fields = await self._run(_CURSORS)
        found = []
        for name, record in zip(fields[::2], fields[1::2], strict=True):
            offset, _, holder = record.split(b" ", 2)
            found.append(CursorStatus(name.decode(), int(offset), end - max(first, int(offset)), bool(holder)))
        return sorted(found)

    async def move_out(self, size: int) -> int | None:
        """Move about `size` of the oldest bytes in Redis to a segment. Returns how many, or None if it lost a race."""
        if (archive := self._archive) is None:
            return 0
        name, adopted = archive.new_name(self._tag), False
        claimed = await self._run(_ARCHIVE, "claim", self._generation, name, min(size, SEGMENT_BYTES), durable=True)
        if not claimed:
            return 0
        first, times, elements = claimed[0], claimed[1::2], claimed[2::2]
        try:
            stored = await archive.write(name, [*elements, struct.pack(f">{len(times)}Q", *times)])
            swap = ("swap", self._generation, name, stored, first, first + len(elements))
            adopted = await self._run(_ARCHIVE, *swap, durable=True)
        except Unavailable:
            await archive.abandon(self._tag, name)
            raise
        if not adopted:
            await archive.abandon(self._tag, name)
        return sum(map(len, elements)) if adopted else None

    async def give_up(self, segment: str) -> int:
        """Do without a segment that cannot be read. Returns how many messages it had."""
        count: int = await self._run(_ARCHIVE, "give_up", self._generation, segment, durable=True)
        return count

    async def discard(self, segments: list[str]) -> None:
        if self._archive:
            await self._archive.discard(segments)

    def discard_purged(self) -> None:
        if self._archive:
            self._archive.littered.emit()

    async def _run(self, script: Script, *arguments: int | str, durable: bool = False) -> Any:
        call = ScriptCall(script, self._keys, [str(each).encode() for each in arguments])
        return await run_one(self._link, call, lane="stream archive" if durable else "stream reads", durable=durable)


def seek_in(page: Page, time: int) -> int:
    """The offset of the first message since `time`, in the page of a segment."""
    if not page.elements:
        return page.first
    return page.first + bisect_left(struct.unpack(f">{len(page.elements)}Q", page.times), time)
