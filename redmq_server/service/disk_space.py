"""How much room a private Redis has on its disk.

Every change lengthens the append-only file, an ack or a purge too. Only a rewrite shortens it, and that first writes
a second copy of the data. So the room for that copy, and a margin, is never given to senders. It is held in a file,
the reserve, where other programs cannot take it either.
"""

import asyncio
import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from redmq_server.service import redis_files
from redmq_server.service.data_folder import DataFolder
from redmq_server.service.settings import Settings
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.control import RedisControl, RedisState

MIB = 2**20
# What one broker may log between two looks at the disk, besides a few of the largest messages.
BURST_BYTES = 64 * MIB


@dataclass(frozen=True)
class DiskUsage:
    """Sizes in bytes. `rewritten` is what a rewrite under way has written, and `margin` is room for readers."""

    redis: RedisState
    free: int
    reserved: int
    rewritten: int
    margin: int

    @property
    def available(self) -> int:
        return self.free + self.reserved

    @property
    def spare(self) -> int:
        """What a rewrite would leave at its peak."""
        return self.available - max(0, self.redis.data_bytes - self.rewritten)


class DiskSpace:
    def __init__(self, settings: Settings, redis: RedisControl) -> None:
        self._folder = DataFolder(settings.data_dir)
        self._redis = redis
        self._brokers = settings.workers
        self._margin = settings.workers * (BURST_BYTES + 4 * settings.node.limits.max_body_bytes)
        self._state = RedisState()

    async def room_for_messages(self) -> int:
        """One broker's share of what may still be sent. A message takes room in the file, and again in a rewrite."""
        # While Redis does not answer, its part is as it last was.
        with contextlib.suppress(LinkError):
            self._state = await self._redis.state()
        try:
            usage = await self.usage_with(self._state)
        except OSError:
            return 0
        return (usage.spare - usage.margin) // (2 * self._brokers)

    async def usage_with(self, state: RedisState) -> DiskUsage:
        return await asyncio.to_thread(self._measure, state)

    async def reserve(self, size: int) -> None:
        """Make the reserve this large, if the disk allows."""
        await asyncio.to_thread(self._resize, size)

    def _measure(self, state: RedisState) -> DiskUsage:
        # In this order, a rewrite that goes on meanwhile makes the room seem smaller and never larger.
        rewritten = redis_files.temporary_bytes(self._folder.redis) if state.rewriting else 0
        reserved = _allocated(self._folder.reserve)
        disk = shutil.disk_usage(self._folder.redis)
        # Whichever way the reserve is being resized, no byte counts as both free and reserved.
        reserved = min(reserved, _allocated(self._folder.reserve))
        return DiskUsage(state, disk.free, reserved, rewritten, min(self._margin, disk.total // 4))

    def _resize(self, size: int) -> None:
        with contextlib.suppress(OSError), self._folder.reserve.open("ab") as file:
            file.truncate(min(size, os.fstat(file.fileno()).st_size))
            # macOS has no such call. There the room is kept from senders, but not from other programs.
            if size > _allocated(self._folder.reserve) and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)


def _allocated(path: Path) -> int:
    """Not the file's length: a copied or compressed file may hold no room at all."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return 0
    return min(found.st_size, found.st_blocks * 512)
