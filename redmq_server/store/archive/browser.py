"""Peeking at a channel and finding messages in it, when some of them may be in the archive."""

import contextlib
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from redmq_client.protocol.errors import Conflict
from redmq_server.store import browse, keys, scripts
from redmq_server.store.archive import index, moves
from redmq_server.store.archive.archive import Archive
from redmq_server.store.archive.errors import ArchiveError, BadSegment
from redmq_server.store.archive.layout import Layout, Messages, read_entries, read_layout
from redmq_server.store.archive.moves import REF, Entry, Restore
from redmq_server.store.browse import PAGE_BYTES, PAGE_MESSAGES, Match
from redmq_server.store.calls import run_one
from redmq_server.store.ops import Position
from redmq_server.store.redis import Link, ScriptCall

# How often a look begins again because messages have moved under it.
TRIES = 4
ID = slice(4, 20)

_LIFT = scripts.load("archive_lift")


class Found(NamedTuple):
    match: Match
    # The list that it is in, or the segment and its element there.
    part: bytes = b""
    entry: Entry | None = None
    element: bytes = b""


class Browser:
    def __init__(self, link: Link, archive: Archive | None) -> None:
        self._link = link
        self._archive = archive

    async def peek(self, tag: bytes, start: int, count: int) -> list[bytes]:
        """A page in delivery order, which may be short. Only an empty one is the end."""
        if not count:
            return []
        for _ in range(TRIES):
            if (page := await browse.peek(self._link, tag, start, count)) is not None:
                return page
            page, layout = [], await read_layout(self._link, tag)
            plain, ranked = (Messages(self._link, self._archive, tag, plain=each) for each in (True, False))
            try:
                await _merge(layout, plain, ranked, start, min(count, PAGE_MESSAGES), page)
            except ArchiveError:
                if not page:
                    raise
            if page:
                return page
        raise Conflict("the channel changed too quickly to be peeked at")

    async def find(self, tag: bytes, ids: Collection[bytes]) -> list[Found]:
        """The ready messages with these ids. Those of each part are in order, and the list's come before the back's."""
        searched: dict[str, list[Found]] = {}
        found: dict[tuple[str, str | None], Found] = {}
        entries = await read_entries(self._link, tag)
        for _ in range(TRIES):
            # Against the flow, so that a message which moves on meanwhile is met again.
            sights = [Found(match, b"back") for match in await browse.find(self._link, tag, ids, b"back")]
            for entry in entries:
                if entry.name not in searched:
                    searched[entry.name] = await self._search(tag, entry, ids)
            sights = [each for entry in entries for each in searched[entry.name]] + sights
            front = [
                Found(match, part)
                for part in (b"ranked", b"list", b"blocked")
                for match in await browse.find(self._link, tag, ids, part)
            ]
            earlier, found = found, {_identity(each): each for each in front}
            found |= {_identity(each): each for each in sights if _identity(each) not in found}
            before, entries = entries, await read_entries(self._link, tag)
            if {entry.name for entry in entries} == {entry.name for entry in before}:
                break
            # A move can hide a message from one search. It counts where it was last seen, so that it is sought again.
            found |= {identity: each for identity, each in earlier.items() if identity not in found}
        return list(found.values())

    async def bring(self, tag: bytes, found: Found, taken: int) -> Position | None:
        """Where a reader can pick a message, if it is still there. `taken` of its part have been picked before it."""
        position, entry = found.match.position, found.entry
        if entry and not entry.is_plain:
            await self._restore(tag, entry)
        if position.ref or position.field:
            return position
        if found.part == b"list":
            return Position(position.index - taken, position.digest)
        arguments = [b"%d" % (position.index - (0 if entry else taken)), position.digest.encode()]
        arguments += [entry.key.encode(), entry.name.encode(), found.element] if entry else []
        if not await run_one(self._link, ScriptCall(_LIFT, keys.channel_keys(tag), arguments), lane="browse"):
            return None
        if entry and self._archive:
            await self._archive.abandon(tag, entry.name)
        return Position(0, position.digest)

    async def _restore(self, tag: bytes, entry: Entry) -> None:
        if self._archive and (items := await self._read(tag, entry)):
            await moves.restore(self._link, tag, Restore("", 0), entry, items)
            await self._archive.abandon(tag, entry.name)

    async def _search(self, tag: bytes, entry: Entry, ids: Collection[bytes]) -> list[Found]:
        found, skip = [], 0 if entry.is_plain else REF
        identity = slice(skip + ID.start, skip + ID.stop)
        for at, item in enumerate(await self._read(tag, entry)):
            if item[identity] in ids and at not in entry.holes:
                found.append(Found(browse.match(at, item[:skip], item[skip:]), entry=entry, element=item))
        return found

    async def _read(self, tag: bytes, entry: Entry) -> list[bytes]:
        """Nothing, if the segment has been freed."""
        if self._archive is None:
            raise ArchiveError("some of the messages are in the archive, and this broker was started without --archive")
        if (await index.look_up(self._link, tag, [entry.name]))[entry.name]:
            with contextlib.suppress(BadSegment):
                return await self._archive.read(entry.name)
            if (await index.look_up(self._link, tag, [entry.name]))[entry.name]:
                return await self._archive.read(entry.name)
        return []


def _identity(found: Found) -> tuple[str, str | None]:
    return found.match.position.digest, found.match.died_in


async def _merge(
    layout: Layout, all_plain: Messages, all_ranked: Messages, start: int, count: int, page: list[bytes]
) -> None:
    """Add to `page`, which keeps what was found if a segment cannot be read."""
    rank, above = max(0, start - layout.plain), min(start, layout.ranked)
    while rank < above:
        middle = (rank + above) // 2
        if not (members := await all_ranked.read(middle, 1)):
            return
        rank, above = (middle + 1, above) if middle + layout.plain_ahead(members[0]) < start else (rank, middle)
    at, size, ranked, plain = start - rank, 0, deque[bytes](), deque[bytes]()
    while len(page) < count and size < PAGE_BYTES:
        if not ranked and rank < layout.ranked:
            ranked += await all_ranked.read(rank, min(count - len(page), layout.ranked - rank))
            if not ranked:
                return
        if ranked and layout.plain_ahead(ranked[0]) <= at:
            element, rank = ranked.popleft()[REF:], rank + 1
        else:
            if not plain and at < layout.plain:
                plain += await all_plain.read(at, min(count - len(page), layout.plain - at))
            if not plain:
                return
            element, at = plain.popleft(), at + 1
        page.append(element)
        size += len(element)
