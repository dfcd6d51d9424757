"""A channel's ready messages as two numbered sequences, the plain and the ranked, wherever each message is."""

import msgspec
from msgspec import Struct

from redmq_server.model.elements import as_elements
from redmq_server.store import keys, scripts
from redmq_server.store.archive.archive import Archive
from redmq_server.store.archive.errors import ArchiveError
from redmq_server.store.archive.moves import REF, Entry, is_stub
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall

PAGE = 500
PAGE_BYTES = 4 * 2**20
# As in lua/ready.lua.
ORIGIN, PLAIN_BAND = 10**15, b"255"

_LAYOUT, _NOTHING = map(scripts.load, ("archive_layout", "nothing"))


class Layout(Struct):
    # The lengths of the list, of the back and of `ranked`, in which a stub counts as one.
    front: int
    back: int
    ranked: int
    # How many plain messages have left the front.
    passed: int
    largest: int
    entries: list[Entry] = []


async def read_layout(link: Link, tag: bytes) -> Layout:
    """It is read a page at a time, so a channel that changes meanwhile is seen partly before and partly after."""
    entries: list[Entry] = []
    while True:
        call = ScriptCall(_LAYOUT, keys.channel_keys(tag), [entries[-1].key.encode() if entries else b"", b"%d" % PAGE])
        page = msgspec.json.decode(await run_one(link, call, lane="browse"), type=Layout)
        entries += page.entries
        if len(page.entries) < PAGE:
            return msgspec.structs.replace(page, entries=entries)


class Sequences:
    """Each read gives at least one message unless the channel has changed, and at most a page or a segment."""

    def __init__(self, link: Link, archive: Archive | None, tag: bytes, layout: Layout) -> None:
        self._link = link
        self._archive = archive
        self._tag = tag
        self._layout = layout
        self._plain = [entry for entry in layout.entries if entry.is_plain]
        self._ranked = [entry for entry in layout.entries if not entry.is_plain]
        self._last_read: dict[bool, tuple[str, list[bytes]]] = {}
        self._may_shift = False
        self.plain_count = layout.front + sum(entry.count for entry in self._plain) + layout.back
        self.ranked_count = layout.ranked + sum(entry.count - 1 for entry in self._ranked)

    def plain_ahead(self, member: bytes) -> int:
        """How many plain messages are delivered before this ranked one."""
        before = int(member[3:19]) - ORIGIN - self._layout.passed if member.startswith(PLAIN_BAND) else 0
        return min(self.plain_count, max(0, before))

    async def plain(self, index: int, count: int) -> list[bytes]:
        if index < self._layout.front:
            return as_elements(await self._range(b"channel", index, min(count, self._layout.front - index)))[0]
        index -= self._layout.front
        for entry in self._plain:
            if index < entry.count:
                return as_elements((await self._segment(entry))[index : index + count])[0]
            index -= entry.count
        return as_elements(await self._range(b"back", index, count))[0]

    async def ranked(self, index: int, count: int) -> list[bytes]:
        """Each behind its reference."""
        for entry in self._ranked:
            if index < entry.rank:
                count = min(count, entry.rank - index)
                break
            if index < entry.rank + entry.count:
                return (await self._segment(entry))[index - entry.rank :][:count]
            index -= entry.count - 1
        members = await self._range(b"ranked", index, count)
        return members[: next((at for at, member in enumerate(members) if is_stub(member)), len(members))]

    async def have_shifted(self) -> bool:
        """Whether a move to or from the archive may have changed the places of what was read from Redis."""
        return self._may_shift and (await read_layout(self._link, self._tag)).entries != self._layout.entries

    async def _range(self, part: bytes, first: int, count: int) -> list[bytes]:
        # Moves change only the end of the list.
        self._may_shift |= part != b"channel"
        key, count = keys.part(self._tag, part), min(count, max(1, PAGE_BYTES // (self._layout.largest + REF)))
        read = (b"ZRANGE" if part == b"ranked" else b"LRANGE", key, first, first + count - 1)
        [items] = await run_one(self._link, ScriptCall(_NOTHING, [key], [], after=[read]), lane="browse")
        return items if isinstance(items, list) else []

    async def _segment(self, entry: Entry) -> list[bytes]:
        if self._archive is None:
            raise ArchiveError("these messages are in the archive, and this broker was started without --archive")
        name, items = self._last_read.get(entry.is_plain, ("", []))
        if name != entry.name:
            items = entry.without_holes(await self._archive.read(entry.name))
            self._last_read[entry.is_plain] = entry.name, items
        return items
