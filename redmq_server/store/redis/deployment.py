"""The servers behind one URL: which primary holds which keys, and which replicas it has."""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Collection

from redmq_server.clock import Clock
from redmq_server.store.redis.base import ScriptCall
from redmq_server.store.redis.connection import LinkError, dial
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.replicas import Fence, Replicas
from redmq_server.store.redis.url import Address, RedisUrl

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
DOUBT_SECONDS = 0.1


class Deployment(ABC):
    _fence: Fence

    def __init__(self, url: RedisUrl, clock: Clock) -> None:
        self.url = url
        self.primaries: dict[Address, Primary] = {}
        # For questions to the data servers, which so never queue behind a lane's work.
        self.servers = ProbePool(lambda address: dial(address, url.tls, url.login, clock), clock)
        # When a primary last came or went, on the monotonic clock.
        self.changed_at = -math.inf
        self._clock = clock
        self._doubted: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @abstractmethod
    async def refresh(self) -> None:
        """Find the primaries and their replicas, or raise `LinkError`."""

    @abstractmethod
    async def review_fence(self) -> None:
        """Let the replicas that have caught up be promoted again."""

    @property
    def addresses(self) -> set[Address]:
        """Every primary and replica."""
        return set(self.primaries).union(*(primary.replicas.addresses for primary in self.primaries.values()))

    def place(self, call: ScriptCall) -> tuple[Primary, ScriptCall]:
        """Where to make a call, and in what form."""
        return next(iter(self.primaries.values())), call

    def shard(self, slot: int) -> Address | None:
        """Where there are several primaries, the one that has a slot."""
        return None

    def refused(self, code: str, text: str) -> None:
        """Learn from a refusal."""
        if code in ("READONLY", "MASTERDOWN", "CLUSTERDOWN"):
            self.doubt()

    def doubt(self) -> None:
        """Refresh soon: something suggests a failover."""
        if not self._doubted.done():
            self._doubted.set_result(None)

    async def watch(self) -> None:
        while True:
            await self._clock.sleep(DOUBT_SECONDS)
            if await self._clock.wait(self._doubted, REFRESH_SECONDS):
                self._doubted = asyncio.get_running_loop().create_future()
            try:
                await self.refresh()
                if self.url.wait_for_replicas:
                    await self.review_fence()
            except LinkError as error:
                log.debug("Cannot find out which Redis servers there are: %s", error)
            except Exception:
                log.exception("Cannot find out which Redis servers there are")

    def close(self) -> None:
        for primary in self.primaries.values():
            primary.retire()
        self.servers.close()

    def _adopt(self, addresses: Collection[Address]) -> None:
        """Make these the primaries."""
        if self.primaries and self.primaries.keys() != set(addresses):
            log.info("Redis now takes writes at %s", ", ".join(map(str, addresses)))
            self.changed_at = self._clock.monotonic()
        # Until a new primary's own settings have been judged, it is held to the strictest of the others'.
        needs_waitaof = any(primary.needs_waitaof for primary in self.primaries.values())
        for address in self.primaries.keys() - addresses:
            self.primaries.pop(address).retire()
        for address in addresses:
            if address not in self.primaries:
                replicas = Replicas(address, self._fence, self.servers, self._clock)
                self.primaries[address] = Primary(address, self.url, replicas, self._clock)
                self.primaries[address].needs_waitaof = needs_waitaof
