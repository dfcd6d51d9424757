"""Whether a Redis is fit to hold confirmed messages, as far as it lets us see."""

import logging
import re
from typing import Any

from redmq_server.model.errors import StartupError
from redmq_server.store.redis.connection import Command, LinkError, ReplyError, parse_info, parse_pairs
from redmq_server.store.redis.primary import refusal
from redmq_server.store.redis.replicas import Replication
from redmq_server.store.redis.url import Address, RedisUrl

log = logging.getLogger(__name__)

OLDEST_VERSION = (6, 2)

QUESTIONS: tuple[Command, ...] = (
    ("INFO",),
    ("CONFIG", "GET", "*append*"),
    ("CONFIG", "GET", "maxmemory-policy"),
    ("EVAL", "return 1", 0),
    ("WAIT", 0, 1),
)


def check_primary(url: RedisUrl, address: Address, replies: list[Any], allow_volatile: bool) -> None:
    """Judge a server by its replies to `QUESTIONS`."""
    if refusal(replies[0]):
        raise LinkError(f"{address}: {replies[0]}")
    info = parse_info(replies[0])
    # Hosted Redis often blocks CONFIG, which leaves this empty.
    config = parse_pairs(replies[1]) | parse_pairs(replies[2])
    scripted, waited = replies[3:]
    _check_kind(url, address, info)
    if _blocked(scripted):
        raise StartupError(f"Redis at {address} does not let this user run Lua scripts, which RedMQ needs: {scripted}")

    if not info:
        if url.kind != "single" and url.wait_for_replicas:
            raise StartupError(f"Redis at {address} blocks INFO, which RedMQ needs in order to wait for replicas.")
        log.warning("Redis at %s blocks INFO, so its replicas and free memory are unknown", address)
    replicated = url.wait_for_replicas and Replication.parse(replies[0]).attached > 0
    if replicated and _blocked(waited):
        log.warning(
            "Redis at %s blocks WAIT, so each confirm waits up to a second for its replicas to report; "
            "add wait_for_replicas=false to the URL to confirm without them",
            address,
        )
    risks = _risks(url, info, config, replicated)
    if risks and not allow_volatile:
        raise StartupError(
            f"Redis at {address} may lose confirmed messages: {', and '.join(risks)}. "
            f"Either {', and '.join(risks.values())}; or accept the risk with --allow-volatile-redis."
        )
    if risks:
        log.warning("Redis at %s may lose confirmed messages: %s", address, ", and ".join(risks))
    elif not replicated and "appendfsync" not in config:
        log.warning("Redis at %s blocks CONFIG: make sure that it has `appendfsync always`", address)


def _blocked(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith(("NOPERM", "ERR"))


def _check_kind(url: RedisUrl, address: Address, info: dict[str, str]) -> None:
    version = info.get("redis_version")
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
        raise StartupError(f"Redis at {address} is version {version}. RedMQ needs Redis 6.2 or later, or Valkey.")
    mode = info.get("redis_mode") or info.get("server_mode")
    scheme = "rediss" if url.tls else "redis"
    if mode == "sentinel":
        raise StartupError(f"{address} is a sentinel. Use {scheme}+sentinel://{address}/NAME, with the primary's name.")
    if mode == "cluster" and url.kind != "cluster":
        raise StartupError(f"Redis at {address} is part of a Cluster. Use {scheme}+cluster://{address}.")
    if info.get("role") == "slave":
        raise LinkError(f"{address}: it is a replica of {info.get('master_host')}:{info.get('master_port')}")


def _risks(url: RedisUrl, info: dict[str, str], config: dict[str, str], replicated: bool) -> dict[str, str]:
    """Each way to lose messages, with its cure."""
    risks = {}
    policy = config.get("maxmemory-policy") or info.get("maxmemory_policy", "")
    if policy.startswith("allkeys-"):
        risks[f"`maxmemory-policy {policy}` evicts whole channels"] = "set `maxmemory-policy noeviction`"
    if replicated:
        return risks
    alone, other_cure = "it has no replica", "give it a replica"
    if not url.wait_for_replicas:
        alone, other_cure = "confirms do not wait for replicas", "wait for a replica"
    if config.get("appendonly") == "no" or info.get("aof_enabled") == "0":
        risks[f"{alone} and it keeps no append-only file"] = (
            f"set `appendonly yes` and `appendfsync always` (or {other_cure})"
        )
    elif (fsync := config.get("appendfsync", "always")) != "always":
        risks[f"{alone} and it runs with `appendfsync {fsync}`"] = f"set `appendfsync always` (or {other_cure})"
    elif config.get("no-appendfsync-on-rewrite") == "yes":
        risks[f"{alone} and it skips fsync during rewrites"] = f"set `no-appendfsync-on-rewrite no` (or {other_cure})"
    return risks
