"""Keeps a private Redis from running out of disk: it sizes the reserve, and has the log rewritten in time.

The log is Redis's append-only file, and Redis exits if it cannot append to it. That costs only a restart. What must
never happen is that the log takes the room for its own rewrite, so this does not depend on looking often enough:
that room stays in the reserve, and near the end of the disk it is released only while writes are paused.
"""

import dataclasses
import logging
import math

from redmq_server.clock import Clock
from redmq_server.service.disk_space import MIB, DiskSpace, DiskUsage
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.control import RedisControl, RedisState

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.1
# While the disk has far more room than a burst could take meanwhile, and the log grows by less than this a second.
QUIET_CHECK_SECONDS, QUIET_BYTES = 1.0, 4 * MIB
URGENT_CHECK_SECONDS = 0.015
# A pause is renewed at each check and ended early. This is how long it outlasts a server that hangs.
PAUSE_SECONDS = 2.0
# Redis deletes the old log in the background.
DELETE_SECONDS = 0.25
RETRY_SECONDS = 5.0
# More than Redis can log between two checks, even if one is late.
PLENTY_BYTES = 256 * MIB
# A rewrite competes with commits for the processor and the disk, so with room to spare it is rare.
ROUTINE_REWRITE_BYTES = 256 * MIB
# The part of the reserve that only a start of the server releases, so that it can always start and purge.
START_BYTES = MIB


def rewrite_is_due(usage: DiskUsage, logged_bytes: int) -> bool:
    """`logged_bytes` is what the log has gained since a rewrite was last tried."""
    data, margin = usage.redis.data_bytes, usage.margin
    obsolete = usage.redis.log_bytes - data
    routine = usage.redis.log_bytes >= ROUTINE_REWRITE_BYTES and obsolete >= data
    for_senders = obsolete >= max(usage.spare - margin, margin // 8, data // 16)
    # Memory overstates the data, so this one goes by what was logged, and is tried even if it may not fit.
    for_readers = usage.spare < margin * 3 // 4 and logged_bytes >= margin // 16
    # What a purge leaves is mostly Redis's own buffers, which a rewrite does not write.
    fits = usage.spare > START_BYTES or data < 4 * START_BYTES
    return for_readers or ((routine or for_senders) and fits)


def reserve_size(usage: DiskUsage, *, rewriting: bool) -> int:
    """A rewrite's room and the margin, less what Redis is about to write."""
    # Ahead of need and in steps, so that ordinary traffic seldom resizes it.
    wanted, step = usage.redis.data_bytes + usage.margin, usage.margin // 8
    size = usage.reserved if wanted <= usage.reserved <= wanted + 4 * step else wanted + step
    for_the_log = min(usage.margin // 2, max(usage.spare // 2, step))
    most = (usage.spare if rewriting else usage.available) - for_the_log
    least = START_BYTES if usage.available > 4 * START_BYTES else min(usage.reserved, START_BYTES)
    return max(least, min(size, most))


class DiskUpkeep:
    def __init__(self, space: DiskSpace, redis: RedisControl, clock: Clock) -> None:
        self._space = space
        self._redis = redis
        self._clock = clock
        self._data_bytes = 0
        self._log_bytes_after_rewrite = 0
        # The data when the rewrite under way began. It writes that much, whatever is acked meanwhile.
        self._rewriting_bytes: int | None = None
        # The room that Redis last ran out with, if the log has not been rewritten since.
        self._failed_with_bytes = math.inf
        # When it last looked, and the bytes of the log then.
        self._checked = (0.0, 0)
        # Times on the monotonic clock.
        self._paused_at: float | None = None
        self._rewrite_after = 0.0
        self._reserve_after = 0.0

    async def run(self) -> None:
        while True:
            await self._clock.sleep(await self.check())

    async def check(self) -> float:
        """Returns how long the next check can wait."""
        try:
            usage = await self._space.usage_with(await self._redis.state())
            await self._act_on(usage)
        except (LinkError, OSError) as error:
            # Whoever restarts Redis reports it, and brokers refuse sends to a disk that cannot be measured.
            log.debug("Cannot look after the private Redis's disk: %s", error)
            return CHECK_SECONDS
        room, now = usage.spare - usage.margin, self._clock.monotonic()
        (then, before), self._checked = self._checked, (now, usage.redis.log_bytes)
        if room > 16 * PLENTY_BYTES and abs(usage.redis.log_bytes - before) < QUIET_BYTES * (now - then):
            return QUIET_CHECK_SECONDS
        return CHECK_SECONDS if room > PLENTY_BYTES else URGENT_CHECK_SECONDS

    async def before_first_start(self) -> None:
        usage = await self._usage()
        if usage.free < START_BYTES:
            await self._space.reserve(max(0, usage.reserved - START_BYTES))

    async def before_restart(self, *, write_failed: bool) -> None:
        """Return once there is reason to think that Redis will get further than it did."""
        self._rewriting_bytes, self._rewrite_after = None, 0.0
        usage = await self._usage()
        if not write_failed or usage.free > usage.margin + PLENTY_BYTES:
            return
        stuck = abs(usage.available - self._failed_with_bytes) < START_BYTES
        self._failed_with_bytes = usage.available
        if not stuck:
            log.warning("The private Redis ran out of disk, and goes on in the room that was reserved for it")
            await self._space.reserve(min(usage.reserved, reserve_size(usage, rewriting=False)))
        elif usage.reserved > START_BYTES:
            # The write that failed will be tried again, and it needs more than was left free.
            self._reserve_after = self._clock.monotonic() + RETRY_SECONDS
            await self._space.reserve(START_BYTES)
        else:
            await self._wait_for_room(usage)

    async def after_stop(self) -> None:
        """Most of the margin is for senders, of which a stopped server has none."""
        usage = await self._usage()
        await self._space.reserve(min(usage.reserved, 4 * START_BYTES + 3 * self._data_bytes))

    async def _act_on(self, usage: DiskUsage) -> None:
        state, now = usage.redis, self._clock.monotonic()
        self._data_bytes = state.data_bytes
        if state.rewriting:
            self._rewriting_bytes = max(self._rewriting_bytes or 0, state.data_bytes)
            usage = dataclasses.replace(usage, redis=dataclasses.replace(state, data_bytes=self._rewriting_bytes))
        elif self._rewriting_bytes is not None:
            self._rewrite_ended(state)
        logged_bytes = state.log_bytes - self._log_bytes_after_rewrite
        starting = not state.rewriting and now >= self._rewrite_after and rewrite_is_due(usage, logged_bytes)
        rewriting = starting or state.rewriting

        if rewriting and usage.spare < PLENTY_BYTES:
            self._paused_at = now
            await self._redis.pause_writes(PAUSE_SECONDS)
        size = reserve_size(usage, rewriting=rewriting)
        if size < usage.reserved or (size > usage.reserved and now >= self._reserve_after):
            await self._space.reserve(size)
        if starting:
            self._rewrite_after = now + RETRY_SECONDS
            await self._redis.start_rewrite(compressed=usage.spare < START_BYTES)
            self._rewriting_bytes = state.data_bytes
        if rewriting or self._paused_at is None:
            return
        if usage.spare > usage.margin or now > self._paused_at + DELETE_SECONDS:
            await self._redis.resume_writes()
            self._paused_at = None

    def _rewrite_ended(self, state: RedisState) -> None:
        self._rewriting_bytes, self._log_bytes_after_rewrite = None, state.log_bytes
        if state.last_rewrite_failed:
            log.error("The private Redis could not rewrite its append-only file, and will try again: see redis.log")
        else:
            self._rewrite_after, self._failed_with_bytes = 0.0, math.inf

    async def _wait_for_room(self, failed_with: DiskUsage) -> None:
        log.error(
            "The disk of the private Redis is full, and its reserve is used up. It will start again once there is "
            "room: free %d MiB, or stop the readers, restart the server and purge a channel",
            max(0, failed_with.margin - failed_with.spare) // MIB + 1,
        )
        while (await self._usage()).available < failed_with.available + START_BYTES:
            await self._clock.sleep(CHECK_SECONDS)

    async def _usage(self) -> DiskUsage:
        """While Redis is not running."""
        return await self._space.usage_with(RedisState(self._data_bytes))
