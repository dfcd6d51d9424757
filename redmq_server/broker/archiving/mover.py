"""Moving the middle of one channel to the archive, a few segments at a time.

A move has four steps: plan and claim, read, write, swap. Until the swap Redis has every message, and from then on it
needs the segment, which was synced before. Whatever is cut short leaves a claim or a file, for the collector.
"""

import asyncio
import itertools

from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.archive import Archive, moves
from redmq_server.store.archive.moves import Move
from redmq_server.store.redis import Link
from redmq_server.tasks import Signal

BUSY_SECONDS = 0.02


class Mover:
    def __init__(self, link: Link, archive: Archive, node: str, clock: Clock) -> None:
        self._link = link
        self._archive = archive
        self._node = node
        self._clock = clock
        self._turns = itertools.count()
        # A channel's messages may have been split, or stubs put among them.
        self.changed: Signal[ChannelRecord] = Signal()

    async def move_out(self, record: ChannelRecord, segment_bytes: int) -> int | None:
        """Returns about how many bytes it moved, or None if there are some to move but it could not this time."""
        archive, tag = self._archive, keys.tag(record.vhost, record.name)
        await archive.prepare()
        names = [archive.new_name(tag) for _ in range(archive.parallel)]
        plan = await moves.plan(self._link, tag, record.generation, segment_bytes, names, self._node, next(self._turns))
        if plan.busy:
            await self._clock.sleep(BUSY_SECONDS)
            return None
        if not plan.moves:
            return 0
        swapped: list[str] = []
        try:
            parts = await moves.read(self._link, tag, plan.moves)
            size = sum(sum(map(len, items)) for items in parts)
            outcomes = await asyncio.gather(*map(self._write, plan.moves, parts), return_exceptions=True)
            if written := [move for move in plan.moves if move.size]:
                swapped = [
                    *itertools.compress([move.name for move in written], await moves.swap(self._link, tag, written))
                ]
            if failure := next(filter(None, outcomes), None):
                raise failure
        except Exception:
            await self._tidy(record, tag, plan.moves, swapped)
            raise
        await self._tidy(record, tag, plan.moves, swapped)
        return size * len(swapped) // len(plan.moves) or None

    async def _write(self, move: Move, items: list[bytes]) -> None:
        if moves.describe(move, items):
            move.size = await self._archive.write(move.name, items)

    async def _tidy(self, record: ChannelRecord, tag: bytes, planned: list[Move], swapped: list[str]) -> None:
        self.changed.emit(record)
        for move in planned:
            if move.name not in swapped:
                await self._archive.abandon(tag, move.name)
