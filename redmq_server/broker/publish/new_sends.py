"""A batch of sends from a client."""

from collections.abc import Callable

from redmq_client.protocol.envelope import Content, Extras, Send
from redmq_client.protocol.errors import RedMQError
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.publish.batch import BROKEN, Batch, Found, Numbering
from redmq_server.broker.publish.copies import changed_content
from redmq_server.broker.publish.counting import count_outcomes, count_stored
from redmq_server.broker.publish.failures import keep_failures
from redmq_server.broker.publish.merging import MOST_SENDS
from redmq_server.broker.publish.validation import PLACEHOLDER, ValidatedSends
from redmq_server.model.elements import encode_elements
from redmq_server.model.limits import Limits
from redmq_server.model.sending import AmqpExtras, Copy, Outcome, SendMode
from redmq_server.model.stats import Counters
from redmq_server.topology.vhost import Vhost

_NO_EXTRAS = Extras()


class NewSends(Batch):
    permissions: Permissions

    def __init__(
        self,
        vhost: Vhost,
        permissions: Permissions,
        limits: Limits,
        sends: list[Send],
        numbering: Numbering,
        mode: SendMode,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        super().__init__(vhost, permissions, sends, numbering, done)
        self._limits = limits
        self._given = sends
        self._mode = mode
        self.atomic = mode is SendMode.TRANSACTION
        self.mergeable = len(sends) <= MOST_SENDS and not self.atomic

    def validate(self) -> dict[int, RedMQError]:
        """Make the sends ready for routing. Returns the refusals by position."""
        validated = ValidatedSends(self._given, self.vhost, self.permissions, self._limits)
        self.sends, self.has_options, self.grouped = validated.sends, validated.has_options, validated.grouped
        return validated.refusals

    def find_routes(self) -> Found:
        refusals = self.validate() | dict.fromkeys(self.earlier, BROKEN)
        for at in self.earlier:
            self.sends[at] = PLACEHOLDER
        found = self.vhost.router.route(self.sends, self.permissions.user, self.numbering.origin, self.numbering.first)
        for at, error in refusals.items():
            found[at] = error
        return found

    async def find_other_routes(self) -> None:
        origin, first, *_ = self.numbering
        await self.vhost.router.route_rest(self.sends, self.permissions.user, origin, first, self.found)

    def encode(self, start: int, stop: int, stored: int) -> list[bytes]:
        if self.only_copies:
            return self.encode_copies(start, self.only_copies[start:stop], stored)
        user = self.permissions.user
        contents = [
            Content(send.exchange, send.key, send.body, send.kind, send.sender, send.headers, user)
            if send.extras is None
            else _content(send, send.extras, user)
            for send in self.sends[start:stop]
        ]
        elements = encode_elements(self.numbering.origin, self.numbering.first + start, stored, 0, contents)
        for at in range(start, stop) if self.has_options else ():
            if (extras := self.sends[at].extras) and extras.priority:
                elements[at - start] = self.element(at, stored)
        return elements

    def encode_copies(self, start: int, copies: list[Copy], stored: int) -> list[bytes]:
        if self.has_options:
            return super().encode_copies(start, copies, stored)
        user = self.permissions.user
        contents = [
            Content(send.exchange, send.key, copy.body, copy.kind, send.sender, copy.headers, user)
            if send.extras is None
            else changed_content(_content(send, send.extras, user), copy)
            for send, copy in zip(self.sends[start:], copies, strict=False)
        ]
        return encode_elements(self.numbering.origin, self.numbering.first + start, stored, 0, contents)

    def element(self, at: int, stored: int, address: tuple[str, str] | None = None, copy: Copy | None = None) -> bytes:
        send = self._given[at]
        extras = send.extras or _NO_EXTRAS
        content = _content(send, extras, self.permissions.user)
        if copy:
            content = changed_content(content, copy)
        if address:
            content.exchange, content.key = address
        origin, number = self.numbering.origin, self.numbering.first + at
        return encode_elements(origin, number, stored, extras.priority or 0, [content])[0]

    def conclude(self, counters: Counters, now: int) -> Batch | None:
        confirming = self._mode is not SendMode.UNCONFIRMED
        if set(map(type, self.outcomes)) == {int}:
            count_stored(counters, self, confirming)
            return None
        count_outcomes(counters, self, self._given, confirming)
        return keep_failures(self, counters, now) if self._mode is SendMode.UNCONFIRMED else None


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
        group=extras.group,
        request=extras.request,
    )
    if isinstance(extras, AmqpExtras):
        content.properties, content.cc, content.bcc = extras.properties, extras.cc, extras.bcc
    return content
