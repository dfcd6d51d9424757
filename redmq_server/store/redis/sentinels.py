"""What the sentinels of one primary believe."""

from collections.abc import Collection
from typing import Any, NamedTuple

from redmq_server.store.redis.connection import LinkError, parse_pairs
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.url import Address


class View(NamedTuple):
    """What one sentinel believes."""

    primary: Address
    state: dict[str, str]
    replicas: dict[Address, dict[str, str]]

    @property
    def epoch(self) -> int:
        return int(self.state["config-epoch"])

    @property
    def group_size(self) -> int:
        """How many sentinels there are."""
        return int(self.state["num-other-sentinels"]) + 1

    @property
    def switching(self) -> bool:
        """From the promotion to the end of a failover, its leader names the new primary but describes the old one."""
        return _address(self.state) != self.primary

    @property
    def failing_over(self) -> bool:
        return not self.switching and "failover_in_progress" in self.state["flags"]

    @property
    def silent_milliseconds(self) -> int:
        """How long ago the primary last answered a ping."""
        state = self.replicas.get(self.primary, self.state) if self.switching else self.state
        return int(state["last-ok-ping-reply"])


class Sentinels:
    def __init__(self, probes: ProbePool, addresses: Collection[Address], name: str) -> None:
        self._probes = probes
        self._given = addresses
        self._addresses = set(addresses)
        self.name = name

    async def views(self) -> dict[Address, View]:
        """The views of those that answer. Raises `LinkError` if none does."""
        questions = [("SENTINEL", word, self.name) for word in ("GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS")]
        answers = await self._probes.ask(self._addresses, ("SENTINEL", "MYID"), *questions)
        # By id, because a sentinel that we know under two addresses has one voice.
        views = {
            identity if isinstance(identity, bytes) else address: (address, _view(*replies))
            for address, (identity, *replies) in answers.items()
            if all(isinstance(reply, list) for reply in replies)
        }
        if not views:
            reasons = [self._explain(address, replies) for address, replies in answers.items()]
            raise LinkError("; ".join(reasons) or self._probes.explain(self._addresses))
        return dict(views.values())

    async def discover(self, known: Collection[Address]) -> None:
        """A failover may be led by a sentinel that the URL does not name."""
        answers = await self._probes.ask(known, ("SENTINEL", "SENTINELS", self.name))
        lists = [reply for [reply] in answers.values() if isinstance(reply, list)]
        self._addresses = {*self._given, *known, *(_address(parse_pairs(each)) for one in lists for each in one)}
        self._probes.keep(self._addresses)

    async def configure(self, sentinel: Address, settings: dict[str, int]) -> None:
        words = [word for name, value in settings.items() for word in (name, str(value))]
        for [reply] in (await self._probes.ask([sentinel], ("SENTINEL", "SET", self.name, *words))).values():
            if isinstance(reply, Exception):
                raise LinkError(f"{sentinel}: RedMQ needs SENTINEL SET to go on without a replica ({reply})")

    def close(self) -> None:
        self._probes.close()

    def _explain(self, address: Address, replies: list[Any]) -> str:
        denied = next((reply for reply in replies if str(reply).startswith("NOPERM")), None)
        return f"{address}: {denied or f'it is not a sentinel that watches {self.name!r}'}"


def newest(views: Collection[View]) -> View:
    return max(views, key=lambda view: view.epoch)


def _view(named: list[bytes], state: list[bytes], replicas: list[Any]) -> View:
    primary = Address(named[0].decode(), int(named[1]))
    return View(primary, parse_pairs(state), {_address(each): each for each in map(parse_pairs, replicas)})


def _address(state: dict[str, str]) -> Address:
    return Address(state["ip"], int(state["port"]))
