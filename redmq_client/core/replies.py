"""Requests that await their replies, which all come to one private channel of the client's."""

import contextlib
import secrets
from time import monotonic

from redmq_client.core.connection import Core
from redmq_client.core.mailbox import Mailbox, Source
from redmq_client.core.operation import Op, Wait
from redmq_client.core.private import PrivateChannel
from redmq_client.core.reader import Reader
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost

_CREDIT = 256


class Replies:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._channel = PrivateChannel(core, {})
        self._source = Source(Mailbox(core, self._channel.name))
        self._awaited: dict[str | None, tuple[Element, Reader] | None] = {}

    def address(self) -> Op[str]:
        """The name of the channel, once it exists."""
        if self._channel.name not in self._core.lasting:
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

        while not answer() and monotonic() < deadline:
            if reader := (yield from self._source.reader(deadline, answer)):
                if reader.credit <= _CREDIT // 2:
                    reader.report(_CREDIT - reader.credit)
                yield Wait(lambda: reader.buffer or reader.stopped or answer(), deadline)
                self._sort(reader)
        return answer()

    def _sort(self, reader: Reader) -> None:
        while reader.buffer:
            element = reader.buffer.popleft()
            reader.handed += 1
            # A reply that nobody awaits is late, or is not the first.
            if self._awaited.get(element.content.correlation_id, True) is None:
                self._awaited[element.content.correlation_id] = element, reader
            # If the ack is lost the reply comes again, and is dropped then.
            with contextlib.suppress(DeliveryLost):
                reader.ack(reader.handed, urgent=False)
