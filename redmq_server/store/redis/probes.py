"""Puts one question to several servers at once, without letting a dead one slow every question."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command
from redmq_server.store.redis.connection import Connection, LinkError
from redmq_server.store.redis.url import Address

ANSWER_SECONDS = 2.0
# The first question also pays for DNS and TLS, and start-up depends on its answer.
FIRST_ANSWER_SECONDS = 5.0

Answers = dict[Address, list[Any]]


class ProbePool:
    def __init__(self, dial: Callable[[Address], Awaitable[Connection]], clock: Clock) -> None:
        self._dial = dial
        self._clock = clock
        self._connections: dict[Address, Connection] = {}
        # Why each server failed to answer its last question.
        self.problems: dict[Address, str] = {}
        self._timed_out: set[Address] = set()
        self._probes: dict[Address, asyncio.Task[Any]] = {}

    async def ask(self, addresses: Collection[Address], *commands: Command) -> Answers:
        """The replies of those that answer. One that last timed out is left out until it has answered a probe."""
        for address in self._timed_out.intersection(addresses).difference(self._probes):
            self._probes[address] = asyncio.create_task(self._probe(address))
        asked = [address for address in addresses if address not in self._timed_out]
        replies = await asyncio.gather(*(self._ask(address, commands) for address in asked))
        return {address: reply for address, reply in zip(asked, replies, strict=True) if reply is not None}

    def explain(self, addresses: Collection[Address]) -> str:
        return "; ".join(self.problems[address] for address in addresses if address in self.problems)

    def keep(self, addresses: Collection[Address]) -> None:
        """Forget every other server."""
        for address in self._connections.keys() - addresses:
            self._connections.pop(address).close()
        for address in self.problems.keys() - addresses:
            del self.problems[address]
        self._timed_out.intersection_update(addresses)

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        self.keep(())

    async def _probe(self, address: Address) -> None:
        try:
            await self._ask(address, [("PING",)])
        finally:
            del self._probes[address]

    async def _ask(self, address: Address, commands: Sequence[Command]) -> list[Any] | None:
        met = address in self._connections or address in self.problems
        try:
            seconds = ANSWER_SECONDS if met else FIRST_ANSWER_SECONDS
            replies = await self._clock.wait_for(self._send(address, commands), seconds)
        except TimeoutError:
            self.problems[address] = f"{address}: no answer"
            self._timed_out.add(address)
            return None
        except LinkError as error:
            self.problems[address] = str(error)
            return None
        self.problems.pop(address, None)
        self._timed_out.discard(address)
        return replies

    async def _send(self, address: Address, commands: Sequence[Command]) -> list[Any]:
        return await (await self._connection(address)).send(commands)

    async def _connection(self, address: Address) -> Connection:
        if (connection := self._connections.get(address)) and connection.open:
            return connection
        fresh = await self._dial(address)
        # Another question may have connected meanwhile.
        if (connection := self._connections.get(address)) and connection.open:
            fresh.close()
            return connection
        self._connections[address] = fresh
        return fresh
