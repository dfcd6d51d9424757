"""A channel's ready messages as two numbered sequences, the plain and the ranked, wherever each message is."""

import msgspec
from msgspec import Struct

from redmq_server.model.elements import as_elements
from redmq_server.store import keys, scripts
from redmq_server.store.archive.archive import Archive
from redmq_server.store.archive.errors import ArchiveError, BadSegment
from redmq_server.store.archive.moves import Entry
from redmq_server.store.browse import PAGE_BYTES
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall

# The most segments that one script goes through.
PAGE = 500
# As in lua/ready.lua.
ORIGIN, PLAIN_BAND = 10**15, b"255"

_LAYOUT, _READ = map(scripts.load, ("archive_layout", "archive_read"))


class Layout(Struct):
    plain: int
    ranked: int
    # How many plain messages have left the front.
    passed: int
    entries: list[Entry] = []

    def plain_ahead(self, member: bytes) -> int:
        """How many plain messages are delivered before this ranked one."""
        before = int(member[3:19]) - ORIGIN - self.passed if member.startswith(PLAIN_BAND) else 0
        return min(self.plain, max(0, before))


class Place(Struct):
    """A segment, and the index of its first message."""

    entry: Entry
    index: int


async def read_layout(link: Link, tag: bytes, after: str = "", entries: int = 0) -> Layout:
    call = ScriptCall(_LAYOUT, keys.channel_keys(tag), [after.encode(), b"%d" % entries])
    return msgspec.json.decode(await run_one(link, call, lane="browse"), type=Layout)


async def read_entries(link: Link, tag: bytes) -> list[Entry]:
    """They are read a page at a time, so a channel that changes meanwhile is seen partly before and partly after."""
    entries = page = (await read_layout(link, tag, "", PAGE)).entries
    while len(page) == PAGE:
        page = (await read_layout(link, tag, page[-1].key, PAGE)).entries
        entries = entries + page
    return entries


class Messages:
    """One of the two sequences. A move to or from the archive changes no message's index."""

    def __init__(self, link: Link, archive: Archive | None, tag: bytes, *, plain: bool) -> None:
        self._link = link
        self._archive = archive
        self._tag = tag
        self._plain = plain
        self._places: dict[int, Place] = {}
        self._last_read: tuple[str, list[bytes]] = "", []

    async def read(self, index: int, count: int) -> list[bytes]:
        """At least one unless the channel has changed, and at most a segment. A ranked one is behind its reference."""
        unreadable = ""
        while isinstance(found := await self._find(index, count), Place):
            entry = found.entry
            try:
                found = (await self._segment(entry))[index - found.index :][:count]
                break
            except BadSegment:
                # It may just have gone back to Redis.
                if entry.name == unreadable:
                    raise
                unreadable = entry.name
        return as_elements(found)[0] if self._plain else found

    async def _find(self, index: int, count: int) -> list[bytes] | Place:
        request = {"plain": self._plain, "index": index, "count": count, "bytes": PAGE_BYTES, "segments": PAGE}
        place = self._places.get(max((first for first in self._places if first <= index), default=-1))
        while True:
            arguments = [msgspec.json.encode(request | {"from": place} if place else request)]
            reply = await run_one(self._link, ScriptCall(_READ, keys.channel_keys(self._tag), arguments), lane="browse")
            if isinstance(reply, list):
                return reply
            place = msgspec.json.decode(reply, type=Place)
            self._places[place.index] = place
            if index < place.index + place.entry.count:
                return place

    async def _segment(self, entry: Entry) -> list[bytes]:
        if self._archive is None:
            raise ArchiveError("these messages are in the archive, and this broker was started without --archive")
        if self._last_read[0] != entry.name:
            self._last_read = entry.name, await self._archive.read(entry.name)
        return entry.without_holes(self._last_read[1])
