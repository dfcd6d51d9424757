"""The few commands by which the server runs its private Redis. Messages never pass this way."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command
from redmq_server.store.redis.connection import Connection, LinkError, ReplyError, dial, parse_info
from redmq_server.store.redis.url import parse_url

ANSWER_SECONDS = 1.0


class Loading(LinkError):
    """Redis is loading its data."""


@dataclass(frozen=True)
class RedisState:
    # Its memory, which is more than a rewrite writes.
    data_bytes: int = 0
    log_bytes: int = 0
    rewriting: bool = False
    last_rewrite_failed: bool = False


class RedisControl:
    """Its methods raise `LinkError` if Redis is away, loading or slow."""

    def __init__(self, url: str, clock: Clock) -> None:
        self._url = parse_url(url)
        self._clock = clock
        self._connection: Connection | None = None
        self._dialing = asyncio.Lock()

    async def ping(self) -> None:
        await self._ask(("PING",))

    async def state(self) -> RedisState:
        # Redis 6.2 gives one section at a time.
        memory, files = map(parse_info, await self._ask(("INFO", "memory"), ("INFO", "persistence")))
        if files["loading"] == "1":
            raise Loading("Redis is loading its data")
        return RedisState(
            data_bytes=max(0, int(memory["used_memory"]) - int(memory["used_memory_startup"])),
            log_bytes=int(files.get("aof_current_size", 0)),
            rewriting="1" in (files["aof_rewrite_in_progress"], files["aof_rewrite_scheduled"]),
            last_rewrite_failed=files["aof_last_bgrewrite_status"] != "ok",
        )

    async def start_rewrite(self, *, compressed: bool) -> None:
        await self._ask(("CONFIG", "SET", "rdbcompression", "yes" if compressed else "no"), ("BGREWRITEAOF",))

    async def pause_writes(self, seconds: float) -> None:
        await self._ask(("CLIENT", "PAUSE", int(seconds * 1000), "WRITE"))

    async def resume_writes(self) -> None:
        await self._ask(("CLIENT", "UNPAUSE"))

    async def shut_down(self) -> None:
        with contextlib.suppress(LinkError):
            await self._ask(("SHUTDOWN", "NOSAVE"))

    async def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _ask(self, *commands: Command) -> list[Any]:
        try:
            replies = await self._clock.wait_for(self._send(commands), ANSWER_SECONDS)
        except TimeoutError:
            await self.close()
            raise LinkError(f"Redis did not answer within {ANSWER_SECONDS:g} s") from None
        for reply in replies:
            if isinstance(reply, ReplyError):
                raise (Loading if str(reply).startswith("LOADING") else LinkError)(str(reply))
        return replies

    async def _send(self, commands: tuple[Command, ...]) -> list[Any]:
        async with self._dialing:
            if not (self._connection and self._connection.open):
                self._connection = await dial(self._url.addresses[0], None, self._url.login, self._clock)
        return await self._connection.send(commands)
