"""Bringing segments back to Redis, ahead of their channels' readers.

A commit says when its channel wants one. A plain Redis client makes no commits, so a split channel is also looked at
from time to time, and more often while it is being drained.
"""

import asyncio
import contextlib
import logging
from typing import Any

from redmq_client.protocol.errors import NotFound, RedMQError
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.table import Queues
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.archive import Archive, ArchiveError, BadSegment, index, moves
from redmq_server.store.archive.files import SLOW_SECONDS
from redmq_server.store.archive.moves import Entry, Restore, Supply
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult
from redmq_server.tasks import Signal, Tasks, new_future, resolve
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)

# The pause between looks doubles from the first to the second, or to the third for each channel that is watched.
SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_CHANNEL = 0.01, 0.25, 0.005
RETRY_SECONDS = 1.0
# Past this share of Redis's limit, a segment returns only once readers have reached it.
SPARING_SHARE = 0.8
# Segments in memory: those that are wanted now, and those that are read before that.
WANTED_AT_ONCE, READ_AHEAD = 8, 8


class Watch:
    def __init__(self, record: ChannelRecord, now: float) -> None:
        self.record = record
        self.tag = keys.tag(record.vhost, record.name)
        self.wanted = asyncio.Event()
        self.came_at = now
        self.reads: dict[str, asyncio.Task[list[bytes]]] = {}
        # For readers that have asked for messages which are not back yet.
        self.waiters: list[asyncio.Future[Any]] = []


class Restorer:
    def __init__(
        self,
        link: Link,
        archive: Archive,
        node: str,
        cache: TopologyCache,
        queues: Queues,
        capacity: Capacity,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._link = link
        self._archive = archive
        self._node = node
        self._cache = cache
        self._queues = queues
        self._capacity = capacity
        self._tasks = tasks
        self._clock = clock
        self._watches: dict[tuple[str, str], Watch] = {}
        self._turns = asyncio.Semaphore(WANTED_AT_ONCE)
        self._reading: set[str] = set()
        self._failing: set[Watch] = set()
        # The channel with this tag has nothing in the archive any more.
        self.emptied: Signal[bytes] = Signal()
        queues.needs_care.connect(self._take_in)

    def watch(self, record: ChannelRecord) -> Watch:
        if (watch := self._watches.get((record.vhost, record.name))) is None:
            watch = self._watches[record.vhost, record.name] = Watch(record, self._clock.monotonic())
            self._tasks.spawn(self._run(watch))
        return watch

    def touch(self, record: ChannelRecord) -> None:
        """Have a commit deliver what has come back, wake other brokers' readers, and set the channel's timer."""
        if vhost := self._cache.vhosts.get(record.vhost):
            with contextlib.suppress(NotFound):
                self._queues.open(vhost, record.name).touch()

    def _take_in(self, queue: ChannelQueue, result: QueueResult) -> None:
        if result.wants_segment or result.split:
            watch = self.watch(queue.record)
            if result.wants_segment:
                watch.wanted.set()
            if result.stalled:
                watch.waiters = watch.waiters or [new_future()]
                queue.state.refill = watch.waiters[0]

    async def _run(self, watch: Watch) -> None:
        pause = SHORTEST_PAUSE
        try:
            while True:
                watch.wanted.clear()
                try:
                    moved, supply = await self._refill(watch)
                except Exception as error:
                    await self._rest_after(watch, error)
                    continue
                self._recover(watch)
                if supply.busy:
                    await self._clock.sleep(SHORTEST_PAUSE)
                    self.touch(watch.record)
                if not supply.no_room:
                    resolve(watch.waiters, None)
                longest = max(LONGEST_PAUSE, PAUSE_PER_CHANNEL * len(self._watches))
                if pause >= longest:
                    self._keep_reads(watch, [])
                    if supply.no_room:
                        self._refuse_for_room(watch)
                    elif not (supply.split or supply.busy or moved or watch.wanted.is_set()):
                        if not supply.archived:
                            self.emptied.emit(watch.tag)
                        return
                if supply.no_room:
                    self._capacity.refresh()
                pause = SHORTEST_PAUSE if moved or supply.busy else min(longest, 2 * pause)
                await self._clock.sleep(0 if moved else SHORTEST_PAUSE)
                with contextlib.suppress(TimeoutError):
                    await self._clock.wait_for(watch.wanted.wait(), pause)
        finally:
            del self._watches[watch.record.vhost, watch.record.name]
            self._keep_reads(watch, [])

    async def _refill(self, watch: Watch) -> tuple[bool, Supply]:
        """Returns whether anything came back, and what Redis said last."""
        supply = await moves.restore(self._link, watch.tag, self._request())
        if moved := supply.rejoined:
            self.touch(watch.record)
        while supply.next:
            async with self._turns:
                entry, items = supply.next[0], await self._fetch(watch, supply.next)
                supply = await moves.restore(self._link, watch.tag, self._request(), entry if items else None, items)
            # It may have been restored by an earlier try at that call, or by another broker.
            done = (
                self._archive.discard([entry.name]) if supply.restored else self._archive.abandon(watch.tag, entry.name)
            )
            self._tasks.spawn(done)
            moved, watch.came_at = True, self._clock.monotonic()
            self._capacity.refresh()
            self.touch(watch.record)
            resolve(watch.waiters, None)
        return moved, supply

    def _request(self) -> Restore:
        memory = self._capacity.memory
        return Restore(
            self._node, 1 + self._archive.parallel, bool(memory and memory.used > memory.limit * SPARING_SHARE)
        )

    async def _fetch(self, watch: Watch, entries: list[Entry]) -> list[bytes]:
        """The messages of the first, or none if it has been freed."""
        name = entries[0].name
        self._keep_reads(watch, entries)
        read = watch.reads.pop(name, None)
        # One that failed may have done so long ago.
        if read is None or (read.done() and read.exception()):
            read = self._tasks.spawn(self._archive.read(name))
        self._reading.discard(name)
        for entry in entries[1:]:
            if entry.name not in watch.reads and len(self._reading) < READ_AHEAD and watch not in self._failing:
                self._reading.add(entry.name)
                watch.reads[entry.name] = self._tasks.spawn(self._archive.read(entry.name))
        while not await self._clock.wait(read, SLOW_SECONDS):
            resolve(watch.waiters, ArchiveError(f"the archive has not given segment {name} for {SLOW_SECONDS:g} s"))
        try:
            return read.result()
        except BadSegment as error:
            if not (await index.look_up(self._link, watch.tag, [name]))[name]:
                return []
            self._archive.report(name, error, f"{watch.record.name!r} in {watch.record.vhost!r}")
            raise

    def _refuse_for_room(self, watch: Watch) -> None:
        if self._clock.monotonic() - watch.came_at > SLOW_SECONDS:
            why = "Redis has no room for its next messages until those that are held, delayed or dead have moved on"
            resolve(watch.waiters, ArchiveError(f"the rest of {watch.record.name!r} is in the archive, and {why}"))

    def _keep_reads(self, watch: Watch, entries: list[Entry]) -> None:
        for name in watch.reads.keys() - {entry.name for entry in entries}:
            watch.reads.pop(name).cancel()
            self._reading.discard(name)

    async def _rest_after(self, watch: Watch, error: Exception) -> None:
        if not isinstance(error, RedMQError):
            log.error("A segment could not be brought back", exc_info=error)
            error = ArchiveError("messages could not be brought back from the archive; the broker's log has the cause")
        self._failing.add(watch)
        self._keep_reads(watch, [])
        resolve(watch.waiters, error)
        await self._clock.sleep(RETRY_SECONDS)

    def _recover(self, watch: Watch) -> None:
        if watch in self._failing:
            self._failing.discard(watch)
            if not self._failing:
                self._archive.recover("read")
