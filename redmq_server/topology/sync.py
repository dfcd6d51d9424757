"""Keeping the cache in step with Redis, and changing both.

A change is decided on the cache and written only if Redis is still at the same version. So every rule about
the topology is plain Python, and holds however many brokers make changes at once.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from msgspec.structs import replace

from redmq_server.clock import Clock
from redmq_server.model.records import Change, ChannelRecord, TombstoneRecord
from redmq_server.store import records as stored
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal, Tasks, new_future, resolve
from redmq_server.topology.cache import TopologyCache, in_order

RECORDS_PER_WRITE = 1000

Decide = Callable[[], Change | None]
# Sees what is about to change, or None if it is not there, in the same step as the write. It refuses by raising.
Check = Callable[[object], None]
Wipe = Callable[[list[TombstoneRecord]], Awaitable[object]]


def unchecked(old: object) -> None:
    """The check that refuses nothing."""


class Topology:
    def __init__(
        self, link: Link, node: str, cache: TopologyCache, wipe: Wipe, timeout: RedisTimeout, tasks: Tasks, clock: Clock
    ) -> None:
        self._link = link
        self._node = node
        self.cache = cache
        self._clock = clock
        self._tasks = tasks
        self._timeout = timeout
        self._wipe = wipe
        self._writing = asyncio.Lock()
        self._next_sync: asyncio.Future[Any] | None = None
        self._syncing = False
        self.version = b""
        # Counts the times that other brokers' changes were applied, which makes earlier routes doubtful.
        self.epoch = 0
        # Redis has lost the whole topology, and so everything else too.
        self.emptied: Signal[*tuple[()]] = Signal()

    def request_sync(self) -> asyncio.Future[None]:
        """Done once every change made before now is in the cache. Callers share it, so none may cancel it."""
        if self._next_sync is None:
            self._next_sync = new_future()
            if not self._syncing:
                self._syncing = True
                self._tasks.spawn(self._keep_syncing())
        return self._next_sync

    async def sync(self) -> None:
        await self._timeout.wait(self.request_sync())

    async def change(self, decide: Decide, *, patient: bool = False) -> None:
        """Make the change that `decide` returns. It may be called again, and may refuse by raising."""
        wait = asyncio.shield if patient else self._timeout.wait
        await wait(self.request_sync())
        # Most declares find all as they want it, and need not queue behind writes.
        if decide():
            await wait(self._tasks.spawn(self._write(decide)))

    async def _keep_syncing(self) -> None:
        try:
            while future := self._next_sync:
                self._next_sync = None
                try:
                    await self._catch_up()
                except Exception as error:
                    resolve([future], error)
                resolve([future], None)
        finally:
            self._syncing = False

    async def _catch_up(self) -> None:
        while True:
            asked = self.version
            current, entries = await stored.read_log(self._link, asked)
            if entries is None and self.version == asked:
                await self._reload()
                return
            for entry in entries or ():
                self.epoch += self._apply(entry)
            if entries == [] or self.version == current:
                return
            await asyncio.sleep(0)

    async def _reload(self) -> None:
        version, records = await stored.read_all(self._link)
        known = {stored.record_field(record): record for record in self.cache.records()}
        removed = [record for field, record in known.items() if field not in records]
        changed = [record for field, record in records.items() if known.get(field) != record]
        emptied = bool(self.version) and not version
        self.version, self.epoch = version, self.epoch + 1
        self.cache.apply(Change(put=in_order(changed), remove=in_order(removed, reverse=True)))
        if emptied:
            self.emptied.emit()

    def _apply(self, entry: stored.Entry) -> bool:
        # A sync and this broker's own write can both bring the same entry.
        if entry.previous != self.version:
            return False
        self.version = entry.version
        self.cache.apply(entry.change)
        return True

    async def _write(self, decide: Decide) -> None:
        async with self._writing:
            while (change := decide()) and not await self._write_parts(change):
                # Another broker was first. The pause keeps two of them from colliding for ever.
                await self._clock.sleep(random.uniform(0, 0.004))
                await asyncio.shield(self.request_sync())

    async def _write_parts(self, change: Change) -> bool:
        version = self.version
        for part in _parts(change):
            entry = stored.next_entry(version, part)
            await self._tend_channels(part, stored.version_number(entry.version))
            if not await stored.amend(self._link, entry, self._node):
                return False
            self._apply(entry)
            version = entry.version
        return True

    async def _tend_channels(self, change: Change, number: int) -> None:
        """A removed channel leaves a tombstone until its keys are gone, and a new one never inherits those keys."""
        tombstones = []
        for at, record in enumerate(change.put):
            if isinstance(record, ChannelRecord) and not record.generation:
                change.put[at] = replace(record, generation=number)
                if tombstone := self.cache.tombstones.get((record.vhost, record.name)):
                    tombstones.append(tombstone)
        change.put += [
            TombstoneRecord(r.vhost, r.name, r.generation) for r in change.remove if isinstance(r, ChannelRecord)
        ]
        change.remove += tombstones
        if tombstones:
            await self._wipe(tombstones)


def _parts(change: Change) -> Iterator[Change]:
    """The change in writes of bounded size. Deciders order records so that any first few of them make sense."""
    if len(change.put) + len(change.remove) <= RECORDS_PER_WRITE:
        yield change
        return
    for at in range(0, len(change.remove), RECORDS_PER_WRITE):
        yield Change(remove=change.remove[at : at + RECORDS_PER_WRITE])
    for at in range(0, len(change.put), RECORDS_PER_WRITE):
        yield Change(put=change.put[at : at + RECORDS_PER_WRITE])
