"""Drives the core from an asyncio event loop."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from redmq_client.core.clock import FOREVER
from redmq_client.core.connection import TICK_SECONDS, Connection
from redmq_client.core.dialer import CONNECT_SECONDS
from redmq_client.core.operation import Op, Wait
from redmq_client.protocol.errors import RedMQError
from redmq_client.url import Location

T = TypeVar("T")

_READ_BYTES = 2**17


class AwaitingDriver:
    def __init__(self, location: Location, timeout: float) -> None:
        self.connection = Connection(location, timeout, self)
        self._status, self._writer = self.connection.status, self.connection.writer
        self._loop: asyncio.AbstractEventLoop | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._link: _Link | None = None
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    async def run(self, op: Op[T]) -> T:
        try:
            if self._loop is not asyncio.get_running_loop() or not self._status.was_ready:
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
        """Connect, unless that has been done. After a first connection that failed, each call tries afresh."""
        status, loop = self._status, asyncio.get_running_loop()
        if not status.was_ready and not status.error and self._dialing_is_over():
            self._hang_up(_called_off())
            self.connection.start_over()
            self._loop = loop
            self._keeper = loop.create_task(self._keep())
            self._tick()
        if self._loop is not loop and not status.error:
            raise RedMQError("an AsyncClient works only on the event loop that first used it")
        if not status.was_ready:
            for wait in self.connection.first_connection():
                await self._wait(wait)

    def stop_dialing(self) -> None:
        """Call off a first connection that nobody waits for."""
        if not self._status.was_ready and not self._waiters:
            self._hang_up(_called_off())

    def flush(self) -> None:
        if self._link and (output := self._writer.output):
            # A transport that has failed says so only on the loop's next turn, and complains of writes till then.
            if not self._link.transport.is_closing():
                self._link.transport.write(bytes(output))
            output.clear()

    def catch_up(self) -> None:
        """The event loop does the reading."""

    def flush_soon(self) -> None:
        if self._loop and not self._loop.is_closed() and not self._status.error:
            self._loop.call_soon_threadsafe(self._flush_deferred)

    def finish(self, error: RedMQError) -> None:
        self.connection.finish(error)
        self._hang_up(error)

    def forked(self) -> None:
        """In a child process: let go of the socket, without touching the selector that the parent shares."""
        if self._link:
            with Path(os.devnull).open() as nothing:
                os.dup2(nothing.fileno(), self._link.transport.get_extra_info("socket").fileno(), inheritable=False)
        self._link = self._keeper = self._timer = self._loop = None
        self._waiters = {}
        self.connection.forked()
        if self._status.was_ready:
            self.connection.finish(
                RedMQError("an AsyncClient cannot be used after fork(); make a new one in the child")
            )

    def attach(self, link: "_Link") -> None:
        self._link = link
        self.connection.connected()
        self.flush()

    def feed(self, link: "_Link", data: bytes) -> None:
        if link is self._link:
            try:
                self.connection.feed(data)
            except OSError as error:
                self.drop(link, error)
            self.flush()
            self._wake()

    def drop(self, link: "_Link | None", cause: BaseException) -> None:
        if link and link is self._link:
            self._link = None
            link.transport.abort()
            link.ended.set()
            self.connection.disconnected(cause)
            self._wake()

    def _dialing_is_over(self) -> bool:
        return self._keeper is None or self._keeper.done() or not self.connection.wanted

    def _hang_up(self, cause: BaseException) -> None:
        keeper, timer, self._keeper, self._timer = self._keeper, self._timer, None, None
        self.drop(self._link, cause)
        if keeper:
            keeper.cancel()
        if timer:
            timer.cancel()
        self._wake()

    async def _wait(self, wait: Wait) -> None:
        ready, deadline = wait
        self.flush()
        loop = asyncio.get_running_loop()
        # Another task may take what this one was woken for.
        while not ready():
            turn = loop.create_future()
            self._waiters[turn] = ready
            timer = None if deadline == FOREVER else loop.call_later(deadline - self.connection.clock(), _resolve, turn)
            try:
                await turn
            finally:
                self._waiters.pop(turn, None)
                if timer:
                    timer.cancel()
            if self.connection.clock() >= deadline:
                return

    def _wake(self) -> None:
        for turn in [turn for turn, ready in self._waiters.items() if ready()]:
            del self._waiters[turn]
            _resolve(turn)

    def _flush_deferred(self) -> None:
        self._writer.run_deferred()
        self.flush()
        self._wake()

    def _tick(self) -> None:
        try:
            self.connection.tick()
        except OSError as error:
            self.drop(self._link, error)
        self._flush_deferred()
        if self.connection.wanted:
            seconds = TICK_SECONDS if self._status.ready else TICK_SECONDS / 4
            self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    async def _keep(self) -> None:
        connection, loop = self.connection, asyncio.get_running_loop()
        while connection.wanted:
            await asyncio.sleep(connection.dialer.pause())
            link = _Link(self)
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await _connect(loop, link, connection)
            except OSError as error:
                if link is self._link:
                    self.drop(link, error)
                elif not link.ended.is_set():
                    connection.disconnected(error)
                    self._wake()
            else:
                try:
                    await link.ended.wait()
                finally:
                    # The event loop is ending, and a client that never got in may yet be used on another.
                    if not self._status.was_ready:
                        self.drop(link, _called_off())


async def _connect(loop: asyncio.AbstractEventLoop, link: "_Link", connection: Connection) -> None:
    """Try each of the host's addresses. asyncio would too, but would blur their errors into one plain OSError."""
    host, tls = connection.dialer.host, connection.location.tls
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
        if isinstance(exc, OSError) and not self.transport.get_extra_info("sslcontext"):
            # After a write that failed, asyncio reads no more, but the broker may have had last words.
            with contextlib.suppress(OSError):
                while data := os.read(self.transport.get_extra_info("socket").fileno(), _READ_BYTES):
                    self._driver.feed(self, data)
        self._driver.drop(self, exc or ConnectionResetError("the broker closed the connection"))


def _called_off() -> OSError:
    return ConnectionAbortedError("connecting was called off")


def _resolve(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)
