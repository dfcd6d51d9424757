"""Writing, reading and deleting segments, for every kind of queue. lua/segments.lua has Redis's side of each step."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from redmq_client.protocol.errors import Unavailable
from redmq_server.alarms import Alarms
from redmq_server.clock import Clock
from redmq_server.store.archive import identity, index, segment
from redmq_server.store.archive.errors import ArchiveError, BadSegment, WrongArchive
from redmq_server.store.archive.files import Files
from redmq_server.store.archive.numbering import Numbering
from redmq_server.store.archive.storage import MARKER, Storage
from redmq_server.store.redis import Link
from redmq_server.tasks import Signal

log = logging.getLogger(__name__)
T = TypeVar("T")

START_SECONDS = 2.0
LIST_SECONDS = 60.0
NAMED_SEGMENTS = 5
# So that one call ends long before it would count as slow.
DELETES_PER_CALL = 16


class Archive:
    def __init__(self, link: Link, storage: Storage, node: str, alarms: Alarms, clock: Clock) -> None:
        self._link = link
        self._node = node
        self._alarms = alarms
        self._clock = clock
        self._files = Files(storage, alarms, clock)
        self._storage = storage
        self._numbers = Numbering(link)
        self._first_listing = asyncio.Lock()
        self.joined = False
        self.private = storage.private
        self.parallel = storage.parallel
        # What is wrong with each segment that is needed and cannot be read.
        self.bad: dict[str, str] = {}
        # Files that are no longer needed may have been left.
        self.littered: Signal[*tuple[()]] = Signal()
        self.found_bad: Signal[*tuple[()]] = Signal()

    async def start(self) -> None:
        """Raises `ArchiveError` if it is not the group's, or would be its first and cannot be used.

        That the group's is away is no reason not to serve. It is then checked before it is used.
        """
        if "archive" not in (await index.control(self._link)).fields:
            if await self.exists():
                await self._join("start")
            return
        try:
            await self._clock.wait_for(self._join("tidy"), START_SECONDS)
        except WrongArchive:
            raise
        except TimeoutError:
            self._files.trouble("tidy", f"has not answered for {START_SECONDS:g} s")
        except ArchiveError:
            return
        else:
            # It may have been moved. A backup looks for it there, and a refusal names it.
            await index.control(self._link, put={"named": "", **identity.place(self._storage)})

    async def exists(self) -> bool:
        if self.joined or not self.private or "archive" in (await index.control(self._link)).fields:
            return True
        return await self._files.run("tidy", partial(identity.read_marker, self._storage)) is not None

    async def prepare(self, work: str = "write", *, again: bool = False) -> None:
        """Make sure that it is the group's, as every use does. Raises `ArchiveError`."""
        try:
            if again or not self.joined:
                await self._join(work)
        except WrongArchive as error:
            raise self._files.trouble(work, f"cannot be used ({error})") from None

    def doubt(self) -> None:
        """Redis has been emptied."""
        self.joined = False

    def new_name(self, tag: bytes) -> str:
        return segment.name_of(tag, self._node, self._numbers.take())

    async def write(self, name: str, items: list[bytes]) -> int:
        """Write a segment whose name has been claimed. Returns its size, once it would survive a power cut."""

        def put() -> int:
            self._storage.put(name, data := segment.seal(name, items))
            return len(data)

        await self.prepare()
        await self.compare(segment.number_of(name))
        return await self._run("write", put)

    async def read(self, name: str) -> list[bytes]:
        """`BadSegment` means nothing if Redis has freed the segment meanwhile."""

        def get() -> list[bytes]:
            try:
                return segment.unseal(name, self._storage.get(name))
            except FileNotFoundError:
                # If the marker has gone too, the archive is away.
                self._storage.get(MARKER)
                raise BadSegment(f"segment {name} is missing") from None

        items = await self._run("read", get)
        self.report(name, None)
        return items

    async def list(self, folder: str = "") -> dict[str, int]:
        """The name and size of each segment's file."""
        await self.prepare("tidy", again=True)
        found = await self._files.run("tidy", partial(self._storage.list, folder), slow=LIST_SECONDS)
        sizes = {name: size for name, size in found.items() if segment.NAME.fullmatch(name)}
        self._numbers.see(sizes, complete=not folder)
        return sizes

    async def compare(self, writing: int = 0) -> None:
        """Find out whether Redis has forgotten segments, and record the number of one that is about to be written."""
        await self.prepare("tidy")
        async with self._first_listing:
            if not self._numbers.complete:
                await self.list()
        before = self._numbers.kept
        await self._numbers.record(writing)
        if self._numbers.kept > before:
            self._files.trouble("keep", "has segments that are newer than Redis's data")
        elif before and not self._numbers.kept:
            self._files.recover("keep")
            self.littered.emit()

    async def discard(self, names: Collection[str]) -> None:
        """Delete segments that Redis durably has no need of. What cannot be deleted now is collected later."""
        left = [*names]
        for name in left:
            self.report(name, None)
        with contextlib.suppress(Unavailable):
            # A backup that begins after this look has a snapshot in which they are freed already.
            if left and not (await index.control(self._link)).backup_under_way:
                await self.compare()
                left = [name for name in left if segment.number_of(name) > self._numbers.kept]
                while left:
                    await self._run("tidy", partial(self._storage.delete, left[-DELETES_PER_CALL:]))
                    del left[-DELETES_PER_CALL:]
        if left:
            self.littered.emit()

    async def abandon(self, tag: bytes, name: str) -> None:
        """Give up a claim and its file, unless the segment has been adopted."""
        if not (await index.look_up(self._link, tag, [name], cancel_claims=True))[name]:
            await self.discard([name])

    def report(self, name: str, error: BadSegment | None, where: str = "") -> None:
        """Say that a segment of the queue `where` is needed and cannot be read, or with no `error`, no longer so."""
        if error is None and self.bad.pop(name, None) is None:
            return
        if error is not None:
            text = f"{error}, with messages of {where}"
            if self.bad.get(name) == text:
                return
            self.bad[name] = text
            log.error("In the archive at %s, %s", self._storage.description, text)
            self.found_bad.emit()
        named, more = "; ".join(itertools.islice(self.bad.values(), NAMED_SEGMENTS)), len(self.bad) - NAMED_SEGMENTS
        rest = f"; and the log names {more} more" if more > 0 else ""
        advice = "Readers wait there until the file is put back, or given up with `redmq abandon-segment`"
        self._alarms.set("segments", f"In the archive, {named}{rest}. {advice}" if named else None)

    def trouble(self, work: str, what: str) -> ArchiveError:
        return self._files.trouble(work, what)

    def recover(self, work: str) -> None:
        self._files.recover(work)

    async def _run(self, work: str, call: Callable[[], T]) -> T:
        await self.prepare(work)
        return await self._files.run(work, call)

    async def _join(self, work: str) -> None:
        try:
            self._numbers.use(await identity.join(self._link, self._files, work))
        except WrongArchive:
            self.joined = False
            raise
        self.joined = True
