"""Numbering segments, which shows when Redis's data is older than the archive.

A number is durably in Redis before its file is written. So no crash or failover of a safe Redis leaves a file with a
higher one, and such a file is not an orphan: newer data may need it, and any other file that is there.
"""

from collections.abc import Iterable

from redmq_client.protocol.errors import Unavailable
from redmq_server.store import scripts
from redmq_server.store.archive import index, segment
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall

KEEP_DAYS = 7
# Brokers on the newer data may still be writing, so the numbers that they will come to are kept too.
LEAP = 10**9

_WRITTEN = scripts.load("archive_written")


class Numbering:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._archive = ""
        self._last = 0
        self._known = 0
        # Whether all the files have been seen. Until then a new number could hide those that Redis has forgotten.
        self.complete = False
        # No file is deleted whose number is this or lower.
        self.kept = 0

    def use(self, archive: str) -> None:
        """`archive` is the name in its marker."""
        if archive != self._archive:
            self._archive, self._known, self.complete = archive, 0, False

    def take(self) -> int:
        self._last = max(self._last, self._known) + 1
        return self._last

    def see(self, names: Iterable[str], *, complete: bool) -> None:
        self._known = max(self._known, max(map(segment.number_of, names), default=0))
        self.complete |= complete

    async def record(self, number: int) -> None:
        """Compare what has been seen with Redis, and record `number` there."""
        archive = self._archive
        words = archive, self._known, number, LEAP, KEEP_DAYS * 86_400_000
        call = ScriptCall(_WRITTEN, [index.CONTROL], [str(word).encode() for word in words])
        reply = await run_one(self._link, call, lane=index.LANE, durable=True)
        if not reply or archive != self._archive:
            raise Unavailable("Redis no longer has its record of the archive")
        self._known, self.kept = max(self._known, reply[0]), reply[1]
