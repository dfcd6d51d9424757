"""What one server's settings allow: how it may lose confirmed messages, and how much it takes at once."""

import re
from typing import Any, NamedTuple

from redmq_server.store.redis.base import Command
from redmq_server.store.redis.connection import parse_info, parse_pairs

# Redis 6.2 takes one pattern at a time.
QUESTIONS: tuple[Command, ...] = (
    ("INFO",),
    ("PUBSUB", "NUMSUB", "__sentinel__:hello"),
    *(
        ("CONFIG", "GET", pattern)
        for pattern in ("*append*", "maxmemory-policy", "min-replicas-*", "client-*-limit", "proto-max-*")
    ),
)

# The query buffer holds one argument at a time, but Redis then reads on until the buffer's allocation is full, which
# may be a quarter larger.
QUERY_BUFFER_SHARE = 0.75
DEFAULT_PUBSUB_BYTES = 32 * 2**20


class Risk(NamedTuple):
    cause: str
    cure: str


class Settings(NamedTuple):
    info: dict[str, str]
    # Empty where CONFIG is blocked, as it often is on a hosted Redis.
    config: dict[str, str]
    has_sentinels: bool

    @classmethod
    def parse(cls, replies: list[Any]) -> "Settings":
        """From the replies to `QUESTIONS`."""
        info, subscribers, *configs = replies
        config = {name: value for reply in configs for name, value in parse_pairs(reply).items()}
        return cls(parse_info(info), config, isinstance(subscribers, list) and subscribers[1] > 0)

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.info.get("redis_version", ""))))

    @property
    def loading(self) -> bool:
        """While it loads its data, Redis reports that it keeps no append-only file."""
        return "1" in (self.info.get("loading"), self.info.get("async_loading"))

    @property
    def keeps_no_log(self) -> bool:
        return self.config.get("appendonly", "no" if self.info.get("aof_enabled") == "0" else "yes") == "no"

    @property
    def shows_fsync(self) -> bool:
        return "appendfsync" in self.config

    @property
    def waitaof_is_sound(self) -> bool:
        # With `appendfsync everysec`, Redis 7.4.0 to 7.4.2 answer WAITAOF before they have synced (redis#13793).
        # Valkey 8 was forked from the same code, and calls itself Redis 7.2.
        forked = not self.info.get("valkey_version", "7.").startswith("7.")
        return self.version >= (7, 2) and not (7, 4) <= self.version < (7, 4, 3) and not forked

    @property
    def risks(self) -> list[Risk]:
        risks = []
        policy = self.config.get("maxmemory-policy") or self.info.get("maxmemory_policy", "")
        if policy.startswith("allkeys-"):
            risks.append(
                Risk(f"`maxmemory-policy {policy}` evicts whole channels", "set `maxmemory-policy noeviction`")
            )
        if self.keeps_no_log:
            risks.append(Risk("it keeps no append-only file", "set `appendonly yes` and `appendfsync always`"))
        elif (fsync := self.config.get("appendfsync", "always")) != "always":
            risks.append(Risk(f"it runs with `appendfsync {fsync}`", "set `appendfsync always`"))
        if self.config.get("no-appendfsync-on-rewrite") == "yes":
            risks.append(Risk("it skips fsync during rewrites", "set `no-appendfsync-on-rewrite no`"))
        if self.info.get("aof_last_write_status", "ok") != "ok":
            risks.append(Risk("it cannot write its append-only file", "free or repair its disk"))
        if not self.info:
            risks.append(Risk("it blocks INFO, which hides its replicas", "let this user run INFO"))
        return risks

    @property
    def max_argument_bytes(self) -> int | None:
        if not {"client-query-buffer-limit", "proto-max-bulk-len"} <= self.config.keys():
            return None
        buffer = int(int(self.config["client-query-buffer-limit"]) * QUERY_BUFFER_SHARE)
        return min(buffer, int(self.config["proto-max-bulk-len"]))

    @property
    def max_pubsub_bytes(self) -> int | None:
        match = re.search(r"pubsub (\d+)", self.config.get("client-output-buffer-limit", ""))
        return (int(match[1]) or None) if match else DEFAULT_PUBSUB_BYTES
