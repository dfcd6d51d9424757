"""A channel's publishes on their way to the broker, and their outcomes as confirms, returns and errors."""

import asyncio
import functools
from typing import TYPE_CHECKING

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import (
    RedMQError,
    TooLarge,
    Unavailable,
    UnknownExchange,
    Unroutable,
)
from redmq_server.broker import PASSING_ERRORS
from redmq_server.model.sending import AmqpExtras, Outcome, SendMode
from redmq_server.protocols.amqp.codec.frames import body_frames, header_frame, method_frame
from redmq_server.protocols.amqp.codec.parser import PUBLISH
from redmq_server.protocols.amqp.codec.replies import AmqpError, Reply
from redmq_server.protocols.amqp.codec.traffic import IMMEDIATE, MANDATORY, decode_publish
from redmq_server.protocols.amqp.errors import reword
from redmq_server.protocols.amqp.incoming import Meaning, read_properties

if TYPE_CHECKING:
    from redmq_server.protocols.amqp.channel import Channel

# For the uncommitted publishes of all of a connection's channels. Each counts for its overhead too.
TRANSACTION_BYTES = 128 * 2**20
SEND_OVERHEAD_BYTES = 512
# Properties larger than this are not kept for the next publish to share.
REMEMBERED_BYTES = 4096


class Publisher:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._session = channel.session
        self._limits = channel.session.limits
        self._sends: list[Send] = []
        self._transaction_bytes = 0
        self._batches = 0
        self._flushed = asyncio.Event()
        self._confirmed = 0
        self._failure: RedMQError | None = None
        # Publishes mostly repeat these, so each is looked at only when it differs from the last.
        self._exchange: str | None = None
        self._properties: bytes | None = None
        self._bits = 0
        self._meaning: Meaning
        self._reply_queue: str | None = None
        self.confirming = False
        self.transactional = False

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
        """Add it to the next batch. Returns False if the exchange is unknown here, and needs `find_exchange` first."""
        exchange, key, bits = decode_publish(payload)
        if properties != self._properties or bits != self._bits:
            self._read(properties, bits)
        if body is None:
            raise TooLarge(f"message size is larger than configured max size {self._limits.max_body_bytes}")
        if exchange != self._exchange:
            if not self._session.vhost.router.exchange(exchange):
                return False
            self._exchange = exchange
        kind, headers, extras = self._meaning
        send = Send(exchange, key, body, kind, None, headers, extras)
        if self.transactional:
            self._hold(send, len(properties))
        self._sends.append(send)
        return True

    async def find_exchange(self, payload: bytes) -> None:
        """Another broker may have declared it a moment ago. If not, nothing after this publish may be sent."""
        exchange = decode_publish(payload)[0]
        try:
            await self._session.find_exchange(exchange)
        except UnknownExchange as error:
            raise reword(error, {"exchange": exchange}, self._session) from None
        except Unavailable:
            # The publish can wait for Redis, and then gets its verdict from the broker.
            pass
        self._exchange = exchange

    def submit(self) -> None:
        if not self._sends:
            return
        sends = self._sends
        self.roll_back()
        try:
            self._session.send(sends, functools.partial(self._take_outcomes, sends), mode=self._mode)
        except RedMQError as error:
            self._channel.fail(error, PUBLISH.ids)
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
        self._channel.connection.transaction_bytes -= self._transaction_bytes
        self._sends, self._transaction_bytes, self._exchange = [], 0, None
        if self._properties and len(self._properties) > REMEMBERED_BYTES:
            self._properties = None
            del self._meaning

    @property
    def _mode(self) -> SendMode:
        if self.transactional:
            return SendMode.TRANSACTION
        return SendMode.CONFIRMED if self.confirming else SendMode.UNCONFIRMED

    def _read(self, properties: bytes, bits: int) -> None:
        if bits & IMMEDIATE:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "immediate=true")
        user = self._session.user
        self._meaning = read_properties(properties, bool(bits & MANDATORY), user, self._reply_queue, self._limits)
        self._properties, self._bits = properties, bits

    def _hold(self, send: Send, properties_size: int) -> None:
        """A publish that is sure to fail does so now, while none of its transaction is stored."""
        self._session.check_send(send)
        size = len(send.body) + properties_size + SEND_OVERHEAD_BYTES
        limit = max(TRANSACTION_BYTES, 2 * self._limits.max_body_bytes)
        if self._channel.connection.transaction_bytes + size > limit:
            raise TooLarge(f"this connection's uncommitted publishes would pass the limit of {limit} bytes")
        self._channel.connection.transaction_bytes += size
        self._transaction_bytes += size

    def _take_outcomes(self, sends: list[Send], outcomes: list[Outcome]) -> None:
        first = self._confirmed + 1
        if set(map(type, outcomes)) != {int}:
            for tag, (send, outcome) in enumerate(zip(sends, outcomes, strict=True), first):
                if isinstance(outcome, Unroutable):
                    self._return(send)
                elif isinstance(outcome, RedMQError):
                    self._confirm("basic.ack", tag - 1)
                    self._refuse(tag, send, outcome)
        self._confirm("basic.ack", first + len(sends) - 1)
        self._batches -= 1
        if not self._batches:
            self._flushed.set()

    def _confirm(self, name: str, last: int) -> None:
        """Settle every tag up to `last`. None is settled after one that closes the channel, as that would cover it."""
        if self.confirming and last > self._confirmed and not self._failure:
            self._channel.send(name, delivery_tag=last, multiple=last > self._confirmed + 1)
            self._confirmed = last

    def _return(self, send: Send) -> None:
        assert isinstance(send.extras, AmqpExtras)
        number, connection, reply = self._channel.number, self._channel.connection, Reply.NO_ROUTE
        method = method_frame(
            number,
            "basic.return",
            reply_code=reply,
            reply_text=reply.name,
            exchange=send.exchange,
            routing_key=send.key,
        )
        header = header_frame(number, send.extras.properties or b"", len(send.body))
        connection.write(b"".join([method, header, *body_frames(number, send.body, connection.frame_max)]))

    def _refuse(self, tag: int, send: Send, error: RedMQError) -> None:
        if self.confirming and isinstance(error, PASSING_ERRORS):
            self._confirm("basic.nack", tag)
        elif not self._failure:
            self._failure = error
            if not self.transactional:
                self._channel.fail(self._failure, PUBLISH.ids)
