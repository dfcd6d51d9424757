"""How full Redis is, leaving out what it would evict to make room."""

import math
import statistics
from collections.abc import Collection

from redmq_client.protocol.errors import Unavailable
from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command, Memory
from redmq_server.store.redis.connection import parse_fields, parse_info
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.url import Address

# With no `maxmemory`. A rewrite of the append-only file forks Redis, which may take as much again.
MACHINE_SHARE = 0.5
SAMPLE_KEYS = 128
SAMPLE_SECONDS = 2.0
# What any key with an expiry takes: its name, its value and an entry in each of two tables.
SMALLEST_KEY_BYTES = 64


class Capacity:
    """Under a `volatile-*` policy the keys with an expiry are room. RedMQ has none.

    Their number is exact and current, and their size is a low estimate from a sample. As RedMQ grows, Redis evicts
    them, so the estimate and its error shrink to nothing by the time that the room has really gone.
    """

    def __init__(self, servers: ProbePool, clock: Clock) -> None:
        self._servers = servers
        self._clock = clock
        self._key_bytes: dict[tuple[Address, int], float] = {}
        self._sampled_at = -math.inf

    async def fullest(self, primaries: Collection[Address]) -> Memory | None:
        answers = await self._servers.ask(primaries, ("INFO", "memory"), ("INFO", "keyspace"))
        if not answers:
            raise Unavailable(f"Redis is away ({self._servers.explain(primaries)})")
        if (now := self._clock.monotonic()) - self._sampled_at > SAMPLE_SECONDS:
            self._key_bytes, self._sampled_at = {}, now
        memories = []
        for address, (memory, keyspace) in answers.items():
            info = parse_info(memory)
            used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
            if cap := int(info.get("maxmemory", 0)):
                if info.get("maxmemory_policy", "").startswith("volatile-"):
                    used -= await self._evictable(address, parse_info(keyspace))
                memories.append(Memory(max(0, used), cap))
            elif machine := int(info.get("total_system_memory", 0)):
                memories.append(Memory(used, int(machine * MACHINE_SHARE)))
        return min(memories, key=lambda memory: memory.limit - memory.used, default=None)

    async def _evictable(self, address: Address, keyspace: dict[str, str]) -> int:
        total = 0.0
        for name, fields in keyspace.items():
            if count := int(parse_fields(fields).get("expires", 0)):
                place = address, int(name.removeprefix("db"))
                if (size := self._key_bytes.get(place)) is None:
                    size = self._key_bytes[place] = _low_mean(await self._sample(*place))
                total += count * size
        return int(total)

    async def _sample(self, address: Address, database: int) -> list[int]:
        """The sizes of some keys that have an expiry, each as often as it was drawn."""
        drawn = await self._ask(address, database, [("RANDOMKEY",)] * SAMPLE_KEYS)
        keys = [key for key in drawn if isinstance(key, bytes)]
        questions: list[Command] = [each for key in keys for each in (("PTTL", key), ("MEMORY", "USAGE", key))]
        replies = await self._ask(address, database, questions) if keys else []
        pairs = zip(replies[::2], replies[1::2], strict=True)
        return [size for left, size in pairs if isinstance(left, int) and left >= 0 and isinstance(size, int)]

    async def _ask(self, address: Address, database: int, questions: list[Command]) -> list[object]:
        answers = await self._servers.ask([address], ("SELECT", database), *questions)
        selected, *replies = answers.get(address, [None])
        return replies if selected == b"OK" else []


def _low_mean(sizes: list[int]) -> float:
    """Two standard errors below the mean, so that a few huge keys in the sample do not stand for many."""
    if len(sizes) < 2:
        return SMALLEST_KEY_BYTES
    return max(min(sizes), statistics.fmean(sizes) - 2 * statistics.stdev(sizes) / math.sqrt(len(sizes)))
