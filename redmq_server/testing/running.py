"""The thread of an in-memory broker.

It has an event loop and a reactor of its own. That reactor is never installed or run: it only puts Twisted's sockets
on the loop. So any number can come and go, whatever the process around them does with Twisted or asyncio.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, cast

from redis import Redis
from twisted.internet.asyncioreactor import AsyncioSelectorReactor

from redmq_server.clock import AdjustableClock
from redmq_server.model.limits import Limits
from redmq_server.service.node import node
from redmq_server.service.settings import Endpoint, FrontEnd, NodeSettings
from redmq_server.service.sockets import open_listeners
from redmq_server.store.redis import in_memory
from redmq_server.testing.advancing import advance

HOST = "127.0.0.1"
FRONT_ENDS: tuple[FrontEnd, ...] = ("native", "amqp", "http")

Plugin = type | str | os.PathLike[str]


class Running(NamedTuple):
    urls: dict[FrontEnd, str]
    redis: Redis
    advance: Callable[[float], None]
    stop: Callable[[], object]


def run(plugins: list[Plugin], limits: dict[str, Any], started: Future[Running]) -> None:
    try:
        asyncio.run(_serve(plugins, Limits(**limits), started))
    except BaseException as error:
        if started.done():
            raise
        started.set_exception(error)


async def _serve(plugins: list[Plugin], limits: Limits, started: Future[Running]) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    classes = [plugin for plugin in plugins if isinstance(plugin, type)]
    paths = tuple(os.fspath(plugin) for plugin in plugins if not isinstance(plugin, type))

    async with contextlib.AsyncExitStack() as stack:
        reactor = AsyncioSelectorReactor(loop)
        stack.callback(_discard, reactor)
        # The system picks a spare port for a socket that asks for port 0.
        [listeners] = open_listeners(HOST, [Endpoint(front_end, 0, False, "") for front_end in FRONT_ENDS])
        for listener in listeners:
            stack.enter_context(listener.socket)
        urls = {listener.endpoint.front_end: listener.url for listener in listeners}
        clock = AdjustableClock()
        link = in_memory(clock)
        broker = await stack.enter_async_context(
            node(reactor, NodeSettings(limits, paths), listeners, link, classes, message_clock=clock)
        )
        started.set_result(
            Running(
                urls,
                cast(Redis, link.blocking_client()),
                lambda seconds: asyncio.run_coroutine_threadsafe(advance(broker, clock, seconds), loop).result(),
                lambda: loop.call_soon_threadsafe(stopping.set),
            )
        )
        await stopping.wait()


def _discard(reactor: AsyncioSelectorReactor) -> None:
    reactor.disconnectAll()
    reactor.removeReader(reactor.waker)
    reactor.waker.connectionLost(None)
