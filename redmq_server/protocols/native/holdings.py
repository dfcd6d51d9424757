"""The messages that plain clients have received and not yet settled.

A client with a pool of connections may settle on another one than it received on, so each message has a receipt
that any connection can use. The message still belongs to the connection that received it.
"""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING, NamedTuple

from redmq_client.protocol.errors import Conflict, RedMQError
from redmq_server.broker import Reader

if TYPE_CHECKING:
    from redmq_server.protocols.native.caller import Caller


class Held(NamedTuple):
    holding: "Holding"
    tag: int


Receipts = dict[str, Held]

_RECEIPT = re.compile(r"([0-9a-f]{1,32})-[0-9a-f]{24}")


def holder(receipt: str) -> str | None:
    """The broker that gave out a receipt, if it is one."""
    found = _RECEIPT.fullmatch(receipt)
    return found[1] if found else None


class Holdings:
    """One connection's, by channel."""

    def __init__(self, caller: "Caller") -> None:
        self.caller = caller
        self.receipts = caller.link.factory.settler.receipts
        self.channels: dict[str, Holding] = {}
        self._receiving = False

    async def receive(self, channel: str, seconds: float) -> tuple[str, bytes] | None:
        """A receipt and an element."""
        if self._receiving:
            raise Conflict("this connection is already waiting in a RECEIVE")
        self._receiving = True
        try:
            holding = self.channels.get(channel) or await self._open(channel)
            with holding.in_use():
                return await holding.receive(seconds)
        finally:
            self._receiving = False

    def close(self) -> dict[Reader, Container[int]]:
        """The tags that each reader has handed over."""
        holdings = list(self.channels.values())
        handed: dict[Reader, Container[int]] = {holding.reader: set(holding.receipts) for holding in holdings}
        for holding in holdings:
            holding.forget()
        return handed

    async def _open(self, channel: str) -> "Holding":
        session, holding = self.caller.session, Holding(self, channel)
        holding.reader = await session.read(channel, holding, label="RECEIVE", create=True)
        self.channels[channel] = holding
        self.caller.link.watch()
        return holding


class Holding:
    """A reader that lasts only while it holds or awaits a message, so that an idle connection blocks no other."""

    reader: Reader

    def __init__(self, holdings: Holdings, channel: str) -> None:
        self.holdings = holdings
        self.receipts: dict[int, str] = {}
        self._channel = channel
        self._arrival: asyncio.Future[tuple[int, bytes]] | None = None
        self._users = 0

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
        if not found:
            return None
        tag, element = found[0], found[1]
        receipt = self.receipts[tag] = f"{self.holdings.caller.broker.node}-{secrets.token_hex(12)}"
        self.holdings.receipts[receipt] = Held(self, tag)
        return receipt, element

    def commit(self) -> "asyncio.Future[None]":
        """Done once the settlements so far have counted."""

        async def flush() -> None:
            with using:
                await self.reader.flush()

        using = contextlib.ExitStack()
        using.enter_context(self.in_use())
        return self.holdings.caller.broker.tasks.spawn(flush())

    def forget(self) -> None:
        if self.holdings.channels.get(self._channel) is self:
            del self.holdings.channels[self._channel]
        for receipt in self.receipts.values():
            del self.holdings.receipts[receipt]
        self.receipts = {}

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result((first_tag, elements[0]))
        else:
            self.reader.requeue((first_tag,))

    def ended(self, error: RedMQError) -> None:
        self.forget()
        if self._arrival and not self._arrival.done():
            self._arrival.set_exception(error)

    async def _wait(self, seconds: float) -> tuple[int, bytes] | None:
        if not seconds:
            return None
        arrival = self._arrival = asyncio.get_running_loop().create_future()
        self.reader.grant(1 - self.reader.credit)
        try:
            await asyncio.wait([arrival], timeout=seconds)
            return arrival.result() if arrival.done() else None
        finally:
            self._arrival = None
            self.reader.grant(-self.reader.credit)
