"""Keeping Redis at half of its memory, by having the deepest channels moved to the archive.

A sender can be faster than the archive. While moves are making room it is slowed, and so never meets `Full`. Once they
stop making room, nobody waits for them, and Redis's own limits apply.
"""

import asyncio
import contextlib
import heapq
import itertools
import logging
import math
from collections.abc import Awaitable, Callable

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.archiving.depths import KEPT_SEGMENTS, LARGEST_SEGMENT, Depth, read_depths, segment_bytes
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store.archive import Archive
from redmq_server.store.browse import STATS_PAGE
from redmq_server.store.redis import Link, Memory
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)

# Shares of Redis's limit: from which messages are moved, the deep channels' senders wait, and all senders wait.
MOVE_SHARE, SLOW_DEEP_SHARE, SLOW_ALL_SHARE = 0.5, 0.7, 0.82
# When nothing could be moved, it looks again once Redis has grown by this share, or after a while.
GROWTH_SHARE, IDLE_SECONDS = 0.02, 5.0
# Senders wait for no longer than this after the last move.
PATIENCE_SECONDS = 5.0
RETRY_SECONDS = 1.0
# The depths of the channels are trusted for several times as long as it took to get them, and at least this long.
SURVEY_SECONDS, SURVEY_TIMES = 0.25, 4
CHANNELS_AT_ONCE = 8

# Returns the bytes that it moved, 0 if there are none to move, or None if it should be asked again.
MoveOut = Callable[[ChannelRecord, int], Awaitable[int | None]]


class _Everything:
    def __contains__(self, channel: object) -> bool:
        return True


EVERY_CHANNEL = _Everything()


class Archiver:
    def __init__(
        self, link: Link, archive: Archive, cache: TopologyCache, capacity: Capacity, move_out: MoveOut, clock: Clock
    ) -> None:
        self._link = link
        self._archive = archive
        self._cache = cache
        self._capacity = capacity
        self._clock = clock
        self._kinds: list[tuple[Callable[[ChannelRecord], bool], MoveOut]] = [(lambda _: True, move_out)]
        self._wanted = asyncio.Event()
        # The channels that may have something to move, and until when that is believed.
        self._deep: dict[tuple[str, str], Depth] = {}
        self._surveyed_until = 0.0
        self._archived: dict[tuple[str, str], int] = {}
        self._segment_bytes = LARGEST_SEGMENT
        # What Redis used when nothing could be moved, and until when senders may be asked to wait.
        self._stuck_at: float | None = None
        self._helps_until = math.inf
        capacity.changed.connect(self._look)

    def add_kind(self, matches: Callable[[ChannelRecord], bool], move_out: MoveOut) -> None:
        """Channels of this kind are moved by another than the plain ones' mover."""
        self._kinds.insert(0, (matches, move_out))

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            self._helps_until = self._clock.monotonic() + PATIENCE_SECONDS
            while (memory := self._capacity.memory) and memory.used > memory.limit * MOVE_SHARE:
                try:
                    await self._make_room(memory)
                except Exception as error:
                    if not isinstance(error, RedMQError):
                        log.exception("Messages could not be moved to the archive")
                    self._helps_until = 0
                    self._capacity.refresh()
                    await self._clock.sleep(RETRY_SECONDS)
            self._helps_until, self._stuck_at = math.inf, None
            self._archive.recover("write")

    def _look(self) -> None:
        memory = self._capacity.memory
        share = memory.used / memory.limit if memory else 0
        if memory and self._stuck_at is not None and memory.used > self._stuck_at + memory.limit * GROWTH_SHARE:
            self._note_progress()
        if (share > MOVE_SHARE) == (self._stuck_at is None):
            self._wanted.set()
        helps = self._stuck_at is None and self._clock.monotonic() < self._helps_until
        self._capacity.slowed = (
            None if share < SLOW_DEEP_SHARE or not helps else self._deep if share < SLOW_ALL_SHARE else EVERY_CHANNEL
        )

    async def _make_room(self, memory: Memory) -> None:
        if surveyed := not self._deep or self._clock.monotonic() > self._surveyed_until:
            await self._survey(memory)
        moved = False
        while self._deep and not moved:
            moved = await self._move_deepest()
        if moved or not surveyed:
            self._capacity.refresh()
            return
        self._archive.recover("write")
        self._stuck_at = memory.used
        self._wanted.clear()
        self._capacity.refresh()
        with contextlib.suppress(TimeoutError):
            await self._clock.wait_for(self._wanted.wait(), IDLE_SECONDS)

    async def _survey(self, memory: Memory) -> None:
        started, depths = self._clock.monotonic(), []
        records = iter([record for vhost in self._cache.vhosts.values() for record in vhost.channels.values()])
        while page := list(itertools.islice(records, STATS_PAGE)):
            depths += await read_depths(self._link, page)
        # Another broker's moves make room too.
        archived = {(each.record.vhost, each.record.name): each.archived for each in depths if each.archived}
        if any(count > self._archived.get(channel, count) for channel, count in archived.items()):
            self._note_progress()
        self._archived = archived
        self._segment_bytes = size = segment_bytes(memory.limit, int(memory.limit * MOVE_SHARE) - memory.used, depths)
        self._capacity.archived_from = (KEPT_SEGMENTS + 2) * size
        self._deep = {(each.record.vhost, each.record.name): each for each in depths if each.in_redis > size / 2}
        now = self._clock.monotonic()
        self._surveyed_until = now + max(SURVEY_SECONDS, SURVEY_TIMES * (now - started))

    async def _move_deepest(self) -> bool:
        """Returns whether there may be more to move."""
        if self._archive.private and (room := self._capacity.disk_headroom) is not None and room <= 0:
            # What is left of the disk is for Redis's log, without which nothing could be drained.
            raise self._archive.trouble("write", "has no room left on its disk")
        count = min(CHANNELS_AT_ONCE, LARGEST_SEGMENT // self._segment_bytes)
        deepest = heapq.nlargest(count, self._deep.values(), key=lambda each: each.in_redis)
        deepest = [each for each in deepest if each.in_redis >= deepest[0].in_redis / 2]
        outcomes = await asyncio.gather(*map(self._move, deepest), return_exceptions=True)
        if failure := next((each for each in outcomes if isinstance(each, BaseException)), None):
            raise failure
        return any(outcomes)

    async def _move(self, depth: Depth) -> bool:
        record = depth.record
        move_out = next(move_out for matches, move_out in self._kinds if matches(record))
        try:
            moved = await move_out(record, self._segment_bytes)
        except RedMQError:
            # The next try begins with another, in case it is this channel that is at fault.
            depth.in_redis //= 4
            raise
        if moved == 0:
            self._deep.pop((record.vhost, record.name), None)
            return False
        depth.in_redis = max(0, depth.in_redis - (moved or self._segment_bytes))
        if moved:
            self._note_progress()
        return True

    def _note_progress(self) -> None:
        self._stuck_at, self._helps_until = None, self._clock.monotonic() + PATIENCE_SECONDS
