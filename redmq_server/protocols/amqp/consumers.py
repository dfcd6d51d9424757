"""A channel's ways to receive: consumers with their prefetch, and `basic.get`."""

from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import Invalid, NotFound, RedMQError
from redmq_server.broker import Credit
from redmq_server.model.elements import decode_element
from redmq_server.model.records import DIRECT_REPLY_PREFIX, Declared
from redmq_server.protocols.amqp.codec.frames import body_frames, header_frame, method_frame
from redmq_server.protocols.amqp.codec.replies import AmqpError, Reply
from redmq_server.protocols.amqp.deliveries import Deliveries
from redmq_server.protocols.amqp.incoming import REPLY_TO
from redmq_server.protocols.amqp.outgoing import delivery_properties
from redmq_server.protocols.amqp.publisher import Publisher
from redmq_server.protocols.amqp.source import Source
from redmq_server.protocols.amqp.topology import MAX_COUNT, new_name

if TYPE_CHECKING:
    from redmq_server.protocols.amqp.channel import Channel

# How many queues keep their reader from one `basic.get` to the next.
KEPT_GETTERS = 64


class Consumers:
    def __init__(self, channel: "Channel", deliveries: Deliveries, publisher: Publisher) -> None:
        self.channel = channel
        self.deliveries = deliveries
        self._publisher = publisher
        self._session = channel.session
        self._by_tag: dict[str, Source] = {}
        self._getters: dict[str, Source] = {}
        # Every source whose reader is open, retired ones included.
        self._sources: dict[Source, None] = {}
        self._unlimited = channel.session.limits.max_in_flight
        self._prefetch = self._shared_prefetch = 0
        self._shared: Credit | None = None

    def describe(self) -> dict[str, int]:
        return {
            "consumer_count": len(self._by_tag),
            "prefetch_count": self._prefetch,
            "global_prefetch_count": self._shared_prefetch,
            "messages_unacknowledged": sum(source.held for source in self._sources),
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
        for source in self._limited():
            source.set_window(max(source.first_window, prefetch_count or self._unlimited))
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
        tag, priority = consumer_tag or new_name("amq.ctag-"), _priority(arguments)
        if tag in self._by_tag:
            raise AmqpError(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if is_direct := queue == REPLY_TO:
            queue = await self._declare_reply_queue(no_ack)
        source = Source(self, tag, no_ack)
        shared = self._shared if source.limited else None
        await self._open(source, queue, priority=priority, exclusive=exclusive, shared=shared, label=tag)
        self._by_tag[tag] = source
        if is_direct:
            self._publisher.reply_queue = queue
        if not no_wait:
            self.channel.send("basic.consume-ok", consumer_tag=tag)
        source.first_window = (source.limited and self._prefetch) or self._unlimited
        source.set_window(source.first_window)

    async def cancel(self, consumer_tag: str) -> dict[str, Any]:
        if source := self._by_tag.get(consumer_tag):
            self._unlist(source)
            try:
                await source.reader.stop()
            except NotFound:
                # Its leaving has deleted an auto-delete queue, or someone else just has.
                pass
            self._retire(source)
        return {"consumer_tag": consumer_tag}

    async def get(self, queue: str, no_ack: bool) -> None:
        source = await self._getter(queue)
        try:
            found = await source.reader.get()
        except NotFound:
            # The reader was kept from an earlier get, and another broker may have a new queue of that name.
            source = await self._getter(queue)
            found = await source.reader.get()
        if found is None:
            self.channel.send("basic.get-empty")
            return
        reader_tag, element, left = found[0], decode_element(found[1]), found[2]
        content, number, connection = element.content, self.channel.number, self.channel.connection
        method = method_frame(
            number,
            "basic.get-ok",
            delivery_tag=self.deliveries.next_tag,
            redelivered=element.redelivered,
            exchange=content.exchange,
            routing_key=content.key,
            message_count=min(left, MAX_COUNT),
        )
        header = header_frame(number, delivery_properties(element, source.reader.counts_deliveries), len(content.body))
        if connection.is_open:
            connection.write(b"".join([method, header, *body_frames(number, content.body, connection.frame_max)]))
            self.deliveries.add(source, reader_tag, 1, no_ack)

    def settled(self, source: Source, count: int) -> None:
        if self._shared and source.limited:
            self._shared.grant(count)
        if source.retired:
            self._retire(source)

    def ended(self, source: Source, error: RedMQError) -> None:
        """The broker has closed the source's reader."""
        if source not in self._sources:
            return
        was_consuming = self._by_tag.get(source.tag or "") is source
        self._unlist(source)
        self._retire(source)
        if not isinstance(error, NotFound):
            if was_consuming or source.held:
                self.channel.fail(error)
        elif was_consuming and self.channel.connection.is_capable("consumer_cancel_notify"):
            # A client that is deleting the queue itself does not expect this ahead of the answer.
            self.channel.when_answered(lambda: self.channel.send("basic.cancel", consumer_tag=source.tag, no_wait=True))

    def leave(self, *, clean: bool) -> None:
        unsettled = self.deliveries.open_tags()
        for source in self._sources:
            source.leave(unsettled.get(source, []), clean=clean)

    async def wait_until_left(self) -> None:
        for source in list(self._sources):
            await source.reader.close()

    async def _getter(self, queue: str) -> Source:
        if (source := self._getters.pop(queue, None)) is None:
            source = Source(self)
            await self._open(source, queue, consumer=False)
        self._getters[queue] = source
        if len(self._getters) > KEPT_GETTERS:
            self._retire(self._getters.pop(next(iter(self._getters))))
        return source

    async def _open(self, source: Source, queue: str, **settings: Any) -> None:
        source.reader = await self._session.read(queue, source, **settings)
        if source.error:
            raise source.error
        self._sources[source] = None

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
            for source in (running := self._limited()):
                source.reader.share(shared)
            if shared:
                # What a commit in flight is bringing must be counted among what is held.
                for source in running:
                    await source.flush()
                shared.grant(count - sum(source.held for source in self._sources if source.limited))
        self._shared_prefetch = count

    def _limited(self) -> list[Source]:
        return [source for source in self._by_tag.values() if source.limited]

    def _unlist(self, source: Source) -> None:
        queue = source.reader.record.name
        if self._getters.get(queue) is source:
            del self._getters[queue]
        if source.tag is not None and self._by_tag.get(source.tag) is source:
            del self._by_tag[source.tag]
        if queue == self._publisher.reply_queue:
            self._publisher.reply_queue = None

    def _retire(self, source: Source) -> None:
        source.retired = True
        if not source.held:
            source.reader.leave()
            self._sources.pop(source, None)


def _priority(arguments: dict[str, Any]) -> int:
    if "x-stream-offset" in arguments:
        raise Invalid("invalid arg 'x-stream-offset': RedMQ has no streams")
    priority = arguments.get("x-priority", 0)
    if type(priority) is not int:
        raise Invalid(f"invalid arg 'x-priority': expected a whole number, not {priority!r:.60}")
    return priority
