"""Finds out whether Redis hung up on a call because of its size. Redis does not say, so the call is tried out."""

from collections.abc import Sequence

from redmq_server.clock import Clock
from redmq_server.store.redis.connection import Dropped, LinkError, ReplyError, dial
from redmq_server.store.redis.pipeline import UNREADABLE, refusal
from redmq_server.store.redis.settings import QUERY_BUFFER_SHARE
from redmq_server.store.redis.url import Address, RedisUrl

# Neither `client-query-buffer-limit` nor `proto-max-bulk-len` can be set below 1 MiB.
ALWAYS_FITS = int(2**20 * QUERY_BUFFER_SHARE)
# A limit that was found by trial is forgotten after this long, in case it has been raised.
REMEMBER_SECONDS = 600.0


class SizeProbe:
    def __init__(self, url: RedisUrl, clock: Clock) -> None:
        self._url = url
        self._clock = clock
        self._limit: int | None = None
        self._learned_at = 0.0

    @property
    def limit(self) -> int | None:
        """The largest argument that gets through, where the settings do not show it."""
        return self._limit if self._clock.monotonic() - self._learned_at < REMEMBER_SECONDS else None

    async def refusal(self, address: Address, arguments: Sequence[bytes]) -> ReplyError | None:
        """The error for a call with these arguments, if Redis hangs up on them while it serves others."""
        size = sum(map(len, arguments))
        try:
            # Twice, so that a chance cut is not taken for a limit.
            if size <= ALWAYS_FITS or await self._fits(address, arguments) or await self._fits(address, arguments):
                return None
            if not await self._fits(address, []):
                return None
        except LinkError:
            return None
        return ReplyError(
            f"Redis at {address} hangs up on a call of {size} bytes (largest part {max(map(len, arguments))}): "
            "raise its `client-query-buffer-limit` and `proto-max-bulk-len`, and any `maxmemory-clients`"
        )

    async def learn(self, address: Address, arguments: Sequence[bytes], stated: int | None) -> None:
        """Find the limit that these arguments passed, unless the `stated` one explains it."""
        low, high = ALWAYS_FITS, max(map(len, arguments))
        if high <= low or (stated and high > stated):
            return
        try:
            while high > low * 1.05:
                middle = int((low * high) ** 0.5)
                low, high = (middle, high) if await self._fits(address, [bytes(middle)]) else (low, middle)
        except LinkError:
            return
        self._limit, self._learned_at = max(ALWAYS_FITS, int(low * QUERY_BUFFER_SHARE)), self._clock.monotonic()

    async def _fits(self, address: Address, arguments: Sequence[bytes]) -> bool:
        connection = await dial(address, self._url.tls, self._url.login, self._clock)
        try:
            return refusal(await connection.ask("EVAL", "return 1", 0, *arguments)) != UNREADABLE
        except Dropped:
            return False
        finally:
            connection.close()
