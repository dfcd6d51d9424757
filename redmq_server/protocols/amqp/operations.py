"""What an open channel can be asked to do. Methods go to the part that owns them; transactions span two parts."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any

from redmq_client.protocol.errors import Invalid, Locked, NotFound
from redmq_server.broker import Session
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.sending import SendMode
from redmq_server.protocols.amqp import declarations
from redmq_server.protocols.amqp.consumers import Consumers
from redmq_server.protocols.amqp.deliveries import Deliveries
from redmq_server.protocols.amqp.errors import reword
from redmq_server.protocols.amqp.output import Output
from redmq_server.protocols.amqp.publisher import Publisher

# The fields of the method's `-ok`, or None where it has no answer or has sent its own.
Answer = dict[str, Any] | None


class Operations:
    def __init__(
        self,
        number: int,
        session: Session,
        output: Output,
        publisher: Publisher,
        deliveries: Deliveries,
        consumers: Consumers,
    ) -> None:
        self._number = number
        self._session = session
        self._output = output
        self._last_queue = ""
        self.publisher = publisher
        self.deliveries = deliveries
        self.consumers = consumers

    @property
    def unflushed(self) -> bool:
        """Whether anything that a later method should see is not yet committed."""
        return self.publisher.unflushed or self.deliveries.unflushed

    def describe(self) -> dict[str, Any]:
        """By the names of RabbitMQ's HTTP API."""
        mode = self.publisher.mode
        return {
            "confirm": mode is SendMode.CONFIRMED,
            "transactional": mode is SendMode.TRANSACTION,
        } | self.consumers.describe()

    def submit(self) -> None:
        """Hand the publishes and settles so far to the broker, unless they wait for a commit."""
        if self.publisher.mode is not SendMode.TRANSACTION:
            self.publisher.submit()
            self.deliveries.submit()

    async def flush(self) -> None:
        await self.publisher.flush()
        await self.deliveries.flush()

    def leave(self, *, clean: bool) -> None:
        self._roll_back()
        self.consumers.leave(clean=clean)

    async def close(self) -> None:
        self.leave(clean=True)
        await self.consumers.wait_until_left()

    def perform(self, name: str, fields: dict[str, Any]) -> Coroutine[Any, Any, None] | None:
        """Do what the method asks, and return whatever part of that has to wait."""
        handler = self._handler(name)
        if name in declarations.METHODS and name != "queue.purge":
            declarations.clean_names(fields, self._session.vhost)
        if fields.get("queue") == "" and (name != "queue.declare" or fields["passive"]):
            self._name_last_queue(name, fields)
        no_wait = name != "basic.consume" and fields.pop("no_wait", False)
        answer = handler(**fields)
        if isinstance(answer, Coroutine):
            return self._finish(name, fields, answer, no_wait)
        self._answer(name, answer, no_wait)
        return None

    def _handler(self, name: str) -> Callable[..., Answer | Coroutine[Any, Any, Answer]]:
        if name in declarations.METHODS:
            return functools.partial(declarations.METHODS[name], self._session)
        handlers: dict[str, Callable[..., Any]] = {
            "basic.nack": self._nack,
            "basic.reject": self._nack,
            "basic.get": self.consumers.get,
            "basic.qos": self.consumers.set_prefetch,
            "basic.consume": self.consumers.consume,
            "basic.cancel": self.consumers.cancel,
            "basic.recover": self._recover,
            "basic.recover-async": self._recover,
            "confirm.select": self._select_confirms,
            "tx.select": self._select_transactions,
            "tx.commit": self._commit,
            "tx.rollback": self._discard,
            "channel.flow": _flow,
            "access.request": lambda: {"ticket": 1},
            # The late answer to a close that crossed the peer's own.
            "channel.close-ok": lambda: None,
        }
        if name == "channel.open":
            raise AmqpError(Reply.CHANNEL_ERROR, "second 'channel.open' seen")
        if name not in handlers:
            raise AmqpError(Reply.COMMAND_INVALID, f"a client cannot send {name} on a channel")
        return handlers[name]

    async def _finish(
        self, name: str, fields: dict[str, Any], work: Coroutine[Any, Any, Answer], no_wait: bool
    ) -> None:
        try:
            answer = await work
        except (NotFound, Locked) as error:
            raise reword(error, fields, self._session) from None
        if answer and name == "queue.declare":
            self._last_queue = answer["queue"]
        self._answer(name, answer, no_wait)

    def _answer(self, name: str, answer: Answer, no_wait: bool) -> None:
        if answer is not None and not no_wait and name != "basic.recover-async":
            self._output.send(self._number, f"{name}-ok", **answer)

    def _name_last_queue(self, name: str, fields: dict[str, Any]) -> None:
        """An empty name stands for the queue that the channel declared last, and then so does an empty key."""
        if not self._last_queue:
            raise AmqpError(Reply.NOT_FOUND, f"no previously declared queue for {name}")
        fields["queue"] = self._last_queue
        if fields.get("routing_key") == "":
            fields["routing_key"] = self._last_queue

    def _nack(self, delivery_tag: int, requeue: bool, multiple: bool = False) -> None:
        self.deliveries.settle(delivery_tag, multiple, "requeue" if requeue else "reject")

    def _recover(self, requeue: bool) -> Answer:
        if not requeue:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "requeue=false")
        self.deliveries.recover()
        return {}

    def _select_confirms(self) -> Answer:
        if self.publisher.mode is SendMode.TRANSACTION:
            raise Invalid("cannot switch from tx to confirm mode")
        self.publisher.mode = SendMode.CONFIRMED
        return {}

    def _select_transactions(self) -> Answer:
        if self.publisher.mode is SendMode.CONFIRMED:
            raise Invalid("cannot switch from confirm to tx mode")
        self.publisher.mode = SendMode.TRANSACTION
        return {}

    async def _commit(self) -> Answer:
        """The settles follow the publishes, so that a crash between the two repeats a message and loses none."""
        self._require_transaction()
        await self.publisher.commit()
        await self.deliveries.commit()
        return {}

    def _discard(self) -> Answer:
        self._require_transaction()
        self._roll_back()
        return {}

    def _roll_back(self) -> None:
        self.publisher.roll_back()
        self.deliveries.roll_back()

    def _require_transaction(self) -> None:
        if self.publisher.mode is not SendMode.TRANSACTION:
            raise Invalid("channel is not transactional")


def _flow(active: bool) -> Answer:
    if not active:
        raise AmqpError(Reply.NOT_IMPLEMENTED, "active=false")
    return {"active": True}
