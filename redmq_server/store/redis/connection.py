"""One connection to one Redis.

redis.asyncio is not used here: it packs commands in Python, arms a timer for each read and may re-send by itself.
This costs one write and one future for a whole pipeline.
"""

import asyncio
import os
import socket
import ssl
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import hiredis

from redmq_server.clock import Clock, Timer
from redmq_server.events import call_after_event, handle_event
from redmq_server.store.redis.base import Command
from redmq_server.store.redis.url import Address, Login, Tls
from redmq_server.tasks import resolve

CONNECT_SECONDS = 3
# A connection is given up when it awaits a reply and no byte has moved, either way, for this long.
SILENCE_SECONDS = 5
READ_BYTES = 256 * 2**10
SEND_BYTES = 2**20
LARGE_BYTES = 2**13


class ReplyError(Exception):
    """An error that Redis gave as its reply."""


class LinkError(Exception):
    """An attempt came to nothing, or its outcome is unknown. The text says why, and holds no secret."""


class Dropped(LinkError):
    """The other end closed the connection while it owed a reply."""


OnReplies = Callable[[list[Any] | LinkError], None]


class Connection(asyncio.BufferedProtocol):
    def __init__(self, address: Address, clock: Clock) -> None:
        self.address = address
        self.open = True
        # The digests of the scripts that this server is known to have.
        self.scripts: set[str] = set()
        # Offered each reply first, and returns whether it was a published message rather than an answer.
        self.intercept: Callable[[Any], bool] | None = None
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._reader = hiredis.Reader(replyError=ReplyError)
        self._buffer = memoryview(bytearray(READ_BYTES))
        self._waiting: deque[tuple[OnReplies, int]] = deque()
        self._replies: list[Any] = []
        self._watchdog: Timer | None = None
        self._silent_seconds = 0
        self._unsent = 0
        self._reason = "the connection was closed"

    def send(self, commands: Sequence[Command]) -> asyncio.Future[list[Any]]:
        """Send a pipeline. The future has a reply for each command, or fails with `LinkError`."""
        future: asyncio.Future[list[Any]] = self._loop.create_future()
        self.start(commands, partial(resolve, [future]))
        return future

    def start(self, commands: Sequence[Command], done: OnReplies) -> None:
        """Like `send`, but `done` is called by the very event that brings the last reply."""
        if not self.open:
            raise LinkError(f"{self.address}: {self._reason}")
        pieces = [piece for command in commands for piece in _pack(command)]
        if len(pieces) > len(commands) and max(map(len, pieces)) >= READ_BYTES:
            # Joining these would be one more copy.
            for piece in pieces:
                self._transport.write(piece)
        else:
            self._transport.writelines(pieces)
        self._waiting.append((done, len(commands)))
        if self._watchdog is None:
            self._watchdog = self._clock.call_later(1, self._check_progress)

    async def ask(self, *command: bytes | str | int) -> Any:
        return (await self.send([command]))[0]

    def close(self, reason: str = "the connection was closed", error: type[LinkError] = LinkError) -> None:
        if not self.open:
            return
        self.open = False
        self._reason = reason
        self._transport.abort()
        if self._watchdog:
            self._watchdog.cancel()
        for done, _ in self._waiting:
            self._loop.call_soon(done, error(f"{self.address}: {reason}"))
        self._waiting.clear()
        self._replies.clear()
        self.closed.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not self.address.port:
            # A unix socket's buffer does not grow by itself, and Redis would wait for the rest of each commit.
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BYTES)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(_describe(exc) if exc else "the connection was lost", Dropped)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        handle_event(self._parse, nbytes)

    def _parse(self, nbytes: int) -> None:
        self._silent_seconds = 0
        reader, waiting = self._reader, self._waiting
        reader.feed(self._buffer, 0, nbytes)  # type: ignore[arg-type]
        try:
            while self.open and (reply := reader.gets()) is not False:
                if self.intercept and self.intercept(reply):
                    continue
                if not waiting:
                    self.close(f"it said {reply!r:.200} unasked")
                    return
                self._replies.append(reply)
                if len(self._replies) == waiting[0][1]:
                    call_after_event(partial(waiting.popleft()[0], self._replies))
                    self._replies = []
        except hiredis.ProtocolError:
            self.close("what answers there is not Redis")

    def _check_progress(self) -> None:
        self._watchdog = None
        if not self._waiting:
            return
        unsent = self._transport.get_write_buffer_size()
        self._silent_seconds = 0 if unsent < self._unsent else self._silent_seconds + 1
        self._unsent = unsent
        if self._silent_seconds > SILENCE_SECONDS:
            self.close(f"no answer for {SILENCE_SECONDS} s")
        else:
            self._watchdog = self._clock.call_later(1, self._check_progress)


def _pack(command: Command) -> list[bytes]:
    """hiredis copies each argument twice, which is quickest unless they are large."""
    if not (isinstance(last := command[-1], bytes) and len(last) > LARGE_BYTES):
        return [hiredis.pack_command(command)]  # type: ignore[arg-type]
    pieces = [b"*%d\r\n" % len(command)]
    for word in command:
        data = word if isinstance(word, bytes) else str(word).encode()
        pieces += (b"$%d\r\n" % len(data), data, b"\r\n")
    return pieces


async def dial(address: Address, tls: Tls | None, login: Login, clock: Clock, database: int = 0) -> Connection:
    """Connect, log in and select the database."""
    loop = asyncio.get_running_loop()
    if address.port:
        opening = loop.create_connection(lambda: Connection(address, clock), *address, ssl=tls.context if tls else None)
    else:
        opening = loop.create_unix_connection(lambda: Connection(address, clock), address.host)
    try:
        _, connection = await clock.wait_for(opening, CONNECT_SECONDS)
    except OSError as error:
        raise LinkError(f"{address}: {_describe(error)}") from None
    try:
        await _log_in(connection, login)
        if database and isinstance(reply := await connection.ask("SELECT", database), ReplyError):
            raise LinkError(f"{address}: cannot select database {database} ({reply})")
    except BaseException:
        connection.close()
        raise
    return connection


async def _log_in(connection: Connection, login: Login) -> None:
    if login.username or login.password:
        reply = await connection.ask("AUTH", *filter(None, [login.username]), login.password or "")
        # The reply is never shown, because a server that does not know AUTH quotes its arguments.
        if str(reply).startswith("WRONGPASS") and not login.optional:
            raise LinkError(f"{connection.address}: it refused the user or password")
    reply = str(await connection.ask("PING"))
    if reply.startswith("NOAUTH"):
        raise LinkError(f"{connection.address}: it needs a password{' of its own' if login.optional else ''}")
    if reply.startswith(("DENIED", "ERR max number")):
        raise LinkError(f"{connection.address}: {reply:.200}")


def _describe(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return str(error) or "no answer"


def parse_info(reply: Any) -> dict[str, str]:
    """The fields of a reply to INFO, and none where INFO is blocked."""
    if not isinstance(reply, bytes):
        return {}
    lines = (line.partition(":") for line in reply.decode(errors="replace").splitlines())
    return {name: value for name, colon, value in lines if colon}


def parse_fields(text: str) -> dict[str, str]:
    """A value of INFO that has parts, such as `keys=3,expires=1`."""
    return dict(field.partition("=")[::2] for field in text.split(","))


def parse_pairs(reply: Any) -> dict[str, str]:
    """A flat list of names and values, and none for an error."""
    if not isinstance(reply, list):
        return {}
    words = [word.decode(errors="replace") for word in reply]
    return dict(zip(words[::2], words[1::2], strict=True))
