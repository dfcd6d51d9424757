"""One Redis at a fixed address. It may have replicas, and something that we cannot ask may promote one."""

import time

from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.replicas import INFO, Replication
from redmq_server.store.redis.topology import Topology
from redmq_server.store.redis.url import Address, RedisUrl

# Long enough for whatever promoted a replica to demote the old primary too. After this it has been removed on purpose.
FORGET_SECONDS = 30.0


class Single(Topology):
    """With no supervisors to ask, the replicas themselves say whether they have been promoted."""

    detection_seconds = 5.0

    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._adopt(url.addresses)
        self._last_seen: dict[Address, float] = {}

    async def refresh(self) -> None:
        [address] = self.url.addresses
        answers = await self.servers.ask([address], INFO)
        if not answers:
            raise LinkError(self.servers.explain([address]))
        state = Replication.parse(answers[address][0])
        now = time.monotonic()
        self._last_seen.update(dict.fromkeys(state.acknowledged, now))
        self._last_seen = {each: seen for each, seen in self._last_seen.items() if now - seen < FORGET_SECONDS}
        replicas = self.primaries[address].replicas
        replicas.known = len(self._last_seen)
        replicas.possible = bool(state.attached or replicas.known)
        self.servers.keep([address, *self._last_seen])

    async def vouch_for(self, primary: Address, history: str) -> bool:
        # One with the same history is the primary itself: it was promoted, and the URL's host now leads to it.
        return not any(replica.primary and replica.history != history for replica in await self._replicas())

    async def could_promote(self, primary: Address) -> bool:
        return any(not replica.primary for replica in await self._replicas())

    async def _replicas(self) -> list[Replication]:
        answers = await self.servers.ask(list(self._last_seen), INFO)
        return [Replication.parse(info) for [info] in answers.values() if isinstance(info, bytes)]
