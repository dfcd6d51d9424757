"""The asyncio client. It has the names of the blocking one, which documents them."""

import asyncio
import inspect
import ssl
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from contextlib import suppress
from time import monotonic
from types import TracebackType
from typing import Any, Self, Unpack, cast

from redmq_client import shared
from redmq_client.admin import BaseClient
from redmq_client.core.connection import Core
from redmq_client.core.operation import Awaiting, deadline_after
from redmq_client.core.pipeline import Item, Pipeline
from redmq_client.core.stream import Stream
from redmq_client.drivers.awaiting import AwaitingDriver
from redmq_client.drivers.process import follow_forks, stopping_on_sigterm
from redmq_client.message import AsyncMessage
from redmq_client.outgoing import Address, SendOptions, Summary
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_client.shared import Arguments, BaseChannel, BaseListener, ChannelOptions
from redmq_client.url import Path, locate

Items = Iterable[Item] | AsyncIterable[Item]

# A loop with messages at hand never has to wait, so it lets other tasks run this often.
_TURN_SECONDS = 0.002


class _Opening(Awaiting):
    """What can be opened either with `async with` or with `await`."""

    async def __aenter__(self) -> Self:
        raise NotImplementedError

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


class AsyncClient(BaseClient, _Opening):
    """`Client` for asyncio. It connects when it is entered, awaited or first used, and stays on that event loop."""

    def __init__(
        self,
        url: str | None = None,
        *,
        timeout: float = 30,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._driver = AwaitingDriver(locate(url, tls, ca=ca, cert=cert, key=key), timeout)
        self._core = self._driver.core
        follow_forks(self._driver)

    def channel(
        self,
        name: str | None = None,
        *,
        prefetch: int | None = None,
        create: bool = True,
        **options: Unpack[ChannelOptions],
    ) -> "AsyncChannel":
        return AsyncChannel(self._core, name, prefetch, create, options)

    def listen(self, address: Address, arguments: Arguments = None) -> "AsyncListener":
        return AsyncListener(self._core, address, arguments)

    async def send_many(self, pairs: Items, **options: Unpack[SendOptions]) -> Summary:
        return await _send_many(self._core, None, pairs, options)

    async def request(
        self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]
    ) -> AsyncMessage:
        element, reader = await self._driver.run(shared.request(self._core, body, address, None, timeout, options))
        return AsyncMessage(element, reader, 0, True)

    async def close(self) -> None:
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        try:
            await self._driver.start()
        except BaseException:
            self._driver.finish(shared.closed())
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if self._core.was_ready:
                await self._driver.run(shared.close_client(self._core, error))
        finally:
            self._driver.finish(shared.closed())


class AsyncChannel(BaseChannel, _Opening):
    async def send_many(self, pairs: Items, **options: Unpack[SendOptions]) -> Summary:
        if not self._opened:
            await self
        return await _send_many(self._core, self.name, pairs, options)

    async def request(
        self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]
    ) -> AsyncMessage:
        element, reader = await self._core.driver.run(self._request(body, address, timeout, options))
        return AsyncMessage(element, reader, 0, True)

    async def receive(self, timeout: float | None = None) -> AsyncMessage | None:
        taken = await self._core.driver.run(self._once_open(self._mailbox.receive(deadline_after(timeout))))
        return AsyncMessage(*taken) if taken else None

    def messages(self, limit: int | None = None, idle: float | None = None) -> "AsyncLoop":
        return AsyncLoop(self, Stream(self._mailbox, AsyncMessage, self._prefetch, limit, idle))

    def __aiter__(self) -> "AsyncLoop":
        return self.messages()

    async def consume(self, callback: Callable[[AsyncMessage], object], threads: int = 1) -> None:
        """`threads` is the number of tasks that run the callback, which is usually a coroutine function."""
        streams = [Stream(self._mailbox, AsyncMessage, self._prefetch) for _ in shared.workers(callback, threads)]

        def stop() -> None:
            for stream in streams:
                stream.stop()
            self._core.driver.flush_soon()

        async def work(stream: Stream[AsyncMessage]) -> None:
            try:
                await self._work(stream, callback)
            finally:
                stop()

        with stopping_on_sigterm(stop):
            errors = await asyncio.gather(*map(work, streams), return_exceptions=True)
        for error in filter(None, errors):
            raise error

    async def __aenter__(self) -> Self:
        await self._core.driver.run(self._open())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._core.driver.run(self._close(error))

    async def _work(self, stream: Stream[AsyncMessage], callback: Callable[[AsyncMessage], object]) -> None:
        messages = AsyncLoop(self, stream)
        try:
            async for message in messages:
                try:
                    if inspect.isawaitable(result := callback(message)):
                        await result
                except BaseException as error:
                    shared.callback_failed(self.name, message, error)
                    continue
                # It has been logged, and the message will come again.
                with suppress(DeliveryLost):
                    await message.ack()
        finally:
            await messages.aclose()
        self._mailbox.lost = None


class AsyncLoop:
    """Not an async generator, whose clean-up after `break` would come too late for the channel's next call."""

    def __init__(self, channel: AsyncChannel, stream: Stream[AsyncMessage]) -> None:
        self._channel = channel
        self._core = channel._core
        self._stream = stream
        self._turn_ends = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AsyncMessage:
        core = self._core
        if monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = monotonic() + _TURN_SECONDS
        while (message := self._stream.take()) is None:
            if not await core.driver.run(self._channel._once_open(self._stream.fill())):
                await self.aclose()
                raise StopAsyncIteration
        if core.output:
            core.driver.flush()
        return message

    async def aclose(self) -> None:
        await self._core.driver.run(self._stream.leave())

    def __del__(self) -> None:
        self._core.defer(self._stream.abandon)


class AsyncListener(BaseListener, _Opening):
    _opened = False

    async def receive(self, timeout: float | None = None) -> AsyncMessage | None:
        # Opening it now would hide that it has missed whatever was sent since `listen`.
        if not self._opened:
            raise RedMQError("the listener is not open: use `async with client.listen(...)`, or await it")
        element = await self._core.driver.run(self._tuner.receive(deadline_after(timeout)))
        return element and AsyncMessage(element, self._tuner)

    async def messages(self, limit: int | None = None, idle: float | None = None) -> AsyncIterator[AsyncMessage]:
        for _ in range(sys.maxsize if limit is None else limit):
            if (message := await self.receive(idle)) is None:
                return
            yield message

    def __aiter__(self) -> AsyncIterator[AsyncMessage]:
        return self.messages()

    async def __aenter__(self) -> Self:
        await self._core.driver.run(self._tuner.open())
        self._opened = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def _send_many(core: Core, sender: str | None, items: Items, options: SendOptions) -> Summary:
    driver = cast(AwaitingDriver, core.driver)
    await driver.start()
    pipeline = Pipeline(core, sender, options)
    try:
        if isinstance(items, AsyncIterable):
            async for item in items:
                if pipeline.draw((item,)):
                    await driver.run(pipeline.advance())
                    if pipeline.failed:
                        break
        else:
            iterator = iter(items)
            while not pipeline.failed and pipeline.draw(iterator):
                await driver.run(pipeline.advance())
    except Exception:
        # The iterable's own error. What it gave before that still deserves an outcome.
        await driver.run(pipeline.finish())
        raise
    return await driver.run(pipeline.finish())
