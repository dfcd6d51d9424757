"""Keeps a Cluster from promoting a replica that lacks confirmed writes.

A replica needs the votes of most primaries, and a primary ignores a node that it does not know. So the nodes are told
to forget a stale replica. It still knows them, and copies its primary when it can; once it has caught up, they are
told to meet it again. Nothing about this is kept in a broker, so any broker can finish what another began.
"""

import logging
from collections.abc import Collection, Iterable, Set
from typing import Any, NamedTuple

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.probes import Answers, ProbePool
from redmq_server.store.redis.replicas import STRAGGLER_SECONDS
from redmq_server.store.redis.replication import Replication, caught_up
from redmq_server.store.redis.url import Address

log = logging.getLogger(__name__)

# Nodes gossip about a node that they have met, except for a minute after forgetting it. Until then each is told.
INTRODUCTION_SECONDS = 60.0
# A node that never stands for election, and one whose address has been taken by another.
BARRED = {"nofailover", "noaddr"}


class Node(NamedTuple):
    """One line of CLUSTER NODES."""

    identity: str
    address: Address
    bus_port: int
    flags: list[str]
    follows: str
    pong_milliseconds: int
    has_slots: bool

    @classmethod
    def parse(cls, line: str, source: Address) -> "Node":
        identity, endpoint, flags, follows, _, pong, _, _, *slots = line.split()
        place, _, bus_port = endpoint.partition(",")[0].partition("@")
        host, _, port = place.rpartition(":")
        address = Address(host or source.host, int(port))
        return cls(identity, address, int(bus_port), flags.split(","), follows, int(pong), bool(slots))


class View(NamedTuple):
    """What one node believes, and the time by its clock."""

    nodes: dict[str, Node]
    milliseconds: int

    def candidates(self, primary: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.follows == primary and not BARRED & {*node.flags}]

    def hears(self, identity: str) -> bool:
        node = self.nodes[identity]
        return "myself" in node.flags or self.milliseconds - node.pong_milliseconds < STRAGGLER_SECONDS * 1000


class ClusterFence:
    def __init__(self, servers: ProbePool, clock: Clock) -> None:
        # The node id of each primary that has slots, and so a vote.
        self.primaries: dict[Address, str] = {}
        self._servers = servers
        self._clock = clock
        self._latest: dict[Address, View] = {}
        self._forgotten: dict[str, Node] = {}
        self._introduced: dict[Address, float] = {}

    async def views(self, addresses: Collection[Address]) -> dict[Address, View]:
        answers = await self._servers.ask(addresses, ("CLUSTER", "NODES"), ("TIME",))
        views = {
            address: _view(address, nodes, time)
            for address, (nodes, time) in answers.items()
            if isinstance(nodes, bytes) and isinstance(time, list)
        }
        self._latest = {address: view for address, view in (self._latest | views).items() if address in self.primaries}
        return views

    async def exclude(self, primary: Address, state: Replication, missing: Set[Address]) -> None:
        identity = self.primaries.get(primary, "")
        views = await self._undisputed_views(primary, missing)
        stale = {node.identity: node for view in views.values() for node in _among(view, identity, missing)}
        if not stale:
            return
        if 2 * sum(view.hears(identity) for view in views.values()) < len(self.primaries):
            raise LinkError(f"{primary}: a replica is missing, and the other primaries have lost touch with it")
        # The primary itself has no vote in this. It forgets last, since a broker cut off with it goes by its view.
        answers = await self._forget(stale, views.keys() - {primary})
        # A vote may have been cast just before, and then its primary still flags this one as failed.
        for address, view in (await self._undisputed_views(primary, missing)).items():
            if address != primary and _among(view, identity, missing):
                reply = answers.get(address, ["no answer"])[0]
                raise LinkError(f"{address}: RedMQ needs CLUSTER FORGET to go on without a replica ({reply})")
        # Any node that remembers would tell the others.
        await self._forget(stale, {primary, *_addresses(views.values(), stale)})
        for node in stale.values():
            self._forgotten[node.identity] = node
            log.warning("The Redis replica at %s is out of the Cluster until it has caught up", node.address)

    async def review(self, primary: Address, attached: Set[Address]) -> None:
        """Readmit the forgotten replicas of `primary` that have caught up, and keep the rest forgotten."""
        identity = self.primaries.get(primary, "")
        now = self._clock.monotonic()
        self._introduced = {each: then for each, then in self._introduced.items() if now - then < INTRODUCTION_SECONDS}
        known = [{node.address for node in view.nodes.values()} for view in self._latest.values()]
        strangers = {each for each in attached if each in self._introduced or not all(each in one for one in known)}
        if attached:
            # The primary may list them under addresses that lead nowhere from here.
            strangers |= {node.address for node in self._forgotten.values()}
        # A node that was away when the others forgot one reminds them of it.
        candidates = (node for view in self._latest.values() for node in view.candidates(identity))
        recalled = {node.identity: node.address for node in candidates if node.identity in self._forgotten}
        strangers.update(recalled.values())
        if not strangers or (whole := await caught_up(self._servers, primary, strangers)) is None:
            return
        for address, view in (await self.views(whole)).items():
            await self._readmit(address, view, identity)
        if stale := [each for each, address in recalled.items() if address not in whole]:
            await self._forget(stale, _addresses(self._latest.values(), stale))

    async def _readmit(self, address: Address, view: View, primary: str) -> None:
        myself = next(node for node in view.nodes.values() if "myself" in node.flags)
        if myself.follows != primary:
            return
        self._forgotten.pop(myself.identity, None)
        others = await self.views(_addresses([view, *self._latest.values()], [myself.identity]))
        if unaware := [each for each, other in others.items() if myself.identity not in other.nodes]:
            await self._servers.ask(unaware, ("CLUSTER", "MEET", *myself.address, myself.bus_port))
            if address not in self._introduced:
                log.info("The Redis replica at %s has caught up, and is joining the Cluster again", address)
            self._introduced[address] = self._clock.monotonic()

    async def _forget(self, identities: Collection[str], nodes: Collection[Address]) -> Answers:
        commands: list[Command] = [("CLUSTER", "FORGET", each) for each in identities]
        return await self._servers.ask(nodes, *commands)

    async def _undisputed_views(self, primary: Address, missing: Set[Address]) -> dict[Address, View]:
        """The views of the primaries, if they agree that this is one, and those that are away could elect no other."""
        identity = self.primaries.get(primary, "")
        # A replica that has taken over without a vote is at first the only one to know.
        views = await self.views({*self.primaries, *missing})
        nodes = {address: view.nodes[identity] for address, view in views.items() if identity in view.nodes}
        voters = {address: views[address] for address in nodes if address in self.primaries}
        if any(not node.has_slots or (address in voters and "fail" in node.flags) for address, node in nodes.items()):
            raise LinkError(f"{primary}: a replica is missing, and a failover is under way")
        if 2 * sum("fail?" not in nodes[address].flags for address in voters) < len(self.primaries):
            raise LinkError(f"{primary}: a replica is missing, and too few other primaries vouch for this one")
        return voters


def _addresses(views: Iterable[View], but: Collection[str]) -> set[Address]:
    nodes = (node for view in views for node in view.nodes.values())
    return {node.address for node in nodes if node.identity not in but and node.address.port}


def _among(view: View, primary: str, missing: Set[Address]) -> list[Node]:
    return [node for node in view.candidates(primary) if node.address in missing]


def _view(source: Address, nodes: bytes, time: list[Any]) -> View:
    parsed = (Node.parse(line, source) for line in nodes.decode().splitlines())
    return View({node.identity: node for node in parsed}, int(time[0]) * 1000 + int(time[1]) // 1000)
