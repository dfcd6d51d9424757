"""A Redis Cluster: the map from slots to primaries."""

import functools
from typing import Any

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Script, ScriptCall
from redmq_server.store.redis.cluster_fence import ClusterFence
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.slots import SLOTS, absent_key, key_slot
from redmq_server.store.redis.url import Address, RedisUrl


class Cluster(Deployment):
    _fence: ClusterFence

    def __init__(self, url: RedisUrl, clock: Clock) -> None:
        super().__init__(url, clock)
        self._fence = ClusterFence(self.servers, clock)
        self._owners: list[Primary | None] = [None] * SLOTS
        self._ranges: list[Any] = []
        # The nodes to ask for the map. The first is asked until there is reason to doubt it.
        self._sources = list(url.addresses)

    def place(self, call: ScriptCall) -> tuple[Primary, ScriptCall]:
        """Each call also declares a key that never exists, which makes Redis refuse it while its slot is moving.

        Otherwise a call whose keys all happen to exist would start, and then fail halfway, with no rollback, on
        touching a list that it had just emptied. For the same reason an ASK is waited out and not followed.
        """
        keys = call.keys
        owner = self._owners[key_slot(keys[0]) if keys else 0]
        if owner is None:
            raise LinkError("a slot of the Cluster has no primary")
        return owner, call._replace(
            script=_hiding_last_key(call.script), keys=[*keys, absent_key(keys[0])]
        ) if keys else call

    def shard(self, slot: int) -> Address | None:
        return owner.address if (owner := self._owners[slot]) else None

    def refused(self, code: str, text: str) -> None:
        super().refused(code, text)
        if code == "MOVED":
            _, slot, endpoint = text.split()
            host, _, port = endpoint.rpartition(":")
            if owner := self.primaries.get(Address(host, int(port))):
                self._owners[int(slot)] = owner
                self._ranges = []
            self.doubt()

    def doubt(self) -> None:
        self._sources.append(self._sources.pop(0))
        super().doubt()

    async def refresh(self) -> None:
        await self._refresh_map()
        # Any primary may vote, so a replica counts for as long as one of them knows it.
        views = (await self._fence.views(self.primaries)).values()
        for address, primary in self.primaries.items():
            identity = self._fence.primaries[address]
            if views:
                primary.replicas.candidates = {each.address for view in views for each in view.candidates(identity)}
        self.servers.keep({*self._sources, *self.addresses})

    async def review_fence(self) -> None:
        for address, primary in list(self.primaries.items()):
            await self._fence.review(address, primary.replicas.attached)

    async def _refresh_map(self) -> None:
        sources, reasons = list(self._sources), []
        for source in sources:
            answers = await self.servers.ask([source], ("CLUSTER", "SLOTS"))
            [ranges] = answers.get(source, [None])
            if isinstance(ranges, list) and ranges:
                if ranges != self._ranges:
                    self._map(source, ranges)
                return
            if answers:
                reasons.append(f"{source}: {ranges or 'its Cluster has no slots assigned'}")
            self._sources.sort(key=source.__eq__)
        raise LinkError("; ".join(reasons) or self.servers.explain(sources))

    def _map(self, source: Address, ranges: list[Any]) -> None:
        def address(node: list[Any]) -> Address:
            # A node that does not know its own address leaves it out.
            return Address(source.host if node[0] in (None, b"", b"?") else node[0].decode(), node[1])

        self._ranges = ranges
        self._fence.primaries = {address(owner): owner[2].decode() for _, _, owner, *_ in ranges}
        self._adopt(self._fence.primaries)
        self._owners = [None] * SLOTS
        for first, last, owner, *_ in ranges:
            self._owners[first : last + 1] = [self.primaries[address(owner)]] * (last + 1 - first)
        replicas = (address(replica) for _, _, _, *shard in ranges for replica in shard)
        self._sources = list(dict.fromkeys([source, *self.primaries, *replicas, *self.url.addresses]))


@functools.lru_cache(maxsize=256)
def _hiding_last_key(script: Script) -> Script:
    # On the script's first line, so that errors keep their line numbers.
    return Script(f"KEYS[#KEYS] = nil {script.source}")
