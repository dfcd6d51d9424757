"""One of the broker's readers as a channel uses it: for a consumer, or for `basic.get` on one queue."""

import contextlib
from collections.abc import Callable

from redmq_client.protocol.errors import NotFound, RedMQError
from redmq_server.broker import Credit, Reader, StreamReader
from redmq_server.model.elements import decode_element
from redmq_server.protocols.amqp.codec.traffic import DeliveryEncoder
from redmq_server.protocols.amqp.deliveries import Deliveries, Disposition
from redmq_server.protocols.amqp.outgoing import delivery_properties
from redmq_server.protocols.amqp.output import Output, State
from redmq_server.protocols.amqp.prefetch import Uncounted


class QueueReader:
    """The broker's `Receiver`. One for `basic.get` has no `tag`, and never any credit."""

    under_global_prefetch = True

    def __init__(
        self,
        number: int,
        output: Output,
        deliveries: Deliveries,
        on_settled: Callable[["QueueReader", int], None],
        on_ended: Callable[["QueueReader", RedMQError], None],
        tag: str | None = None,
        no_ack: bool = False,
    ) -> None:
        self._output = output
        self._deliveries = deliveries
        self._on_settled = on_settled
        self._on_ended = on_ended
        self._encode = DeliveryEncoder(number, tag or "", output.frame_max).encode
        self.reader: Reader | StreamReader
        self.tag = tag
        self.no_ack = no_ack
        # Whether prefetch limits apply to it.
        self.limited = tag is not None and not no_ack
        # Whether what it holds counts against the global one.
        self.counted = self.limited and self.under_global_prefetch
        # How many messages it may hold: now, and when it started.
        self.window = self.first_window = 0
        self.held = 0
        # It takes no more, and goes once what it holds is settled.
        self.retired = False
        self.error: RedMQError | None = None

    def share(self, shared: Credit | None) -> None:
        """Come under the channel's global prefetch, or with None, leave it."""
        if isinstance(self.reader, Reader):
            self.reader.share(shared if self.limited or shared is None else Uncounted(shared))

    def set_window(self, window: int) -> None:
        self.reader.grant(window - self.window)
        self.window = window

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._output.state is not State.OPEN:
            # They go back with the reader, even those that would have needed no ack.
            return
        deliveries, encode, counting = self._deliveries, self._encode, self.reader.counts_deliveries
        pieces: list[bytes | memoryview] = []
        for tag, element in enumerate(map(decode_element, elements), deliveries.next_tag):
            content = element.content
            properties = content.properties
            if properties is None or element.failures or content.deaths:
                properties = delivery_properties(element, counting)
            exchange, key = content.exchange.encode(), content.key.encode()
            pieces += encode(tag, element.redelivered, exchange, key, properties, content.body)
        self._output.write(b"".join(pieces), is_reply=False)
        deliveries.add(self, first_tag, len(elements), self.no_ack)

    def ended(self, error: RedMQError) -> None:
        self.error = error
        self._on_ended(self, error)

    def settle(self, tags: list[int], disposition: Disposition) -> None:
        if disposition == "ack":
            self.reader.ack(tags)
        elif disposition == "reject":
            self.reader.reject(tags)
        elif disposition == "requeue":
            self.reader.requeue(tags, failed=True)
        else:
            self.reader.recover(tags)
        self.held -= len(tags)
        if self.tag is not None:
            self.reader.grant(len(tags))
        self._on_settled(self, len(tags))

    async def flush(self) -> None:
        """Wait for its settles, or for what took their place: the queue's deletion, or the reader's own leaving."""
        if self.retired and not self.held:
            await self.reader.close()
        elif not self.error:
            with contextlib.suppress(NotFound):
                await self.reader.flush()

    def leave(self, unsettled: list[int], *, clean: bool) -> None:
        self.reader.abandon(unsettled, clean=clean)
