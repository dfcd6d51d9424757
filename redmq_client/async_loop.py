"""What `async for` runs over, for a channel or a stream."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, Self

from redmq_client.core.operation import Op
from redmq_client.core.read_ahead import ReadAhead
from redmq_client.drivers.awaiting import AwaitingDriver
from redmq_client.message import AsyncMessage

# A loop with messages at hand never has to wait, so it lets other tasks run this often.
_TURN_SECONDS = 0.002
# After a job that has blocked the event loop for this long, the broker may have had something to say.
_STALE_SECONDS = 0.02


class AsyncLoop:
    """Not an async generator, whose clean-up after `break` would come too late for the channel's next call."""

    def __init__(
        self, driver: AwaitingDriver, read_ahead: ReadAhead[AsyncMessage], once_open: Callable[[Op[Any]], Op[Any]]
    ) -> None:
        self._driver = driver
        self._writer, self._clock = driver.connection.writer, driver.connection.clock
        self._read_ahead = read_ahead
        self._once_open = once_open
        self._turn_ends = 0.0

    def __await__(self) -> Generator[Any, None, Self]:
        """Begin now, rather than with the first message. It fixes where a stream's "next" is."""
        yield from self._driver.run(self._once_open(self._read_ahead.begin())).__await__()
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AsyncMessage:
        if self._clock() > self._turn_ends:
            await asyncio.sleep(0)
            if self._clock() > self._turn_ends + _STALE_SECONDS:
                # In the first turn, this task ran before the socket was read.
                await asyncio.sleep(0)
            self._turn_ends = self._clock() + _TURN_SECONDS
        while (message := self._read_ahead.take()) is None:
            if not await self._driver.run(self._once_open(self._read_ahead.fill())):
                await self.aclose()
                raise StopAsyncIteration
        if self._writer.output:
            self._driver.flush()
        return message

    async def aclose(self) -> None:
        if self._driver.connection.status.was_ready:
            await self._driver.run(self._read_ahead.leave())
        else:
            self._read_ahead.stop()

    def __del__(self) -> None:
        self._writer.defer(self._read_ahead.abandon)
