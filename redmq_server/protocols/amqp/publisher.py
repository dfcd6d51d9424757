"""A channel's publishes on their way to the broker, and their outcomes as confirms, returns and errors."""

import asyncio
import functools
import struct
from collections.abc import Callable

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import (
    AccessDenied,
    RedMQError,
    TooLarge,
    Unavailable,
    UnknownExchange,
    Unroutable,
)
from redmq_server.auth.permissions import Permissions
from redmq_server.auth.tags import may_impersonate
from redmq_server.broker import PASSING_ERRORS, Session
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.records import GrantRecord
from redmq_server.model.sending import AmqpExtras, Outcome, SendMode
from redmq_server.protocols.amqp.codec.frames import END, METHOD, method_frame
from redmq_server.protocols.amqp.codec.methods import METHODS
from redmq_server.protocols.amqp.codec.parser import PUBLISH
from redmq_server.protocols.amqp.codec.traffic import IMMEDIATE, MANDATORY, decode_publish
from redmq_server.protocols.amqp.errors import reword
from redmq_server.protocols.amqp.incoming import SendFields, read_properties
from redmq_server.protocols.amqp.output import Output

# For the uncommitted publishes of all of a connection's channels. Each counts for its overhead too.
TRANSACTION_BYTES = 128 * 2**20
SEND_OVERHEAD_BYTES = 512
# Properties larger than this are not kept for the next publish to share.
REMEMBERED_BYTES = 4096

# A whole `basic.ack` frame. A publisher that waits for each confirm is sent one for every message.
_ACK_FRAME = struct.Struct(">BHI4sQ?c")
_ACK_PREFIX, _ACK_SIZE = METHODS["basic.ack"].prefix, 13


class TransactionBudget:
    """The bytes of uncommitted publishes on all of a connection's channels."""

    def __init__(self, max_body_bytes: int) -> None:
        self._limit = max(TRANSACTION_BYTES, 2 * max_body_bytes)
        self._used = 0

    def take(self, size: int) -> None:
        if self._used + size > self._limit:
            raise TooLarge(f"this connection's uncommitted publishes would pass the limit of {self._limit} bytes")
        self._used += size

    def give_back(self, size: int) -> None:
        self._used -= size


class Publisher:
    """`fail` closes the channel, and blames a method by its ids."""

    def __init__(
        self,
        number: int,
        session: Session,
        output: Output,
        budget: TransactionBudget,
        fail: Callable[[Exception, tuple[int, int]], None],
    ) -> None:
        self._number = number
        self._session = session
        self._output = output
        self._budget = budget
        self._fail = fail
        self._limits = session.limits
        self._sends: list[Send] = []
        self._transaction_bytes = 0
        self._batches = 0
        self._flushed = asyncio.Event()
        self._confirmed = 0
        self._failure: RedMQError | None = None
        self._permissions = Permissions(session.user, session.vhost, session.client)
        # Whether a publish to the present exchange could be forbidden, and whether the last one looks so.
        self._watchful = self._doubtful = False
        self._grant: GrantRecord | None = None
        self._restricted = True
        self._allowed_key: str | None = None
        # Publishes mostly repeat these, so each is looked at only when it differs from the last.
        self._exchange: str | None = None
        self._properties: bytes | None = None
        self._bits = 0
        self._fields: SendFields
        self._reply_queue: str | None = None
        # It changes only while no publish is in hand, since a method waits for those before it.
        self.mode = SendMode.UNCONFIRMED

    @property
    def unflushed(self) -> bool:
        return self._batches > 0

    @property
    def reply_queue(self) -> str | None:
        """Where direct replies go, while the channel consumes them."""
        return self._reply_queue

    @reply_queue.setter
    def reply_queue(self, name: str | None) -> None:
        self._reply_queue, self._properties = name, None

    def publish(self, payload: bytes, properties: bytes, body: bytes | None) -> bool:
        """Add it to the next batch. Returns False if it has to wait for `prepare` first."""
        exchange, key, bits = decode_publish(payload)
        if self._doubtful:
            return False
        if properties != self._properties or bits != self._bits:
            self._read(properties, bits)
        if body is None:
            raise TooLarge(f"message size is larger than configured max size {self._limits.max_body_bytes}")
        if exchange != self._exchange:
            vhost, user = self._session.vhost, self._session.user
            if not (record := vhost.router.exchange(exchange)):
                return False
            if (grant := vhost.grants.get(user)) is not self._grant:
                self._grant, self._restricted = grant, not self._permissions.sends_anywhere
            self._exchange, self._allowed_key = exchange, None
            self._watchful = self._restricted or record.internal or user in vhost.topic_grants
        kind, headers, extras = self._fields
        send = Send(exchange, key, body, kind, None, headers, extras)
        if self.mode is SendMode.TRANSACTION:
            self._hold(send, len(properties))
        elif self._watchful:
            self._doubtful = self._looks_forbidden(send, extras)
        self._sends.append(send)
        return True

    async def prepare(self, payload: bytes) -> None:
        """Nothing may be sent after a publish that closes the channel, so wait until it is known that none has."""
        if self._doubtful:
            self.submit()
            await self.flush()
            self._doubtful = False
        else:
            await self._find_exchange(decode_publish(payload)[0])

    async def _find_exchange(self, exchange: str) -> None:
        """Another broker may have declared it a moment ago."""
        try:
            await self._session.find_exchange(exchange)
        except UnknownExchange as error:
            raise reword(error, {"exchange": exchange}, self._session) from None
        except Unavailable:
            # The publish can wait for Redis, and then gets its outcome from the broker.
            pass
        self._exchange, self._allowed_key, self._watchful = exchange, None, True

    def submit(self) -> None:
        if not self._sends:
            return
        sends = self._sends
        self.roll_back()
        try:
            self._session.send(sends, functools.partial(self._take_outcomes, sends), mode=self.mode)
        except RedMQError as error:
            self._fail(error, PUBLISH.ids)
        else:
            self._batches += 1
            self._flushed.clear()

    async def flush(self) -> None:
        if self._batches:
            await self._flushed.wait()

    async def commit(self) -> None:
        self.submit()
        await self.flush()
        if self._failure:
            raise self._failure

    def roll_back(self) -> None:
        if self._transaction_bytes:
            self._budget.give_back(self._transaction_bytes)
        self._sends, self._transaction_bytes, self._exchange = [], 0, None
        if self._properties and len(self._properties) > REMEMBERED_BYTES:
            self._properties = None
            del self._fields

    def _read(self, properties: bytes, bits: int) -> None:
        if bits & IMMEDIATE:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "immediate=true")
        account = self._session.vhost.users.get(self._session.user)
        user = None if may_impersonate(account) else self._session.user
        self._fields = read_properties(properties, bool(bits & MANDATORY), user, self._reply_queue, self._limits)
        # Remembering an impersonator's would let them go on after losing the tag.
        self._properties, self._bits = None if user is None else properties, bits

    def _looks_forbidden(self, send: Send, extras: AmqpExtras) -> bool:
        """The broker has the last word, since permissions may just have changed."""
        try:
            if send.key != self._allowed_key:
                self._permissions.require_send(send.exchange, send.key, amqp=True)
                if (record := self._session.vhost.exchange(send.exchange)) and record.internal:
                    return True
                self._allowed_key = send.key
            for key in extras.cc + extras.bcc:
                self._permissions.require_key("write", send.exchange, key)
            if extras.reply_to:
                self._permissions.require_reply_to(extras.reply_to)
        except AccessDenied:
            return True
        return False

    def _hold(self, send: Send, properties_size: int) -> None:
        """A publish that is sure to fail does so now, while none of its transaction is stored."""
        self._session.check_send(send)
        size = len(send.body) + properties_size + SEND_OVERHEAD_BYTES
        self._budget.take(size)
        self._transaction_bytes += size

    def _take_outcomes(self, sends: list[Send], outcomes: list[Outcome]) -> None:
        first = self._confirmed + 1
        if set(map(type, outcomes)) != {int}:
            for tag, (send, outcome) in enumerate(zip(sends, outcomes, strict=True), first):
                if isinstance(outcome, Unroutable):
                    self._return(send)
                elif isinstance(outcome, RedMQError):
                    self._ack(tag - 1)
                    self._refuse(tag, send, outcome)
        self._ack(first + len(sends) - 1)
        self._batches -= 1
        if not self._batches:
            self._flushed.set()

    def _ack(self, last: int) -> None:
        """Confirm every tag up to `last`. None is confirmed after one that closes the channel: that would cover it."""
        if self.mode is SendMode.CONFIRMED and last > self._confirmed and not self._failure:
            multiple, self._confirmed = last > self._confirmed + 1, last
            self._output.write(_ACK_FRAME.pack(METHOD, self._number, _ACK_SIZE, _ACK_PREFIX, last, multiple, END))

    def _return(self, send: Send) -> None:
        assert isinstance(send.extras, AmqpExtras)
        reply = Reply.NO_ROUTE
        method = method_frame(
            self._number,
            "basic.return",
            reply_code=reply,
            reply_text=reply.name,
            exchange=send.exchange,
            routing_key=send.key,
        )
        self._output.send_content(self._number, method, send.extras.properties or b"", send.body)

    def _refuse(self, tag: int, send: Send, error: RedMQError) -> None:
        if self.mode is SendMode.CONFIRMED and isinstance(error, PASSING_ERRORS):
            if not self._failure:
                self._output.send(self._number, "basic.nack", delivery_tag=tag)
                self._confirmed = tag
        elif not self._failure:
            self._failure = error
            if self.mode is not SendMode.TRANSACTION:
                self._fail(self._failure, PUBLISH.ids)
