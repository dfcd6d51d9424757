"""From a URL to a checked link."""

import itertools
import logging
import math
from typing import Any

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.store.redis.base import Link
from redmq_server.store.redis.cluster import Cluster
from redmq_server.store.redis.connection import Connection, LinkError, ReplyError, dial
from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.monitor import Monitor
from redmq_server.store.redis.pipeline import refusal
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.remote import RemoteLink
from redmq_server.store.redis.sentinel_group import SentinelGroup
from redmq_server.store.redis.settings import QUESTIONS, Settings
from redmq_server.store.redis.single import Single
from redmq_server.store.redis.url import Address, RedisUrl, parse_url

log = logging.getLogger(__name__)

DEPLOYMENTS: dict[str, type[Single | SentinelGroup | Cluster]] = {
    "single": Single,
    "sentinel": SentinelGroup,
    "cluster": Cluster,
}
OLDEST_VERSION = (6, 2)
# A broker that starts in the middle of a failover waits this long for the new primary.
FAILOVER_SECONDS = 10.0
REAL_CLOCK = Clock()


async def connect(url: str, *, allow_volatile: bool, clock: Clock = REAL_CLOCK) -> Link:
    """Raises `StartupError` if Redis cannot be reached or is unfit."""
    parsed = parse_url(url)
    deployment = DEPLOYMENTS[parsed.kind](parsed, clock)
    monitor = Monitor(deployment, allow_volatile)
    try:
        await _find_primaries(deployment, clock)
        await monitor.look()
        if monitor.unsafe:
            raise StartupError(monitor.unsafe)
        for primary in deployment.primaries.values():
            await _wait_for_rewrite(parsed, primary, clock)
    except LinkError as error:
        deployment.close()
        raise StartupError(f"Cannot use Redis at {error}.") from None
    except BaseException:
        deployment.close()
        raise
    if monitor.risk:
        log.warning("%s", monitor.risk.partition(" Either ")[0])
    return RemoteLink(deployment, monitor, clock)


async def _find_primaries(deployment: Deployment, clock: Clock) -> None:
    url = deployment.url
    deadline = clock.monotonic() + (0 if url.kind == "single" else FAILOVER_SECONDS)
    while True:
        await deployment.refresh()
        try:
            for address in deployment.primaries:
                await _check_primary(url, address, clock)
            return
        except LinkError:
            if clock.monotonic() >= deadline:
                raise
        await clock.sleep(0.25)


async def _check_primary(url: RedisUrl, address: Address, clock: Clock) -> None:
    connection = await dial(address, url.tls, url.login, clock, url.database)
    try:
        settings = await _settings_once_loaded(connection, clock)
        scripted, waited = await connection.send([("EVAL", "return 1", 0), ("WAIT", 0, 1)])
    finally:
        connection.close()
    check_kind(url, address, settings)
    if _blocked(scripted):
        raise StartupError(f"Redis at {address} does not let this user run Lua scripts, which RedMQ needs: {scripted}")
    if url.wait_for_replicas and not settings.info and url.kind != "single":
        raise StartupError(f"Redis at {address} blocks INFO, which RedMQ needs in order to wait for replicas.")
    if url.wait_for_replicas and settings.info.get("connected_slaves", "0") != "0" and _blocked(waited):
        log.warning("Redis at %s blocks WAIT, so each confirm waits up to a second for its replicas to report", address)


async def _wait_for_rewrite(url: RedisUrl, primary: Primary, clock: Clock) -> None:
    """Like loading, it takes as long as the data needs, which may be more than the broker's first write would wait."""
    connection = await dial(primary.address, url.tls, url.login, clock, url.database)
    try:
        await primary.torn_log.wait(connection, math.inf)
    finally:
        connection.close()


async def _settings_once_loaded(connection: Connection, clock: Clock) -> Settings:
    attempts = itertools.count()
    while True:
        replies = await connection.send(QUESTIONS)
        if refusal(replies[0]):
            raise LinkError(f"{connection.address}: {replies[0]}")
        if not (settings := Settings.parse(replies)).loading:
            return settings
        if not next(attempts):
            log.info("Waiting for Redis at %s to load its data", connection.address)
        await clock.sleep(0.05)


def check_kind(url: RedisUrl, address: Address, settings: Settings) -> None:
    """Refuse a server that is too old, or is not what the URL says."""
    info = settings.info
    if settings.version and settings.version < OLDEST_VERSION:
        version = info["redis_version"]
        raise StartupError(f"Redis at {address} is version {version}. RedMQ needs Redis 6.2 or later, or Valkey.")
    mode = info.get("redis_mode") or info.get("server_mode")
    scheme = "rediss" if url.tls else "redis"
    if mode == "sentinel":
        raise StartupError(f"{address} is a sentinel. Use {scheme}+sentinel://{address}/NAME, with the primary's name.")
    if mode == "cluster" and url.kind != "cluster":
        raise StartupError(f"Redis at {address} is part of a Cluster. Use {scheme}+cluster://{address}.")
    if info.get("role") == "slave":
        raise LinkError(f"{address}: it is a replica of {info.get('master_host')}:{info.get('master_port')}")


def _blocked(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith(("NOPERM", "ERR"))
