"""The messages that plain clients have received and not yet settled.

A client with a pool of connections may settle on another one than it received on, so each message has a receipt
that any connection can use. The message still belongs to the connection that received it.
"""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from redmq_client.protocol.errors import Conflict, DeliveryLost, RedMQError
from redmq_server.broker import Gateway, Reader, Session
from redmq_server.protocols.native.output import Output


class Unacked(NamedTuple):
    plain: "PlainReader"
    tag: int


Receipts = dict[str, Unacked]

_RECEIPT = re.compile(r"([0-9a-f]{1,32})-[0-9a-f]{24}")


def holder(receipt: str) -> str | None:
    """The broker that gave out a receipt, if it is one."""
    found = _RECEIPT.fullmatch(receipt)
    return found[1] if found else None


class PlainReaders:
    """One connection's, by channel."""

    def __init__(self, broker: Gateway, receipts: Receipts, output: Output) -> None:
        self._broker = broker
        self._receipts = receipts
        self._output = output
        self._by_channel: dict[str, PlainReader] = {}
        self._receiving = False

    async def receive(self, session: Session, channel: str, seconds: float) -> tuple[str, bytes] | None:
        """A receipt and an element."""
        if self._receiving:
            raise Conflict("this connection is already waiting in a RECEIVE")
        self._receiving = True
        try:
            plain = self._by_channel.get(channel) or await self._open(session, channel)
            with plain.in_use():
                return await plain.receive(seconds)
        finally:
            self._receiving = False

    def close(self) -> dict[Reader, Container[int]]:
        """The tags that each reader has handed over."""
        readers = list(self._by_channel.values())
        handed: dict[Reader, Container[int]] = {plain.reader: set(plain.receipts) for plain in readers}
        for plain in readers:
            plain.forget()
        return handed

    async def _open(self, session: Session, channel: str) -> "PlainReader":
        def unlist() -> None:
            if self._by_channel.get(channel) is plain:
                del self._by_channel[channel]

        plain = PlainReader(self._broker, self._receipts, (session.user, session.vhost.name), unlist)
        plain.reader = await session.read(channel, plain, label="RECEIVE", create=True)
        plain.reader.revoked.connect(plain.revoked)
        self._by_channel[channel] = plain
        self._output.watch()
        return plain


class PlainReader:
    """A reader that lasts only while it holds or awaits a message, so that an idle connection blocks no other."""

    reader: Reader

    def __init__(
        self, broker: Gateway, all_receipts: Receipts, owner: tuple[str, str], unlist: Callable[[], None]
    ) -> None:
        self._broker = broker
        self._all_receipts = all_receipts
        self._unlist = unlist
        # The user and the virtual host whose connections may settle its messages.
        self.owner = owner
        self.receipts: dict[int, str] = {}
        self._arrival: asyncio.Future[tuple[int, bytes]] | None = None
        self._users = 0
        self._error: RedMQError | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and not self.receipts:
                self.forget()
                self.reader.leave()

    async def receive(self, seconds: float) -> tuple[str, bytes] | None:
        found = await self.reader.get() or await self._wait(seconds)
        if self._error:
            # It ended after the message came, which has gone back.
            raise self._error
        if not found:
            return None
        tag, element = found[0], found[1]
        receipt = self.receipts[tag] = f"{self._broker.node}-{secrets.token_hex(12)}"
        self._all_receipts[receipt] = Unacked(self, tag)
        return receipt, element

    def commit(self) -> "asyncio.Future[None]":
        """Done once the settlements so far have counted."""

        async def flush() -> None:
            with using:
                await self.reader.flush()

        using = contextlib.ExitStack()
        using.enter_context(self.in_use())
        return self._broker.tasks.spawn(flush())

    def forget(self) -> None:
        self._unlist()
        for receipt in self.receipts.values():
            del self._all_receipts[receipt]
        self.receipts = {}

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result((first_tag, elements[0]))
        else:
            self.reader.requeue((first_tag,))

    def revoked(self, tags: list[int], error: DeliveryLost) -> None:
        with self.in_use():
            for receipt in filter(None, [self.receipts.pop(tag, None) for tag in tags]):
                del self._all_receipts[receipt]

    def ended(self, error: RedMQError) -> None:
        self._error = error
        self.forget()
        if self._arrival and not self._arrival.done():
            self._arrival.set_exception(error)

    async def _wait(self, seconds: float) -> tuple[int, bytes] | None:
        if not seconds:
            return None
        arrival = self._arrival = asyncio.get_running_loop().create_future()
        self.reader.grant(1 - self.reader.credit)
        try:
            await self._broker.clock.wait(arrival, seconds)
            return arrival.result() if arrival.done() else None
        finally:
            self._arrival = None
            self.reader.grant(-self.reader.credit)
