"""Drives the core from an asyncio event loop."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TypeVar, cast

from redmq_client.core.connection import TICK_SECONDS, Core
from redmq_client.core.dialer import CONNECT_SECONDS
from redmq_client.core.operation import FOREVER, Op, Wait
from redmq_client.protocol.errors import RedMQError
from redmq_client.url import Location

T = TypeVar("T")


class AwaitingDriver:
    def __init__(self, location: Location, timeout: float) -> None:
        self.core = Core(location, timeout, self)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._link: _Link | None = None
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    async def run(self, op: Op[T]) -> T:
        try:
            if self._loop is not asyncio.get_running_loop() or not self.core.was_ready:
                await self.start()
            while True:
                await self._wait(op.send(None))
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            op.close()
            self.flush()
            self._wake()

    async def start(self) -> None:
        core, loop = self.core, asyncio.get_running_loop()
        if self._loop is None and not core.error:
            self._loop = loop
            self._keeper = loop.create_task(self._keep())
            self._tick()
        if self._loop is not loop and not core.error:
            raise RedMQError("an AsyncClient works only on the event loop that first used it")
        if not core.was_ready:
            for wait in core.first_connection():
                await self._wait(wait)

    def flush(self) -> None:
        if self._link and (output := self.core.output):
            # A transport that has failed says so only on the loop's next turn, and complains of writes till then.
            if not self._link.transport.is_closing():
                self._link.transport.write(bytes(output))
            output.clear()

    def flush_soon(self) -> None:
        if self._loop and not self._loop.is_closed() and not self.core.error:
            self._loop.call_soon_threadsafe(self._flush_deferred)

    def finish(self, error: RedMQError) -> None:
        self.core.finish(error)
        self.drop(self._link, error)
        if self._keeper:
            self._keeper.cancel()
        if self._timer:
            self._timer.cancel()
        self._wake()

    def forked(self) -> None:
        """In a child process: let go of the socket, without touching the selector that the parent shares."""
        if self._link:
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), self._link.transport.get_extra_info("socket").fileno(), inheritable=False)
        self._link = self._keeper = self._timer = None
        self._waiters = {}
        self.core.disown()
        self.core.finish(RedMQError("an AsyncClient cannot be used after fork(); make a new one in the child"))

    def attach(self, link: "_Link") -> None:
        self._link = link
        self.core.connected()
        self.flush()

    def feed(self, link: "_Link", data: bytes) -> None:
        if link is self._link:
            try:
                self.core.feed(data)
            except OSError as error:
                self.drop(link, error)
            self.flush()
            self._wake()

    def drop(self, link: "_Link | None", cause: BaseException) -> None:
        if link and link is self._link:
            self._link = None
            link.transport.abort()
            link.ended.set()
            self.core.disconnected(cause)
            self._wake()

    async def _wait(self, wait: Wait) -> None:
        ready, deadline = wait
        self.flush()
        loop = asyncio.get_running_loop()
        # Another task may take what this one was woken for.
        while not ready():
            turn = loop.create_future()
            self._waiters[turn] = ready
            timer = None if deadline == FOREVER else loop.call_later(deadline - monotonic(), _resolve, turn)
            try:
                await turn
            finally:
                self._waiters.pop(turn, None)
                if timer:
                    timer.cancel()
            if monotonic() >= deadline:
                return

    def _wake(self) -> None:
        for turn in [turn for turn, ready in self._waiters.items() if ready()]:
            del self._waiters[turn]
            _resolve(turn)

    def _flush_deferred(self) -> None:
        self.core.flush_deferred()
        self.flush()
        self._wake()

    def _tick(self) -> None:
        try:
            self.core.tick()
        except OSError as error:
            self.drop(self._link, error)
        self._flush_deferred()
        if not self.core.error:
            seconds = TICK_SECONDS if self.core.ready else TICK_SECONDS / 4
            self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    async def _keep(self) -> None:
        core, loop = self.core, asyncio.get_running_loop()
        while not core.error:
            await asyncio.sleep(core.dialer.pause())
            link = _Link(self)
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await _connect(loop, link, core)
            except OSError as error:
                if link is self._link:
                    self.drop(link, error)
                elif not link.ended.is_set():
                    core.disconnected(error)
                    self._wake()
            else:
                await link.ended.wait()


async def _connect(loop: asyncio.AbstractEventLoop, link: "_Link", core: Core) -> None:
    """Try each of the host's addresses. asyncio would too, but would blur their errors into one plain OSError."""
    host, tls = core.dialer.host, core.location.tls
    addresses = await loop.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    errors: list[OSError] = []
    for *_, address in addresses:
        try:
            name = host.name if tls else None
            await loop.create_connection(lambda: link, str(address[0]), host.port, ssl=tls, server_hostname=name)
        except OSError as error:
            errors.append(error)
        else:
            return
    # The most telling: a failed handshake says more than a refusal, which says more than an unusable address.
    raise max(errors, key=lambda error: (isinstance(error, ssl.SSLError), isinstance(error, ConnectionError)))


class _Link(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, driver: AwaitingDriver) -> None:
        self._driver = driver
        self.ended = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._driver.attach(self)

    def data_received(self, data: bytes) -> None:
        self._driver.feed(self, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._driver.drop(self, exc or ConnectionResetError("the broker closed the connection"))


def _resolve(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
