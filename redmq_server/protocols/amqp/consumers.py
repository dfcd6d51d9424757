"""A channel's ways to receive: consumers with their prefetch, and `basic.get`."""

from collections.abc import Callable
from typing import Any, TypeVar

from redmq_client.protocol.errors import DeadlinePassed, DeliveryLost, Invalid, NotFound, RedMQError
from redmq_server.broker import Credit, Reader, Session
from redmq_server.clock import Clock
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.arguments import channel_options
from redmq_server.model.elements import decode_element
from redmq_server.model.records import DIRECT_REPLY_PREFIX, Declared
from redmq_server.protocols.amqp.codec.frames import method_frame
from redmq_server.protocols.amqp.declarations import MAX_COUNT, is_stream_queue, new_name
from redmq_server.protocols.amqp.deliveries import Deliveries
from redmq_server.protocols.amqp.incoming import REPLY_TO
from redmq_server.protocols.amqp.outgoing import delivery_properties
from redmq_server.protocols.amqp.output import Output, State
from redmq_server.protocols.amqp.publisher import Publisher
from redmq_server.protocols.amqp.queue_reader import QueueReader
from redmq_server.protocols.amqp.stream_consumer import OFFSET, StreamConsumer, check_stream_consumer, stream_start

# How many queues keep their reader from one `basic.get` to the next.
KEPT_GETTERS = 64

R = TypeVar("R", bound=QueueReader)


class Consumers:
    """`fail` closes the channel. `when_answered` puts off an action until the method under way has had its answer."""

    def __init__(
        self,
        number: int,
        session: Session,
        clock: Clock,
        output: Output,
        deliveries: Deliveries,
        publisher: Publisher,
        fail: Callable[[Exception], None],
        when_answered: Callable[[Callable[[], None]], None],
    ) -> None:
        self._number = number
        self._session = session
        self._clock = clock
        self._output = output
        self._deliveries = deliveries
        self._publisher = publisher
        self._fail = fail
        self._when_answered = when_answered
        self._by_tag: dict[str, QueueReader] = {}
        self._getters: dict[str, QueueReader] = {}
        # Every one that is open, retired ones included.
        self._receivers: dict[QueueReader, None] = {}
        self._unlimited = session.limits.max_in_flight
        self._prefetch = self._shared_prefetch = 0
        self._shared: Credit | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "consumer_count": len(self._by_tag),
            "prefetch_count": self._prefetch,
            "global_prefetch_count": self._shared_prefetch,
            "messages_unacknowledged": sum(receiver.held for receiver in self._receivers),
            "consumers": [
                {
                    "consumer_tag": tag,
                    "queue": each.reader.record.name,
                    "ack_required": not each.no_ack,
                    "prefetch_count": 0 if each.window == self._unlimited else each.window,
                }
                for tag, each in self._by_tag.items()
            ],
        }

    async def set_prefetch(self, prefetch_size: int, prefetch_count: int, shared: bool) -> dict[str, Any]:
        if prefetch_size:
            raise AmqpError(Reply.NOT_IMPLEMENTED, f"prefetch_size!=0 ({prefetch_size})")
        if shared:
            await self._set_shared_prefetch(prefetch_count)
            return {}
        self._prefetch = prefetch_count
        # RabbitMQ leaves running consumers alone. But Celery asks only a broker named RabbitMQ for a global prefetch,
        # and relies on raising and lowering this one as it holds tasks that are not yet due.
        for receiver in self._limited():
            receiver.set_window(max(receiver.first_window, prefetch_count or self._unlimited))
        return {}

    async def consume(
        self,
        queue: str,
        consumer_tag: str,
        no_local: bool,
        no_ack: bool,
        exclusive: bool,
        no_wait: bool,
        arguments: dict[str, Any],
    ) -> None:
        tag, priority, timeout = consumer_tag or new_name("amq.ctag-"), _priority(arguments), _timeout(arguments)
        if tag in self._by_tag:
            raise AmqpError(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if is_direct := queue == REPLY_TO:
            queue = await self._declare_reply_queue(no_ack)
        receiver: QueueReader
        if await is_stream_queue(self._session, queue):
            check_stream_consumer(queue, self._prefetch, self._shared_prefetch, no_ack)
            receiver = await self._open_stream(queue, tag, arguments)
        else:
            if OFFSET in arguments and queue in self._session.vhost.channels:
                raise Invalid(f"invalid arg '{OFFSET}': queue '{queue}' is not a stream")
            receiver = self._new_reader(QueueReader, tag, no_ack)
            reader = await self._open(receiver, queue, priority=priority, exclusive=exclusive, label=tag)
            reader.starts = "in_turn"
            if timeout:
                reader.limit_time(timeout)
        receiver.share(self._shared)
        self._by_tag[tag] = receiver
        if is_direct:
            self._publisher.reply_queue = queue
        if not no_wait:
            self._output.send(self._number, "basic.consume-ok", consumer_tag=tag)
        receiver.first_window = (receiver.limited and self._prefetch) or self._unlimited
        receiver.set_window(receiver.first_window)

    async def cancel(self, consumer_tag: str) -> dict[str, Any]:
        if receiver := self._by_tag.get(consumer_tag):
            self._unlist(receiver)
            try:
                await receiver.reader.stop()
            except NotFound:
                # Its leaving has deleted an auto-delete queue, or someone else just has.
                pass
            self._retire(receiver)
        return {"consumer_tag": consumer_tag}

    async def get(self, queue: str, no_ack: bool) -> None:
        receiver = await self._getter(queue)
        try:
            found = await receiver.reader.get()
        except NotFound:
            # The reader was kept from an earlier get, and another broker may have a new queue of that name.
            receiver = await self._getter(queue)
            found = await receiver.reader.get()
        if found is None:
            self._output.send(self._number, "basic.get-empty")
            return
        reader_tag, element, left = found[0], decode_element(found[1]), found[2]
        content = element.content
        method = method_frame(
            self._number,
            "basic.get-ok",
            delivery_tag=self._deliveries.next_tag,
            redelivered=element.redelivered,
            exchange=content.exchange,
            routing_key=content.key,
            message_count=min(left, MAX_COUNT),
        )
        properties = delivery_properties(element, receiver.reader.counts_deliveries, polled=True)
        if self._output.state is State.OPEN:
            self._output.send_content(self._number, method, properties, content.body)
            self._deliveries.add(receiver, reader_tag, 1, no_ack)

    def _settled(self, receiver: QueueReader, count: int) -> None:
        if self._shared and receiver.counted:
            self._shared.grant(count)
        if receiver.retired:
            self._retire(receiver)

    def _ended(self, receiver: QueueReader, error: RedMQError) -> None:
        """The broker has closed its reader."""
        if receiver not in self._receivers:
            return
        was_consuming = self._by_tag.get(receiver.tag or "") is receiver
        self._unlist(receiver)
        self._retire(receiver)
        if not isinstance(error, NotFound):
            if was_consuming or receiver.held:
                self._fail(error)
        elif was_consuming and "consumer_cancel_notify" in self._output.capabilities:
            # A client that is deleting the queue itself does not expect this ahead of the answer.
            self._when_answered(
                lambda: self._output.send(self._number, "basic.cancel", consumer_tag=receiver.tag, no_wait=True)
            )

    def leave(self, *, clean: bool) -> None:
        unsettled = self._deliveries.open_tags()
        for receiver in self._receivers:
            receiver.leave(unsettled.get(receiver, []), clean=clean)

    async def wait_until_left(self) -> None:
        for receiver in list(self._receivers):
            await receiver.reader.close()

    def _new_reader(self, kind: type[R], tag: str | None = None, no_ack: bool = False) -> R:
        return kind(self._number, self._output, self._deliveries, self._settled, self._ended, tag, no_ack)

    async def _getter(self, queue: str) -> QueueReader:
        if (receiver := self._getters.pop(queue, None)) is None:
            if await is_stream_queue(self._session, queue):
                raise AmqpError(Reply.NOT_IMPLEMENTED, f"basic.get not supported by stream '{queue}'")
            receiver = self._new_reader(QueueReader)
            await self._open(receiver, queue, consumer=False)
        self._getters[queue] = receiver
        if len(self._getters) > KEPT_GETTERS:
            self._retire(self._getters.pop(next(iter(self._getters))))
        return receiver

    async def _open(self, receiver: QueueReader, queue: str, **settings: Any) -> Reader:
        receiver.reader = reader = await self._session.read(queue, receiver, **settings)
        reader.revoked.connect(lambda _, error: self._revoked(reader, error))
        self._add(receiver)
        return reader

    async def _open_stream(self, stream: str, tag: str, arguments: dict[str, Any]) -> StreamConsumer:
        if "x-priority" in arguments:
            raise Invalid(f"invalid arg 'x-priority': every consumer of stream '{stream}' gets every message")
        start, receiver = stream_start(arguments, self._clock.time()), self._new_reader(StreamConsumer, tag)
        receiver.first_offset = start if isinstance(start, int) else 0
        receiver.reader = await self._session.read_stream(stream, receiver, start, lenient=True, label=tag)
        self._add(receiver)
        return receiver

    def _add(self, receiver: QueueReader) -> None:
        if receiver.error:
            raise receiver.error
        self._receivers[receiver] = None

    def _revoked(self, reader: Reader, error: DeliveryLost) -> None:
        """AMQP cannot take back one delivery, so the channel closes, as RabbitMQ's does when an ack is overdue."""
        # At once, or the message could come back to this very consumer. The rest return at no cost in attempts.
        reader.leave()
        what = "timed out" if isinstance(error, DeadlinePassed) else "is no longer awaited"
        text = f"delivery acknowledgement on channel {self._number} {what}: {error}"
        self._fail(AmqpError(Reply.PRECONDITION_FAILED, text))

    async def _declare_reply_queue(self, no_ack: bool) -> str:
        if self._publisher.reply_queue:
            raise Invalid("reply consumer already set")
        if not no_ack:
            raise Invalid("reply consumer cannot acknowledge")
        declared = Declared(durable=False, auto_delete=True)
        return (
            await self._session.declare_channel(new_name(DIRECT_REPLY_PREFIX), declared=declared, private=True)
        ).name

    async def _set_shared_prefetch(self, count: int) -> None:
        if self._shared and count:
            self._shared.grant(count - self._shared_prefetch)
        else:
            self._shared = shared = Credit() if count else None
            for receiver in self._by_tag.values():
                receiver.share(shared)
            if shared:
                # What a commit in flight is bringing must be counted among what is held.
                for receiver in self._limited():
                    await receiver.flush()
                shared.grant(count - sum(receiver.held for receiver in self._receivers if receiver.counted))
        self._shared_prefetch = count

    def _limited(self) -> list[QueueReader]:
        return [receiver for receiver in self._by_tag.values() if receiver.limited]

    def _unlist(self, receiver: QueueReader) -> None:
        queue = receiver.reader.record.name
        if self._getters.get(queue) is receiver:
            del self._getters[queue]
        if receiver.tag is not None and self._by_tag.get(receiver.tag) is receiver:
            del self._by_tag[receiver.tag]
        if queue == self._publisher.reply_queue:
            self._publisher.reply_queue = None

    def _retire(self, receiver: QueueReader) -> None:
        receiver.retired = True
        if not receiver.held:
            receiver.reader.leave()
            self._receivers.pop(receiver, None)


def _timeout(arguments: dict[str, Any]) -> float | None:
    given = {name: value for name, value in arguments.items() if name == "x-consumer-timeout"}
    return channel_options(given).get("ack_timeout")


def _priority(arguments: dict[str, Any]) -> int:
    priority = arguments.get("x-priority", 0)
    if type(priority) is not int:
        raise Invalid(f"invalid arg 'x-priority': expected a whole number, not {priority!r:.60}")
    return priority
