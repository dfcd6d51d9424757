"""A primary that sentinels watch and replace."""

from redmq_server.clock import Clock
from redmq_server.store.redis.connection import dial
from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.sentinel_fence import SentinelFence, candidates
from redmq_server.store.redis.sentinels import Sentinels, newest
from redmq_server.store.redis.url import RedisUrl


class SentinelGroup(Deployment):
    _fence: SentinelFence

    def __init__(self, url: RedisUrl, clock: Clock) -> None:
        super().__init__(url, clock)
        probes = ProbePool(lambda address: dial(address, url.tls, url.sentinel_login, clock), clock)
        self._sentinels = Sentinels(probes, url.addresses, url.group)
        self._fence = SentinelFence(self._sentinels, self.servers)
        self._epoch = 0

    async def refresh(self) -> None:
        views = await self._sentinels.views()
        latest = newest(views.values())
        # One that missed the last failover must not lead us back. Enough of them together have been set up anew.
        if latest.epoch >= self._epoch or 2 * len(views) >= latest.group_size:
            self._epoch = latest.epoch
            self._adopt([latest.primary])
            self.primaries[latest.primary].replicas.candidates = candidates(views.values(), latest.primary)
            self.servers.keep(self.addresses)
        await self._sentinels.discover(views)

    async def review_fence(self) -> None:
        for primary in list(self.primaries.values()):
            await self._fence.review(primary.replicas.attached)

    def close(self) -> None:
        super().close()
        self._sentinels.close()
