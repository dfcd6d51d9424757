"""Knows which primary holds which keys, and keeps that knowledge fresh."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection

from redmq_server.store.redis.base import Call
from redmq_server.store.redis.connection import LinkError, dial
from redmq_server.store.redis.panel import Panel
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.url import Address, RedisUrl

log = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
DOUBT_SECONDS = 0.1


class Topology(ABC):
    detection_seconds: float

    def __init__(self, url: RedisUrl) -> None:
        self.url = url
        self.primaries: dict[Address, Primary] = {}
        # For questions to the data servers, which so never queue behind a lane's work.
        self.servers = Panel(lambda address: dial(address, url.tls, url.login))
        self._doubted = asyncio.Event()

    @abstractmethod
    async def refresh(self) -> None:
        """Find the primaries and count their replicas, or raise `LinkError`."""

    @abstractmethod
    async def vouch_for(self, primary: Address, history: str) -> bool: ...

    @abstractmethod
    async def could_promote(self, primary: Address) -> bool: ...

    def place(self, call: Call) -> tuple[Primary, Call]:
        """Where to make a call, and in what form."""
        return next(iter(self.primaries.values())), call

    def refused(self, code: str, text: str) -> None:
        """Learn from a refusal."""
        if code in ("READONLY", "MASTERDOWN", "CLUSTERDOWN"):
            self.doubt()

    def doubt(self) -> None:
        """Refresh soon: something suggests a failover."""
        self._doubted.set()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(DOUBT_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    await self._doubted.wait()
            self._doubted.clear()
            try:
                await self.refresh()
            except LinkError as error:
                log.debug("Cannot refresh the Redis topology: %s", error)
            except Exception:
                log.exception("Cannot refresh the Redis topology")

    def close(self) -> None:
        for primary in self.primaries.values():
            primary.retire()
        self.servers.close()

    def _adopt(self, addresses: Collection[Address]) -> None:
        """Make these the primaries."""
        if self.primaries and self.primaries.keys() != set(addresses):
            log.info("Redis now takes writes at %s", ", ".join(map(str, addresses)))
        for address in self.primaries.keys() - addresses:
            self.primaries.pop(address).retire()
        for address in addresses:
            if address not in self.primaries:
                self.primaries[address] = Primary(address, self.url, self)
