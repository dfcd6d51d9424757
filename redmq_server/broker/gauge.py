"""How much may be stored before Redis reaches 90% of its memory limit."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from redmq_client.protocol.errors import Unavailable
from redmq_server.store.redis import Link
from redmq_server.tasks import Tasks

log = logging.getLogger(__name__)

# A reading is trusted for this share of the room that it showed, since Redis adds overhead and other brokers write.
TRUSTED_SHARE = 0.25


class Gauge:
    def __init__(self, link: Link, tasks: Tasks, on_room: Callable[[], None]) -> None:
        self._link = link
        self._tasks = tasks
        self._on_room = on_room
        self._reading = False
        self.disk_room: Callable[[], Awaitable[int]] | None = None
        # Bytes that may be sent before the next reading.
        self.room: float = 0
        self.headroom: int | None = None
        # When Redis was first seen to be full, on the monotonic clock, for as long as it is.
        self.full_since: float | None = None

    def spend(self, size: float) -> None:
        self.room -= size
        if self.room <= 0 and self.full_since is None:
            self.refresh()

    def refresh(self) -> None:
        if not self._reading:
            self._reading = True
            self._tasks.spawn(self.read())

    async def read(self) -> None:
        try:
            memory = await self._link.memory()
            rooms = [int(memory.limit * 0.9) - memory.used] if memory else []
            self.headroom = min([*rooms, await self.disk_room()] if self.disk_room else rooms, default=None)
        except Unavailable:
            return
        finally:
            self._reading = False
        self.room = math.inf if self.headroom is None else self.headroom * TRUSTED_SHARE
        if self.room > 0:
            self.full_since = None
            self._on_room()
        elif self.full_since is None:
            self.full_since = time.monotonic()
