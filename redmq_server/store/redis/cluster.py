"""A Redis Cluster: the map from slots to primaries, and what the nodes think of each other."""

import functools
from typing import Any, NamedTuple

from redmq_server.store.redis.base import Call, Script
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.primary import Primary
from redmq_server.store.redis.slots import SLOTS, absent_key, key_slot
from redmq_server.store.redis.topology import Topology
from redmq_server.store.redis.url import Address, RedisUrl

NODES = ("CLUSTER", "NODES")


class Member(NamedTuple):
    """One line of CLUSTER NODES."""

    flags: list[bytes]
    follows: bytes
    has_slots: bool


class Cluster(Topology):
    # A little over the default cluster-node-timeout. As a rule a dead replica is flagged before this is up.
    detection_seconds = 18.0

    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self._owners: list[Primary | None] = [None] * SLOTS
        self._ranges: list[Any] = []
        self._ids: dict[Address, bytes] = {}
        self._replicas: dict[Address, set[Address]] = {}
        # The nodes to ask for the map. The first is asked until there is reason to doubt it.
        self._sources = list(url.addresses)

    def place(self, call: Call) -> tuple[Primary, Call]:
        """Each call also declares a key that never exists, which makes Redis refuse it while its slot is moving.

        Otherwise a call whose keys all happen to exist would start, and then fail halfway, with no rollback, on
        touching a list that it had just emptied. For the same reason an ASK is waited out and not followed.
        """
        script, keys, args = call
        owner = self._owners[key_slot(keys[0]) if keys else 0]
        if owner is None:
            raise LinkError("a slot of the Cluster has no primary")
        return owner, Call(_hiding_last_key(script), [*keys, absent_key(keys[0])], args) if keys else call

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
        sources, reasons = list(self._sources), []
        for source in sources:
            answers = await self.servers.ask([source], ("CLUSTER", "SLOTS"), NODES)
            ranges, nodes = answers.get(source, (None, None))
            if isinstance(ranges, list) and ranges:
                if ranges != self._ranges:
                    self._map(source, ranges)
                members = _members(nodes).values()
                for address, primary in self.primaries.items():
                    primary.replicas.known = sum(member.follows == self._ids[address] for member in members)
                return
            if answers:
                reasons.append(f"{source}: {ranges or 'its Cluster has no slots assigned'}")
            self._sources.sort(key=source.__eq__)
        raise LinkError("; ".join(reasons) or self.servers.explain(sources))

    async def vouch_for(self, primary: Address, history: str) -> bool:
        voters = set(self.primaries)
        answers = await self.servers.ask(voters | self._replicas.get(primary, set()), NODES)
        agreeing = 0
        for address, [nodes] in answers.items():
            if member := _members(nodes).get(self._ids.get(primary, b"")):
                if not member.has_slots or b"fail" in member.flags:
                    return False
                agreeing += address in voters and b"fail?" not in member.flags
        # A replica needs the votes of most primaries.
        return 2 * agreeing >= len(voters)

    async def could_promote(self, primary: Address) -> bool:
        answers = await self.servers.ask([primary], NODES)
        members = (member for [nodes] in answers.values() for member in _members(nodes).values())
        identity = self._ids.get(primary)
        return not answers or any(member.follows == identity and b"fail" not in member.flags for member in members)

    def _map(self, source: Address, ranges: list[Any]) -> None:
        def address(node: list[Any]) -> Address:
            # A node that does not know its own address leaves it out.
            return Address(source.host if node[0] in (None, b"", b"?") else node[0].decode(), node[1])

        self._ranges = ranges
        self._ids = {address(owner): owner[2] for _, _, owner, *_ in ranges}
        self._replicas = {address(owner): set(map(address, replicas)) for _, _, owner, *replicas in ranges}
        self._adopt(self._ids)
        self._owners = [None] * SLOTS
        for first, last, owner, *_ in ranges:
            self._owners[first : last + 1] = [self.primaries[address(owner)]] * (last + 1 - first)
        replicas = (replica for shard in self._replicas.values() for replica in shard)
        self._sources = list(dict.fromkeys([source, *self._ids, *replicas, *self.url.addresses]))
        self.servers.keep(self._sources)


@functools.lru_cache(maxsize=256)
def _hiding_last_key(script: Script) -> Script:
    # On the script's first line, so that errors keep their line numbers.
    return Script(f"KEYS[#KEYS] = nil {script.source}")


def _members(nodes: Any) -> dict[bytes, Member]:
    lines = (line.split(maxsplit=8) for line in nodes.splitlines()) if isinstance(nodes, bytes) else ()
    return {words[0]: Member(words[2].split(b","), words[3], len(words) > 8) for words in lines}
