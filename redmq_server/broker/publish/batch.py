"""Sends that came together, from their arrival until each has an outcome."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_server.auth.permissions import Permissions
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.sending import Changed, Copy, Outcome, Route, Target
from redmq_server.model.stats import Counters
from redmq_server.store.results import Unstored
from redmq_server.topology.vhost import Vhost

BROKEN = Unavailable("the broker could not finish this send; its log has the cause")
# The outcome of a send whose channels were all being deleted. It is routed again, and only in the end told this.
CLOSED = Unavailable("the message's channel is being deleted, so it was not stored")
NOWHERE = Route(())
# Where an unroutable message goes when its sender asked not to be told.
KEEP = Target(UNROUTABLE, create=True)
# What a message costs in memory beyond its body and headers.
OVERHEAD_BYTES = 200
# Elements carry the time that a channel's TTL counts from, so those that have waited longer are encoded again.
FRESH_MILLISECONDS = 25
MAX_REROUTES = 3

_body, _headers = attrgetter("body"), attrgetter("headers")

Found = list[Route | Changed | RedMQError | None]


class Numbering(NamedTuple):
    """How a batch's sends are numbered."""

    origin: bytes
    first: int
    # Whether the sender may send these numbers again, and the number below which it will not.
    repeats: bool = False
    answered: int = 0


class Batch(ABC):
    """Its kinds differ in how they are routed and encoded: new sends, or stored messages that are sent on."""

    # Whether all of it must be stored in one commit.
    atomic = False
    # Whether it may be routed together with those of other senders.
    mergeable = False
    # Whether it comes from an outbox, and then whether even a full channel must take it.
    dead_letters = False
    overfills = False
    # Whether it may be repeated days later, so that its idempotency record must last as an outbox's does.
    remembered = False
    # See `Append.gapless`, `Append.keeps_refused` and `Append.hands_over`.
    gapless = False
    keeps_refused = False
    hands_over = False

    def __init__(
        self,
        vhost: Vhost,
        permissions: Permissions | None,
        sends: list[Send],
        numbering: Numbering,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        self.vhost = vhost
        self.permissions = permissions
        self.sends = sends
        self.numbering = numbering
        self.done = done
        self.arrived = 0.0
        self.body_bytes = sum(map(len, map(_body, sends)))
        self.size = self.body_bytes + sum(map(len, map(_headers, sends))) + OVERHEAD_BYTES * len(sends)
        # Whether any send has a delay, TTL, priority or dedupe key.
        self.has_options = False
        # Whether any has a group, which Redis reads from its element.
        self.grouped = False
        # What handlers have answered so far, and once they all have, the routes that were accepted.
        self.found: Found = []
        self.routes: list[Route] | None = None
        # The most copies that any one send makes.
        self.width = 1
        # Where all its sends simply go to one channel, that channel.
        self.only_channel = ""
        # The sends that handlers changed, and how many bytes more than those sends their copies may take.
        self.changed: dict[int, Changed] = {}
        self.growth = 0
        # Where `only_channel` gets a changed copy of every send, those copies.
        self.only_copies: list[Copy] | None = None
        # Outcomes that need no commit, and of those, the ones from before the batch was routed again.
        self.decided: dict[int, Outcome] = {}
        self.earlier: dict[int, Outcome] = {}
        self.created: dict[int, tuple[str, ...]] = {}
        # The outcomes of the first sends. A large batch takes several commits.
        self.outcomes: list[Outcome] = []
        # So does a very wide send. For the next one, these are the targets so far, and why any did not store it.
        self.reached: dict[tuple[str, bool], Unstored | None] = {}
        # The deletions that its sends ran into, once any has.
        self.deletions: list[asyncio.Future[Any]] | None = None
        # The topology's epoch when it was routed, and the one that was current at some time after it arrived.
        self.epoch = -1
        self.verified: int | None = None
        self._reroutes = 0
        self._prepared: tuple[int, list[bytes]] | None = None

    @property
    def needs_routing(self) -> bool:
        return self.routes is None or (self.verified is not None and self.epoch < self.verified)

    @property
    def complete(self) -> bool:
        return len(self.outcomes) == len(self.sends)

    @property
    def may_reroute(self) -> bool:
        return self._reroutes < MAX_REROUTES and not self.dead_letters

    def refuse(self, at: int, error: RedMQError) -> None:
        """Give a routed send its outcome instead of storing it."""
        assert self.routes is not None
        self.routes[at], self.decided[at] = NOWHERE, error

    def copy_for(self, at: int, target: Target) -> Copy | None:
        return self.changed[at].copies[target.copy - 1] if target.copy else None

    def start_again(self) -> bool:
        """Once it is complete, make it ready to route those sends again that met only closed channels, if any did."""
        if self.deletions is None or not self.may_reroute:
            return False
        self.earlier = {at: outcome for at, outcome in enumerate(self.outcomes) if outcome is not CLOSED}
        self.outcomes, self.routes, self._reroutes = [], None, self._reroutes + 1
        return True

    def forget_routes(self, epoch: int) -> None:
        self.epoch, self.routes, self.only_channel, self._prepared = epoch, None, "", None
        if self.changed:
            self.changed = {at: each for at, each in self.changed.items() if at in self.earlier}
            self.growth, self.only_copies = 0, None

    def prepare(self, now: int) -> None:
        """Encode it now, while Redis is busy with an earlier commit."""
        try:
            self._prepared = now, self.encode(0, len(self.sends), now)
        except Exception:
            # It comes up again when the batch is staged, and is answered then.
            pass

    def elements(self, start: int, stop: int, now: int) -> list[bytes]:
        stored, elements = self._prepared or (0, [])
        self._prepared = None
        return elements[start:stop] if abs(now - stored) < FRESH_MILLISECONDS else self.encode(start, stop, now)

    def encode_copies(self, start: int, copies: list[Copy], stored: int) -> list[bytes]:
        """The elements of one changed copy for each send from `start` on."""
        return [self.element(at, stored, None, copy) for at, copy in enumerate(copies, start)]

    def conclude(self, counters: Counters, now: int) -> "Batch | None":
        """Count its outcomes. Returns a batch that must be stored before they are given, and that gives them."""
        return None

    @abstractmethod
    def find_routes(self) -> Found:
        """Ask the handlers that answer at once. A send that needs another is left as None."""

    @abstractmethod
    async def find_other_routes(self) -> None:
        """Fill in the rest of `found`."""

    @abstractmethod
    def encode(self, start: int, stop: int, stored: int) -> list[bytes]: ...

    @abstractmethod
    def element(self, at: int, stored: int, address: tuple[str, str] | None = None, copy: Copy | None = None) -> bytes:
        """One send's element, with another address or a changed copy if it is given those."""
