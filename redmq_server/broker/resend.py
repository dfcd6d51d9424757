"""Sending stored messages on: dead letters to their new address, and replays back. They keep their ids."""

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from redmq_client.protocol.envelope import Content, Element, Send
from redmq_client.protocol.errors import Full, Unroutable
from redmq_server.auth.permissions import Rights
from redmq_server.broker.batch import Batch, Found, Numbering
from redmq_server.broker.sender import Sender
from redmq_server.model.sending import AmqpExtras, Outcome, Receipt, Route
from redmq_server.store.elements import encode_element
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

# An element as it is to be stored, and the exchange and key to route it by. With no address, it is passed over.
Letter = tuple[Element, tuple[str, str] | None]

_PASSED_OVER = Unroutable("it has no address")


class Resend(Batch):
    def __init__(
        self, broker: "Broker", vhost: Vhost, rights: Rights | None, letters: list[Letter], numbering: Numbering
    ) -> None:
        self._letters = letters
        self._outcomes: asyncio.Future[list[Outcome]] = new_future()
        sends = [_send(element.content, address or ("", "")) for element, address in letters]
        super().__init__(broker, vhost, rights, sends, numbering, lambda found: resolve([self._outcomes], found))

    async def send(self, *, dead_letters: bool, overfill: bool = False) -> list[Outcome]:
        """Dead letters wait for Redis without limit, and are stored even if it is full."""
        self.overfills = overfill
        Sender(self._broker, None, patient=dead_letters, forced=dead_letters).submit(self)
        return await self._outcomes

    def _encode(self, start: int, stop: int, stored: int) -> list[bytes]:
        return [self.element(at, stored) for at in range(start, stop)]

    def element(self, at: int, stored: int, address: tuple[str, str] | None = None) -> bytes:
        element = self._letters[at][0]
        content = replace(element.content, exchange=address[0], key=address[1]) if address else element.content
        return encode_element(element.id, stored, element.priority, content)

    def _route_inline(self) -> Found:
        self.has_terms = any(element.priority for element, _ in self._letters)
        return [None] * len(self.sends)

    async def _route_rest(self, found: Found) -> None:
        router = self.vhost.router
        for at, ((element, address), send) in enumerate(zip(self._letters, self.sends, strict=True)):
            if address is None:
                found[at] = _PASSED_OVER
                continue
            # One at a time, so that handlers see each message's own id and user.
            identity = (element.content.user or "", element.id[:8], int.from_bytes(element.id[8:]))
            routes = router.route([send], *identity)
            if routes[0] is None:
                await router.route_rest([send], *identity, routes)
            route = routes[0]
            # A channel of last resort takes the letter whatever its past.
            found[at] = (
                _without_loops(route, element.content) if isinstance(route, Route) and not self.overfills else route
            )


def was_stored(outcome: Outcome) -> bool:
    """Whether some channel has the message."""
    if isinstance(outcome, int | Receipt):
        return (outcome if isinstance(outcome, int) else outcome.routed) > 0
    return isinstance(outcome, Full) and bool(outcome.stored)


def _send(content: Content, address: tuple[str, str]) -> Send:
    own = address == (content.exchange, content.key)
    extras = AmqpExtras(correlation_id=content.correlation_id, cc=content.cc * own, bcc=content.bcc * own)
    return Send(*address, content.body, content.kind, content.sender, content.headers, extras)


def _without_loops(route: Route, content: Content) -> Route:
    """As in RabbitMQ, a dead letter may not return to a channel that it died in, unless a reader rejected it since."""
    closed = set()
    for death in content.deaths:
        if death.reason == "rejected":
            break
        closed.add(death.channel)
    targets = tuple(target for target in route.targets if target.live or target.name not in closed)
    return route if len(targets) == len(route.targets) else Route(targets, route.taps, route.exchanges)
