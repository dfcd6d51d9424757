"""A batch of stored messages that are sent on: dead letters, replays and failed sends. They keep their ids."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from redmq_client.protocol.envelope import Content, Element, Send
from redmq_client.protocol.errors import Full, RedMQError, Unroutable
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.publish.batch import Batch, Found, Numbering
from redmq_server.broker.publish.copies import changed_content
from redmq_server.model.elements import encode_element
from redmq_server.model.sending import AmqpExtras, Changed, Copy, Outcome, Receipt, Route
from redmq_server.topology.vhost import Vhost

_PASSED_OVER = Unroutable("it has no address")


class Letter(NamedTuple):
    # As it is to be stored.
    element: Element
    # An exchange and key to route it by, or the route itself. With neither, it only keeps its number from the next.
    destination: tuple[str, str] | Route | Changed | None
    # Whether AMQP gave that exchange, so that `channel` or `broadcast` may be one that it declared.
    amqp: bool = False


class Resends(Batch):
    def __init__(
        self,
        vhost: Vhost,
        permissions: Permissions | None,
        letters: list[Letter],
        numbering: Numbering,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        super().__init__(vhost, permissions, list(map(_send, letters)), numbering, done)
        self._letters = letters
        self.has_options = any(letter.element.priority for letter in letters)
        self.grouped = any(letter.element.content.group for letter in letters)
        # It is asked after each letter that is routed. Once it says no, the rest are passed over.
        self.has_time: Callable[[], bool] = lambda: True
        self.routed = len(letters)

    def find_routes(self) -> Found:
        found: Found = [None if isinstance(to, tuple) else to or _PASSED_OVER for _, to, _ in self._letters]
        for at, route in enumerate(found):
            if at in self.earlier or (isinstance(route, Route) and not route.targets + route.taps):
                found[at] = _PASSED_OVER
        return found

    async def find_other_routes(self) -> None:
        for at in [at for at, route in enumerate(self.found) if route is None]:
            self.found[at] = await self._route_one(at) if at < self.routed else _PASSED_OVER
            if not self.has_time():
                self.routed = min(self.routed, at + 1)

    def encode(self, start: int, stop: int, stored: int) -> list[bytes]:
        if self.only_copies:
            return self.encode_copies(start, self.only_copies[start:stop], stored)
        return [self.element(at, stored) for at in range(start, stop)]

    def element(self, at: int, stored: int, address: tuple[str, str] | None = None, copy: Copy | None = None) -> bytes:
        element = self._letters[at].element
        content = replace(element.content, exchange=address[0], key=address[1]) if address else element.content
        return encode_element(element.id, stored, element.priority, changed_content(content, copy) if copy else content)

    async def _route_one(self, at: int) -> Route | Changed | RedMQError | None:
        """One at a time, so that handlers see each message's own id and user."""
        element, sends, router = self._letters[at].element, [self.sends[at]], self.vhost.router
        name = sends[0].exchange
        if self.permissions and self._letters[at].amqp and name in router.set_aside:
            try:
                self.permissions.require("write", name, "exchange")
            except RedMQError as error:
                return error
        identity = (element.content.user or "", element.id[:8], int.from_bytes(element.id[8:]))
        found = router.route(sends, *identity)
        if found[0] is None:
            await router.route_rest(sends, *identity, found)
        return found[0]


def was_stored(outcome: Outcome) -> bool:
    """Whether some channel has the message."""
    if isinstance(outcome, int | Receipt):
        return (outcome if isinstance(outcome, int) else outcome.routed) > 0
    return isinstance(outcome, Full) and bool(outcome.stored)


def _send(letter: Letter) -> Send:
    content: Content = letter.element.content
    own = (content.exchange, content.key)
    address = letter.destination if isinstance(letter.destination, tuple) else own
    keeps_keys = address == own
    extras = AmqpExtras(
        correlation_id=content.correlation_id,
        reply_to=content.reply_to,
        group=content.group,
        properties=(content.properties or b"") if letter.amqp else None,
        cc=content.cc * keeps_keys,
        bcc=content.bcc * keeps_keys,
    )
    return Send(*address, content.body, content.kind, content.sender, content.headers, extras)
