"""The asyncio client. It has the names of the blocking one, which documents them."""

import asyncio
import inspect
import ssl
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Generator, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Any, Self, Unpack, cast

from redmq_client import shared
from redmq_client.admin import BaseClient
from redmq_client.async_loop import AsyncLoop
from redmq_client.core.operation import Awaiting
from redmq_client.core.send_pipeline import Item, SendPipeline
from redmq_client.drivers.awaiting import AwaitingDriver
from redmq_client.drivers.process import follow_forks, stopping_on_sigterm
from redmq_client.message import AsyncMessage
from redmq_client.outgoing import Address, SendOptions, Start, Summary
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_client.shared import Arguments, BaseChannel, BaseListener, BaseStream, ChannelOptions, StreamOptions
from redmq_client.tracing import within
from redmq_client.typed import Decode, decoder
from redmq_client.url import Path, locate

Items = Iterable[Item] | AsyncIterable[Item]


class _Opening(Awaiting):
    """What can be opened either with `async with` or with `await`."""

    async def __aenter__(self) -> Self:
        raise NotImplementedError

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()


class AsyncClient(BaseClient, _Opening):
    """`Client` for asyncio. It connects when it is entered, awaited or first used, and stays on that event loop."""

    _driver: AwaitingDriver

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        vhost: str | bool = True,
        timeout: float = 30,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._driver = AwaitingDriver(locate(url, tls, name, vhost, ca=ca, cert=cert, key=key), timeout)
        self._connection = self._driver.connection
        follow_forks(self._driver)

    def channel(
        self,
        name: str | None = None,
        *,
        prefetch: int | None = None,
        create: bool = True,
        **options: Unpack[ChannelOptions],
    ) -> "AsyncChannel":
        return AsyncChannel(self._driver, self._connection, name, prefetch, create, options)

    def stream(
        self, name: str, *, prefetch: int | None = None, create: bool = True, **options: Unpack[StreamOptions]
    ) -> "AsyncStream":
        return AsyncStream(self._driver, self._connection, name, prefetch, create, options)

    def listen(self, address: Address, arguments: Arguments = None) -> "AsyncListener":
        return AsyncListener(self._driver, self._connection, address, arguments)

    async def send_many(self, pairs: Items, **options: Unpack[SendOptions]) -> Summary:
        return await _send_many(self._driver, None, pairs, options)

    async def request(
        self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]
    ) -> AsyncMessage:
        element, reader = await self._driver.run(
            shared.request(self._connection, body, address, None, timeout, options)
        )
        return AsyncMessage(element, reader, 0, True)

    async def close(self) -> None:
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        try:
            await self._driver.start()
        except BaseException:
            # The caller will not close what it never entered.
            self._driver.stop_dialing()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if self._connection.status.was_ready:
                await self._driver.run(shared.close_client(self._connection, error))
        finally:
            self._driver.finish(shared.closed())


class _Open(BaseChannel[AwaitingDriver], _Opening):
    """What a channel and a stream share."""

    async def send_many(self, pairs: Items, **options: Unpack[SendOptions]) -> Summary:
        if not self._opened:
            await self
        return await _send_many(self._driver, self.name, pairs, options)

    async def __aenter__(self) -> Self:
        await self._driver.run(self._open())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._driver.run(self._close(error))


class AsyncChannel(_Open):
    async def request(
        self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]
    ) -> AsyncMessage:
        element, reader = await self._driver.run(self._request(body, address, timeout, options))
        return AsyncMessage(element, reader, 0, True)

    async def receive(self, timeout: float | None = None) -> AsyncMessage | None:
        taken = await self._driver.run(self._receive(timeout))
        return self._traced(AsyncMessage)(*taken) if taken else None

    def messages(self, limit: int | None = None, idle: float | None = None) -> "AsyncLoop":
        return AsyncLoop(self._driver, self._read_ahead(AsyncMessage, limit, idle), self._once_open)

    def __aiter__(self) -> "AsyncLoop":
        return self.messages()

    async def consume(self, callback: Callable[[AsyncMessage], object], threads: int = 1, *, type: Any = None) -> None:  # noqa: A002
        """`threads` is the number of tasks that run the callback, which is usually a coroutine function."""
        decode = None if type is None else decoder(type)
        loops = [self.messages() for _ in shared.workers(callback, threads)]
        # A job can raise CancelledError by itself, so only this task can tell whether `consume` was cancelled.
        task = asyncio.current_task()
        earlier = task.cancelling() if task else 0

        def cancelled() -> bool:
            return task is not None and task.cancelling() > earlier

        def stop() -> None:
            for loop in loops:
                loop._read_ahead.stop()
            self._driver.flush_soon()

        async def work(messages: AsyncLoop) -> None:
            try:
                await self._work(messages, callback, decode, cancelled)
            finally:
                stop()

        with stopping_on_sigterm(stop):
            errors = await asyncio.gather(*map(work, loops), return_exceptions=True)
        for error in filter(None, errors):
            raise error

    async def _work(
        self,
        messages: "AsyncLoop",
        callback: Callable[[AsyncMessage], object],
        decode: Decode | None,
        cancelled: Callable[[], bool],
    ) -> None:
        worker = cast("asyncio.Task[None]", asyncio.current_task())
        try:
            async for message in messages:
                try:
                    if decode and not shared.fits(self.name, message, decode):
                        continue
                    if span := message._origin.span:
                        with within(span):
                            if inspect.isawaitable(result := callback(message)):
                                await result
                    elif inspect.isawaitable(result := callback(message)):
                        await result
                    if worker.cancelling() and not cancelled():
                        # The job has cancelled its own task. That must strike here, not in the wait for the next.
                        await asyncio.sleep(0)
                except BaseException as error:
                    # A worker that is not running is being destroyed with its event loop.
                    ending = cancelled() or asyncio.current_task(worker.get_loop()) is not worker
                    shared.callback_raised(self.name, message, error, ending)
                else:
                    # It has been logged, and the message will come again.
                    with suppress(DeliveryLost):
                        await message.ack()
                if worker.cancelling():
                    # Even if the job has swallowed the cancellation.
                    if cancelled():
                        break
                    while worker.uncancel():
                        pass
        finally:
            await messages.aclose()
        self._readers.losses.clear()


class AsyncStream(BaseStream[AwaitingDriver], _Open):
    def read(
        self, start: Start = "next", cursor: str | None = None, limit: int | None = None, idle: float | None = None
    ) -> AsyncLoop:
        """The start "next" counts from when the result is awaited, or else from when it is first iterated."""
        return AsyncLoop(self._driver, self._read(AsyncMessage, start, cursor, limit, idle), self._once_open)


class AsyncListener(BaseListener[AwaitingDriver], _Opening):
    _opened = False

    async def receive(self, timeout: float | None = None) -> AsyncMessage | None:
        # Opening it now would hide that it has missed whatever was sent since `listen`.
        if not self._opened:
            raise RedMQError("the listener is not open: use `async with client.listen(...)`, or await it")
        element = await self._driver.run(self._receive(timeout))
        return AsyncMessage(element, self._origin(element)) if element else None

    async def messages(self, limit: int | None = None, idle: float | None = None) -> AsyncIterator[AsyncMessage]:
        for _ in range(sys.maxsize if limit is None else limit):
            if (message := await self.receive(idle)) is None:
                return
            yield message

    def __aiter__(self) -> AsyncIterator[AsyncMessage]:
        return self.messages()

    async def __aenter__(self) -> Self:
        await self._driver.run(self._subscription.open())
        self._opened = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def _send_many(driver: AwaitingDriver, channel: str | None, items: Items, options: SendOptions) -> Summary:
    await driver.start()
    pipeline = shared.send_pipeline(driver.connection, channel, options)
    with pipeline.traced():
        return await _draw_all(driver, pipeline, items)


async def _draw_all(driver: AwaitingDriver, pipeline: SendPipeline, items: Items) -> Summary:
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
