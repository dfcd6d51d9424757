"""Requests that await their replies, which all come to one private channel of the client's."""

import contextlib
import secrets

from redmq_client.core.channel_readers import ChannelReaders, ReaderSlot
from redmq_client.core.clock import Clock
from redmq_client.core.operation import Op, Wait
from redmq_client.core.private_channel import PrivateChannel
from redmq_client.core.reader import Reader
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost

_CREDIT = 256


class Replies:
    def __init__(self, channel: PrivateChannel, readers: ChannelReaders, clock: Clock) -> None:
        self._channel = channel
        self._readers = readers
        self._clock = clock
        self._slot = ReaderSlot(patient=False)
        self._awaited: dict[str | None, tuple[Element, Reader] | None] = {}

    def address(self) -> Op[str]:
        """The name of the channel, once it exists."""
        if not self._channel.declared:
            yield from self._channel.open()
        return self._channel.name

    def expect(self) -> str:
        correlation_id = secrets.token_hex(12)
        self._awaited[correlation_id] = None
        return correlation_id

    def forget(self, correlation_id: str) -> None:
        del self._awaited[correlation_id]

    def wait(self, correlation_id: str, deadline: float) -> Op[tuple[Element, Reader] | None]:
        """Whichever requester wakes first sorts the replies for all."""

        def answer() -> tuple[Element, Reader] | None:
            return self._awaited[correlation_id]

        while not answer() and self._clock() < deadline:
            if reader := (yield from self._readers.reader(self._slot, deadline, answer)):
                if reader.credit <= _CREDIT // 2:
                    reader.report(_CREDIT - reader.credit)
                yield Wait(lambda: reader.buffer or reader.stopped or answer(), deadline)
                self._sort(reader)
        return answer()

    def _sort(self, reader: Reader) -> None:
        while reader.buffer and (element := reader.take()):
            # A reply that nobody awaits is late, or is not the first.
            if self._awaited.get(element.content.correlation_id, True) is None:
                self._awaited[element.content.correlation_id] = element, reader
            # If the ack is lost the reply comes again, and is dropped then.
            with contextlib.suppress(DeliveryLost):
                reader.ack(reader.handed, urgent=False)
