"""Keeping Redis at half of its memory, by having the deepest channels moved to the archive.

A sender can be faster than the archive. While moves are making room it is slowed, and so never meets `Full`. Once they
stop making room, nobody waits for them, and Redis's own limits apply.
"""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.archive import Archive
from redmq_server.store.browse import STATS_PAGE, read_stats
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
LARGEST_SEGMENT, SMALLEST_SEGMENT, SEGMENTS_IN_LIMIT = 2 * 2**20, 2**12, 64
# A channel keeps up to this many segments' worth in Redis, and is not split before it has nearly that.
KEPT_SEGMENTS = 6
# What a message takes in Redis beyond its body, at a guess. It only orders the channels.
OVERHEAD_BYTES = 150
CHANNELS_AT_ONCE = 8

# Returns the bytes that it moved, 0 if there are none to move, or None if it should be asked again.
MoveOut = Callable[[ChannelRecord, int], Awaitable[int | None]]


@dataclass
class Depth:
    record: ChannelRecord
    in_redis: int
    archived: int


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
            self._stuck_at, self._helps_until = None, self._clock.monotonic() + PATIENCE_SECONDS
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
        self._stuck_at = memory.used
        self._wanted.clear()
        self._capacity.refresh()
        with contextlib.suppress(TimeoutError):
            await self._clock.wait_for(self._wanted.wait(), IDLE_SECONDS)

    async def _survey(self, memory: Memory) -> None:
        started, depths = self._clock.monotonic(), []
        records = iter([record for vhost in self._cache.vhosts.values() for record in vhost.channels.values()])
        while page := list(itertools.islice(records, STATS_PAGE)):
            counts = await read_stats(self._link, [keys.tag(record.vhost, record.name) for record in page])
            for record, stats in zip(page, counts, strict=True):
                if count := stats.ready - stats.archived - stats.blocked:
                    size = max(0, stats.bytes - stats.archived_bytes) + count * OVERHEAD_BYTES
                    depths.append(Depth(record, size, stats.archived_bytes + stats.archived * OVERHEAD_BYTES))
        self._segment_bytes = size = segment_bytes(memory, depths)
        self._deep = {(each.record.vhost, each.record.name): each for each in depths if each.in_redis > size / 2}
        now = self._clock.monotonic()
        self._surveyed_until = now + max(SURVEY_SECONDS, SURVEY_TIMES * (now - started))

    async def _move_deepest(self) -> bool:
        """Returns whether there may be more to move."""
        if self._archive.private and (room := self._capacity.disk_headroom) is not None and room <= 0:
            # What is left of the disk is for Redis's log, without which nothing could be drained.
            raise self._archive.trouble("write", "has no room left on its disk")
        count = min(CHANNELS_AT_ONCE, LARGEST_SEGMENT // self._segment_bytes)
        deepest = sorted(self._deep.values(), key=lambda each: -each.in_redis)[:count]
        deepest = [each for each in deepest if each.in_redis >= deepest[0].in_redis / 2 or each is deepest[0]]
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
        # Another broker's moves count too, which show only in that they keep this one from the channel.
        self._helps_until = self._clock.monotonic() + PATIENCE_SECONDS if moved else self._helps_until
        return True


def segment_bytes(memory: Memory, depths: list[Depth]) -> int:
    """As large as it can be, while what stays of all the channels together fits in about half of Redis."""
    others = memory.used - sum(each.in_redis for each in depths)
    room = max(memory.limit / 8, memory.limit * MOVE_SHARE - max(0, others))
    size = max(SMALLEST_SEGMENT, min(LARGEST_SEGMENT, memory.limit // SEGMENTS_IN_LIMIT))
    while size >= 2 * SMALLEST_SEGMENT:
        if sum(min(each.in_redis + each.archived, KEPT_SEGMENTS * size) for each in depths) <= room:
            break
        size //= 2
    return size
