"""A primary that sentinels watch and replace."""

from typing import NamedTuple

from redmq_server.store.redis.connection import LinkError, dial, parse_pairs
from redmq_server.store.redis.panel import Panel
from redmq_server.store.redis.topology import Topology
from redmq_server.store.redis.url import Address, RedisUrl

# Sentinel promotes no replica that has left its pings unanswered for this long.
SILENT_MILLISECONDS = 5000
# Nor one that it has no connection to; but for a moment after a failover that is true of them all.
DISCONNECTED_MILLISECONDS = 1500


class View(NamedTuple):
    """What one sentinel believes."""

    primary: Address
    state: dict[str, str]

    @property
    def flags(self) -> list[str]:
        # From the promotion to the end of a failover, its leader names the new primary but describes the old one.
        return self.state["flags"].split(",") if _address(self.state) == self.primary else []


class Sentinels(Topology):
    def __init__(self, url: RedisUrl) -> None:
        super().__init__(url)
        self.detection_seconds = 0.0
        self._panel = Panel(lambda address: dial(address, url.tls, url.sentinel_login))
        self._sentinels = set(url.addresses)
        self._epoch = 0

    async def refresh(self) -> None:
        views = await self._views()
        newest = max(views.values(), key=lambda view: int(view.state["config-epoch"]))
        epoch = int(newest.state["config-epoch"])
        # One that missed the last failover must not lead us back. Enough of them together have been set up anew.
        if epoch >= self._epoch or _is_half(len(views), newest):
            self._epoch = epoch
            self._adopt([newest.primary])
            self.servers.keep([newest.primary])
            self.primaries[newest.primary].replicas.known = max(
                int(each.state["num-slaves"]) for each in views.values()
            )
            self.detection_seconds = int(newest.state["down-after-milliseconds"]) / 1000 + 3
        await self._discover(list(views))

    async def vouch_for(self, primary: Address, history: str) -> bool:
        views = (await self._views()).values()
        newest = max(views, key=lambda view: int(view.state["config-epoch"]))
        agreeing = [view for view in views if view.primary == primary]
        # Only the sentinel that was given a manual failover knows of it at first, so one voice against is enough.
        if newest.primary != primary or any("failover_in_progress" in view.flags for view in agreeing):
            return False
        return _is_half(sum("s_down" not in view.flags for view in agreeing), newest)

    async def could_promote(self, primary: Address) -> bool:
        answers = await self._panel.ask(self._sentinels, ("SENTINEL", "REPLICAS", self.url.group))
        replicas = (parse_pairs(each) for [reply] in answers.values() if isinstance(reply, list) for each in reply)
        return not answers or any(_promotable(replica) and _address(replica) != primary for replica in replicas)

    def close(self) -> None:
        super().close()
        self._panel.close()

    async def _views(self) -> dict[Address, View]:
        name = self.url.group
        questions = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name), ("SENTINEL", "MASTER", name), ("SENTINEL", "MYID")
        answers = await self._panel.ask(self._sentinels, *questions)
        # By id, because a sentinel that we know under two addresses has one voice.
        views = {
            identity if isinstance(identity, bytes) else address: (address, named, state)
            for address, (named, state, identity) in answers.items()
            if isinstance(named, list) and isinstance(state, list)
        }
        if not views:
            reasons = [f"{address}: it is not a sentinel that watches {name!r}" for address in answers]
            raise LinkError("; ".join(reasons) or self._panel.explain(self._sentinels))
        return {
            address: View(Address(named[0].decode(), int(named[1])), parse_pairs(state))
            for address, named, state in views.values()
        }

    async def _discover(self, known: list[Address]) -> None:
        """A failover may be led by a sentinel that the URL does not name."""
        answers = await self._panel.ask(known, ("SENTINEL", "SENTINELS", self.url.group))
        lists = [reply for [reply] in answers.values() if isinstance(reply, list)]
        self._sentinels = {*self.url.addresses, *known, *(_address(parse_pairs(each)) for one in lists for each in one)}
        self._panel.keep(self._sentinels)


def _address(state: dict[str, str]) -> Address:
    return Address(state["ip"], int(state["port"]))


def _is_half(count: int, view: View) -> bool:
    """Whether so many sentinels leave too few others to elect a leader."""
    return 2 * count >= int(view.state["num-other-sentinels"]) + 1


def _promotable(replica: dict[str, str]) -> bool:
    flags = replica["flags"].split(",")
    limit = DISCONNECTED_MILLISECONDS if "disconnected" in flags else SILENT_MILLISECONDS
    return "s_down" not in flags and int(replica["last-ok-ping-reply"]) < limit
