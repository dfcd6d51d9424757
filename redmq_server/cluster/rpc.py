"""Requests from one broker to another, and their replies. Both travel as notices, so neither is written to Redis."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from redmq_client.protocol import errors
from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.cluster.notices import Notices
from redmq_server.store.notices import Reply, Request
from redmq_server.tasks import Tasks, new_future, resolve

A = TypeVar("A")
R = TypeVar("R")

# A broker with no known lease has almost always gone, but may only just have started.
STRANGER_SECONDS = 1.0

_ERRORS = {each.code: each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, RedMQError)}


class BrokerGone(Unavailable):
    """The broker that was asked has no lease, and did not answer."""


class Method(NamedTuple, Generic[A, R]):
    """What one broker can ask of another. Its argument and result cross as JSON."""

    name: str
    argument: type[A]
    result: type[R]
    # How long the caller waits.
    seconds: float


class Rpc:
    def __init__(self, node: str, notices: Notices, lease: LeaseKeeper, tasks: Tasks, clock: Clock) -> None:
        self._node = node
        self._notices = notices
        self._lease = lease
        self._tasks = tasks
        self._clock = clock
        self._numbers = itertools.count(1)
        self._served: dict[str, tuple[type, Callable[[Any], Awaitable[Any]]]] = {}
        self._replies: dict[int, asyncio.Future[Reply]] = {}
        notices.handle(Request, lambda request: tasks.spawn(self._answer(request)))
        notices.handle(Reply, self._take_reply)

    def serve(self, method: Method[A, R], handler: Callable[[A], Awaitable[R]]) -> None:
        self._served[method.name] = method.argument, handler

    async def call(self, node: str, method: Method[A, R], argument: A) -> R:
        """Run `method` on one broker, which may be this one. Raises what it raises, or `Unavailable`."""
        if node == self._node:
            result: R = await self._served[method.name][1](argument)
            return result
        if not self._notices.redis_answers:
            raise Unavailable("no other broker can be asked while Redis is away")
        number = next(self._numbers)
        answer = self._replies[number] = new_future()
        self._notices.send(node, Request(self._node, number, method.name, Raw(msgspec.json.encode(argument))))
        try:
            await self._clock.wait(answer, method.seconds if node in self._lease.leases else STRANGER_SECONDS)
        finally:
            del self._replies[number]
        if not answer.done():
            raise (Unavailable if node in self._lease.leases else BrokerGone)(f"broker {node} has not answered")
        reply = answer.result()
        if reply.error:
            raise _ERRORS.get(reply.error[0], RedMQError)(reply.error[1])
        return msgspec.json.decode(reply.result, type=method.result)

    async def call_all(self, method: Method[A, R], argument: A) -> dict[str, R]:
        """Run `method` on every broker. Those that do not answer in time are left out."""
        results: dict[str, R] = {}

        async def ask(node: str) -> None:
            with contextlib.suppress(Unavailable):
                results[node] = await self.call(node, method, argument)

        await asyncio.gather(*map(ask, {self._node, *self._lease.leases}))
        return results

    async def _answer(self, request: Request) -> None:
        if request.method not in self._served:
            return
        kind, handler = self._served[request.method]
        try:
            result = await handler(msgspec.json.decode(request.argument, type=kind))
            reply = Reply(request.number, Raw(msgspec.json.encode(result)))
        except RedMQError as error:
            reply = Reply(request.number, error=(error.code, str(error)))
        self._notices.send(request.node, reply)

    def _take_reply(self, reply: Reply) -> None:
        if answer := self._replies.get(reply.number):
            resolve([answer], reply)
