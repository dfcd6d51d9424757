"""The few commands by which the server runs its private Redis. Messages never pass this way."""

import contextlib
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from redmq_server.clock import Clock

T = TypeVar("T")

ANSWER_SECONDS = 1.0


@dataclass(frozen=True)
class RedisState:
    # Its memory, which is more than a rewrite writes.
    data_bytes: int = 0
    log_bytes: int = 0
    rewriting: bool = False
    last_rewrite_failed: bool = False


class RedisControl:
    """Its methods raise RedisError if Redis is away, loading or slow."""

    def __init__(self, url: str, clock: Clock) -> None:
        self._clock = clock
        # With a timeout of its own, redis-py uses `asyncio.wait_for`, which on Python 3.11 can swallow a cancellation.
        self._redis = Redis.from_url(url, socket_timeout=None, retry=Retry(NoBackoff(), 0), protocol=2)

    async def ping(self) -> None:
        await self._ask(self._redis.ping())

    async def state(self) -> RedisState:
        # Redis 6.2 gives one section at a time.
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.info("memory")
        pipeline.info("persistence")
        memory, files = await self._ask(pipeline.execute())
        if files["loading"]:
            raise RedisError("Redis is loading its data")
        return RedisState(
            data_bytes=max(0, memory["used_memory"] - memory["used_memory_startup"]),
            log_bytes=files.get("aof_current_size", 0),
            rewriting=bool(files["aof_rewrite_in_progress"] or files["aof_rewrite_scheduled"]),
            last_rewrite_failed=files["aof_last_bgrewrite_status"] != "ok",
        )

    async def start_rewrite(self, *, compressed: bool) -> None:
        await self._ask(self._redis.config_set("rdbcompression", "yes" if compressed else "no"))
        await self._ask(self._redis.bgrewriteaof())

    async def pause_writes(self, seconds: float) -> None:
        await self._ask(self._redis.client_pause(int(seconds * 1000), all=False))

    async def resume_writes(self) -> None:
        await self._ask(self._redis.client_unpause())

    async def shut_down(self) -> None:
        with contextlib.suppress(RedisError):
            await self._ask(self._redis.shutdown(nosave=True))

    async def close(self) -> None:
        await self._redis.aclose()

    async def _ask(self, request: Awaitable[T]) -> T:
        try:
            return await self._clock.wait_for(request, ANSWER_SECONDS)
        except TimeoutError:
            raise RedisError(f"Redis did not answer within {ANSWER_SECONDS:g} s") from None
