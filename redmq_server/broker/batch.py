"""Sends that came together, from their arrival until each has a route or a refusal."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from redmq_client.protocol.envelope import Content, Extras, Send
from redmq_client.protocol.errors import Invalid, RedMQError, Unavailable, Unroutable
from redmq_client.protocol.names import join_address
from redmq_server.auth.permissions import Rights
from redmq_server.broker.vetting import Vetted
from redmq_server.model.records import UNROUTABLE, Change, ChannelRecord
from redmq_server.model.sending import AmqpExtras, Outcome, Route, Target
from redmq_server.store.elements import encode_elements
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

log = logging.getLogger(__name__)

BROKEN = Unavailable("the broker could not finish this send; its log has the cause")
NOWHERE = Route(())
# Where an unroutable message goes when its sender asked not to be told.
KEEP = Target(UNROUTABLE, create=True)
# What a message costs in memory beyond its body and headers.
OVERHEAD_BYTES = 200
# Elements carry the time that a channel's TTL counts from, so those that have waited longer are encoded again.
FRESH_MILLISECONDS = 25

Found = list[Route | RedMQError | None]


class Numbering(NamedTuple):
    """How a batch's sends are numbered."""

    origin: bytes
    first: int
    # Whether the sender may send these numbers again, and the number below which it will not.
    repeats: bool = False
    answered: int = 0


class Batch:
    def __init__(
        self,
        broker: "Broker",
        vhost: Vhost,
        rights: Rights | None,
        sends: list[Send],
        numbering: Numbering,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        self._broker = broker
        self._given = sends
        self._rights = rights
        self._found: Found = []
        self._missing: dict[str, int] = {}
        self._prepared: tuple[int, list[bytes]] | None = None
        self.vhost = vhost
        self.sends = sends
        self.numbering = numbering
        self.done = done
        self.arrived = time.monotonic()
        self.size = sum([len(send.body) + len(send.headers) for send in sends]) + OVERHEAD_BYTES * len(sends)
        self.has_terms = False
        # Store them even in a channel that is full.
        self.overfills = False
        self.routes: list[Route] | None = None
        # The most copies that any one send makes.
        self.width = 1
        self.refusals: dict[int, RedMQError] = {}
        self.created: dict[int, tuple[str, ...]] = {}
        # The outcomes of the first sends. A large batch takes several commits.
        self.outcomes: list[Outcome] = []
        # The topology's epoch when it was routed, and the one that was current at some time after it arrived.
        self.epoch = -1
        self.verified: int | None = None

    @property
    def needs_routing(self) -> bool:
        return self.routes is None or (self.verified is not None and self.epoch < self.verified)

    def route(self) -> bool:
        """Route what can be routed without waiting. If that is not all, call `route_slowly` next."""
        self.epoch, self.routes, self._prepared = self._broker.topology.epoch, None, None
        try:
            self._found = self._route_inline()
            return None not in self._found and self._accept_routes()
        except Exception as fault:
            self._refuse_all(fault)
            return True

    async def route_slowly(self) -> None:
        """Run the handlers that may block, and create the channels that are missing."""
        try:
            await self._finish_routes()
        except Exception as fault:
            self._refuse_all(fault)

    async def _finish_routes(self) -> None:
        if None in self._found:
            await self._route_rest(self._found)
        while not self._accept_routes():
            try:
                await self._create_missing()
            except RedMQError as error:
                for at, route in enumerate(self._found):
                    if isinstance(route, Route) and any(t.name in self._missing for t in route.targets or (KEEP,)):
                        self._found[at] = error

    def _refuse_all(self, fault: Exception) -> None:
        log.error("Sends could not be routed", exc_info=fault)
        self.routes, self.refusals = [NOWHERE] * len(self.sends), dict.fromkeys(range(len(self.sends)), BROKEN)

    def prepare(self) -> None:
        """Encode it now, while Redis is busy with an earlier commit."""
        stored = self._broker.lease.stamp()
        # A fault comes up again when it is shipped, and is answered then.
        with contextlib.suppress(Exception):
            self._prepared = stored, self._encode(0, len(self.sends), stored)

    def elements(self, start: int, stop: int, now: int) -> list[bytes]:
        stored, elements = self._prepared or (0, [])
        self._prepared = None
        return elements[start:stop] if now - stored < FRESH_MILLISECONDS else self._encode(start, stop, now)

    def _encode(self, start: int, stop: int, stored: int) -> list[bytes]:
        user = self._user
        contents = [
            Content(send.exchange, send.key, send.body, send.kind, send.sender, send.headers, user)
            if send.extras is None
            else _content(send, send.extras, user)
            for send in self.sends[start:stop]
        ]
        elements = encode_elements(self.numbering.origin, self.numbering.first + start, stored, 0, contents)
        for at in range(start, stop) if self.has_terms else ():
            if (extras := self.sends[at].extras) and extras.priority:
                elements[at - start] = self.element(at, stored)
        return elements

    def element(self, at: int, stored: int, address: tuple[str, str] | None = None) -> bytes:
        send = self.sends[at]
        extras = send.extras or Extras()
        content = _content(send, extras, self._user)
        if address:
            content.exchange, content.key = address
        origin, number = self.numbering.origin, self.numbering.first + at
        return encode_elements(origin, number, stored, extras.priority or 0, [content])[0]

    @property
    def _user(self) -> str:
        return self._rights.user if self._rights else ""

    def _route_inline(self) -> Found:
        vetted = Vetted(self._given, cast(Rights, self._rights), self._broker.limits)
        self.sends, self.has_terms = vetted.sends, vetted.has_terms
        found = self.vhost.router.route(self.sends, self._user, self.numbering.origin, self.numbering.first)
        for at, error in vetted.refusals.items():
            found[at] = error
        return found

    async def _route_rest(self, found: Found) -> None:
        await self.vhost.router.route_rest(self.sends, self._user, self.numbering.origin, self.numbering.first, found)

    def _accept_routes(self) -> bool:
        """Turn what the router found into routes and refusals. Returns False if channels must be created first."""
        restricted = self._rights is not None and not self._rights.sends_anywhere
        distinct = dict.fromkeys(self._found)
        self.refusals, self._missing = {}, {}
        if restricted or self.has_terms or not all(isinstance(route, Route) and route.targets for route in distinct):
            misses: dict[tuple[str, str], Unroutable] = {}
            routes = [self._accept(at, found, restricted, misses) for at, found in enumerate(self._found)]
            distinct = dict.fromkeys(routes)
        else:
            routes = cast(list[Route], self._found)
        channels = self.vhost.channels
        for route in cast(dict[Route, None], distinct):
            self.width = max(self.width, len(route.targets) + len(route.taps))
            for target in route.targets:
                if target.create and not target.live and target.name not in channels:
                    self._missing[target.name] = len(routes)
        if not self._missing:
            self.routes = routes
            return True
        # A new channel goes on the receipt of the first send that reaches it.
        for at, route in enumerate(routes):
            for target in route.targets:
                if not target.live and self._missing.get(target.name, 0) > at:
                    self._missing[target.name] = at
        return False

    def _accept(
        self, at: int, found: Route | RedMQError | None, restricted: bool, misses: dict[tuple[str, str], Unroutable]
    ) -> Route:
        send = self.sends[at]
        try:
            if not isinstance(found, Route):
                raise found or BROKEN
            if restricted and self._rights:
                self._rights.require_route(found, send.exchange)
            if send.extras and send.extras.delay and any(target.live for target in found.targets):
                raise Invalid("a message for a broadcast cannot be delayed, since a broadcast stores nothing")
        except RedMQError as error:
            self.refusals[at] = error.with_traceback(None)
            return NOWHERE
        if found.targets:
            return found
        if send.extras and not send.extras.mandatory:
            return Route((KEEP,), found.taps) if found.taps else _KEPT
        address = (send.exchange, send.key)
        if address not in misses:
            misses[address] = self._unroutable(send)
        self.refusals[at] = misses[address]
        return found

    def _unroutable(self, send: Send) -> Unroutable:
        may_look = self._rights is not None and self._rights.may("read", send.exchange)
        miss = self.vhost.router.nearest_miss(send, self._user) if may_look else None
        text = f"{join_address(send.exchange, send.key)!r} has no destination"
        return Unroutable(f"{text}: {miss}" if miss else text)

    async def _create_missing(self) -> None:
        vhost = self.vhost
        made: list[str] = []

        def decide() -> Change | None:
            self._broker.registry.require_current(vhost)
            made[:] = [name for name in self._missing if name not in vhost.channels]
            return Change(put=[ChannelRecord(vhost.name, name) for name in made]) if made else None

        await self._broker.topology.change(decide, patient=True)
        for name in made:
            if name != UNROUTABLE:
                at = self._missing[name]
                self.created[at] = (*self.created.get(at, ()), name)


_KEPT = Route((KEEP,))


def _content(send: Send, extras: Extras, user: str) -> Content:
    content = Content(
        send.exchange,
        send.key,
        send.body,
        send.kind,
        send.sender,
        send.headers,
        user,
        extras.reply_to,
        extras.correlation_id,
        extras.ttl,
    )
    if isinstance(extras, AmqpExtras):
        content.properties, content.cc, content.bcc = extras.properties, extras.cc, extras.bcc
    return content
