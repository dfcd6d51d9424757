"""One Redis at a fixed address. It may have replicas, and something that we cannot ask may promote one."""

from collections.abc import Set

from redmq_server.clock import Clock
from redmq_server.store.redis.connection import LinkError, parse_info
from redmq_server.store.redis.deployment import Deployment
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.replication import INFO, Replication
from redmq_server.store.redis.url import Address, RedisUrl

# A replica that has shown no sign of taking over for this long has been removed.
FORGET_SECONDS = 30.0


class NoFence:
    """With no supervisors to instruct, the most that can be done is to ask the missing replicas themselves."""

    def __init__(self, servers: ProbePool) -> None:
        self._servers = servers

    async def exclude(self, primary: Address, state: Replication, missing: Set[Address]) -> None:
        for address, objection in (await self.objections(state, missing)).items():
            raise LinkError(f"{primary}: its replica at {address} {objection}")

    async def objections(self, state: Replication, replicas: Set[Address]) -> dict[Address, str]:
        """Those that are alive and apart from the primary, and have taken over or yet may."""
        found = {}
        for address, [reply] in (await self._servers.ask(replicas - state.acknowledged.keys(), INFO)).items():
            info = parse_info(reply)
            # One with the same history is the primary itself: it was promoted, and the URL's host now leads to it.
            if info.get("role") == "master" and info.get("master_replid") != state.history:
                found[address] = "has been promoted. If that was to make a copy, stop the copy or restart this server"
            elif info.get("master_link_status") == "down" and info.get("slave_priority") != "0":
                found[address] = "is cut off from it. If it will never be promoted, give it `replica-priority 0`"
        return found


class Single(Deployment):
    _fence: NoFence

    def __init__(self, url: RedisUrl, clock: Clock) -> None:
        super().__init__(url, clock)
        self._fence = NoFence(self.servers)
        self._adopt(url.addresses)
        self._last_seen: dict[Address, float] = {}

    async def refresh(self) -> None:
        [address] = self.url.addresses
        answers = await self.servers.ask([address], INFO)
        if not answers:
            raise LinkError(self.servers.explain([address]))
        state = Replication.parse(answers[address][0])
        replicas = self.primaries[address].replicas
        rivals = await self._fence.objections(state, self._last_seen.keys())
        now = self._clock.monotonic()
        self._last_seen.update(dict.fromkeys([*state.acknowledged, *rivals], now))
        self._last_seen = {each: seen for each, seen in self._last_seen.items() if now - seen < FORGET_SECONDS}
        replicas.candidates = set(self._last_seen)
        replicas.possible = bool(self._last_seen)
        self.servers.keep(self.addresses)

    async def review_fence(self) -> None:
        pass
