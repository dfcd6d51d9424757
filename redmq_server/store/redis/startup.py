"""From a URL to a checked link."""

import asyncio
import itertools
import logging
import time

from redmq_server.model.errors import StartupError
from redmq_server.store.redis.base import Link
from redmq_server.store.redis.checks import QUESTIONS, check_primary
from redmq_server.store.redis.cluster import Cluster
from redmq_server.store.redis.connection import Connection, LinkError, dial, parse_info
from redmq_server.store.redis.remote import RemoteLink
from redmq_server.store.redis.sentinel import Sentinels
from redmq_server.store.redis.single import Single
from redmq_server.store.redis.topology import Topology
from redmq_server.store.redis.url import Address, RedisUrl, parse_url

log = logging.getLogger(__name__)

TOPOLOGIES: dict[str, type[Single | Sentinels | Cluster]] = {
    "single": Single,
    "sentinel": Sentinels,
    "cluster": Cluster,
}
# A broker that starts in the middle of a failover waits this long for the new primary.
FAILOVER_SECONDS = 10.0


async def connect(url: str, *, allow_volatile: bool) -> Link:
    """Raises `StartupError` if Redis cannot be reached or is unfit."""
    parsed = parse_url(url)
    topology = TOPOLOGIES[parsed.kind](parsed)
    try:
        await _check(topology, allow_volatile)
    except LinkError as error:
        topology.close()
        raise StartupError(f"Cannot use Redis at {error}.") from None
    except BaseException:
        topology.close()
        raise
    return RemoteLink(topology)


async def _check(topology: Topology, allow_volatile: bool) -> None:
    url = topology.url
    deadline = time.monotonic() + (0 if url.kind == "single" else FAILOVER_SECONDS)
    while True:
        await topology.refresh()
        try:
            for address in topology.primaries:
                await _check_one(url, address, allow_volatile)
            return
        except LinkError:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.25)


async def _check_one(url: RedisUrl, address: Address, allow_volatile: bool) -> None:
    connection = await dial(address, url.tls, url.login, url.database)
    try:
        await _wait_until_loaded(connection)
        check_primary(url, address, await connection.send(QUESTIONS), allow_volatile)
    finally:
        connection.close()


async def _wait_until_loaded(connection: Connection) -> None:
    """While it loads its append-only file, Redis reports that it keeps none."""
    for attempt in itertools.count():
        if parse_info(await connection.ask("INFO", "persistence")).get("loading") != "1":
            return
        if not attempt:
            log.info("Waiting for Redis at %s to load its data", connection.address)
        await asyncio.sleep(0.05)
