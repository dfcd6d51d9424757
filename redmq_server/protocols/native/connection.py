"""One socket: commands in, replies out in the same order, and back-pressure both ways."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from typing import Any

from redmq_client.protocol.errors import LimitReached, RedMQError, TooLarge
from redmq_server.broker import Gateway, Session
from redmq_server.model.records import UserRecord
from redmq_server.protocols.connection import BaseConnection
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.client_state import ClientState, Controls
from redmq_server.protocols.native.dispatch import Command, Commands, is_pending
from redmq_server.protocols.native.output import Output
from redmq_server.protocols.native.settling import Settler
from redmq_server.protocols.native.sizes import SMALL_COMMAND_BYTES, check_size

log = logging.getLogger(__name__)

_MAX_AWAITED_REPLIES = 1024
# While commands cannot run, reading goes on this far, so that a peer that hangs up is noticed.
_MAX_UNPARSED_BYTES = 2**16
_FAREWELL_SECONDS = 5.0


class _NeedsLogin(Exception):
    """A command is larger than what may be sent before logging in."""


class Connection(BaseConnection):
    """Also the broker's `Peer`."""

    protocol = "native"

    def __init__(self, broker: Gateway, commands: Commands, settler: Settler, number: int) -> None:
        super().__init__(broker)
        self._commands = commands
        self._settler = settler
        self._number = number
        self._limits = broker.limits
        self._parser = resp.Parser(self._check_size)
        # A command that has been read but must wait for earlier ones.
        self._next: tuple[Command, list[bytes]] | None = None
        self._replies: deque[tuple[Command | None, asyncio.Future[Any]]] = deque()
        self._pipelining = False
        self._pumping = False
        self._session_full = False
        self._spoken = False

    def _set_up(self) -> None:
        self._output = Output(self.transport, self._flow, self._broker.clock)
        controls = Controls(self._logged_in, self._open_session, self._is_stalled, self._pump, self.disconnect)
        self._client = ClientState(
            self._broker, self._commands, self._settler, self._output, controls, self._number, self.host, self.address
        )

    def dataReceived(self, data: bytes) -> None:
        if not self._output.closed:
            self._parser.feed(data)
            self._pump()
            if self._parser.midway and self._client.multiplexer:
                # The client's ping is stuck behind a large command.
                self._client.multiplexer.keep_beating()

    def connectionLost(self, reason: object = None) -> None:
        self._output.close()
        self._release()
        for _, reply in self._replies:
            reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._replies.clear()
        self._parser = resp.Parser(self._check_size)
        self._client.vanish()

    # The broker calls these.

    @property
    def properties(self) -> dict[str, Any]:
        return self._client.properties

    def pause_reading(self) -> None:
        self._session_full = True

    def resume_reading(self) -> None:
        self._session_full = False
        asyncio.get_running_loop().call_soon(self._pump)

    def blocked(self, reason: str | None) -> None:
        """Native sends fail rather than wait, so there is nothing to announce."""

    def disconnect(self, error: RedMQError | None) -> None:
        if self._output.closed:
            return
        if error:
            self._output.write(resp.encode_error(error))
        self._output.close()
        self._client.vanish()
        if error and self._client.multiplexer and self._client.multiplexer.lingers:
            # Closing with input unread would reset the connection, and throw away what has not been sent.
            self._flow.set_reading(True)
            self._set_deadline(_FAREWELL_SECONDS, self.transport.abortConnection)
        else:
            self._close_socket(_FAREWELL_SECONDS)

    def _refuse(self, error: RedMQError) -> None:
        self.disconnect(error)

    def _buffer_changed(self) -> None:
        writable = self._flow.writable
        if writable:
            self._output.drained()
        if self._client.has("session"):
            self._client.session.resume_delivery() if writable else self._client.session.pause_delivery()
        if writable:
            self._pump()

    def _is_stalled(self) -> bool:
        return self._parser.midway or self._held()

    def _logged_in(self) -> None:
        self._parser.free_bytes = SMALL_COMMAND_BYTES
        if not self._output.closed:
            self._clear_deadline()

    async def _open_session(self, user: UserRecord, vhost: str, client: str | None) -> Session:
        session = await self._broker.open_session(user, vhost, self, client=client)
        if not self._flow.writable:
            session.pause_delivery()
        return session

    def _pump(self) -> None:
        """Run the commands that can run now."""
        if self._pumping or self._output.closed:
            return
        self._pumping = True
        try:
            while not self._output.closed and not (held := self._held()):
                # Before a login, one more step checks how much has been sent.
                if not (self._next or self._parser.buffered or self._client.account is None) or not self._step():
                    break
            else:
                held = True
            if not held and self._flow.reading and not self._replies:
                return
        except resp.HttpRequest:
            log.warning("dropped an HTTP request from %s to the native port", self.address)
            self._output.abort()
        except RedMQError as error:
            self._answer_error(error, fatal=True)
        finally:
            self._pumping = False
        if self._output.closed:
            return
        held = self._held()
        if held or not self._flow.reading:
            self._flow.set_reading(not held or self._parser.buffered <= _MAX_UNPARSED_BYTES)
        if held and self._client.multiplexer:
            self._client.multiplexer.keep_beating()

    def _held(self) -> bool:
        if self._session_full or self._flow.congested:
            return True
        if self._replies:
            return not self._pipelining or self._next is not None or len(self._replies) >= _MAX_AWAITED_REPLIES
        return self._client.multiplexer is not None and self._client.multiplexer.full

    def _step(self) -> bool:
        if self._next is None:
            try:
                words = self._parser.next()
            except _NeedsLogin:
                self._await(None, self._become_guest(self._too_much()))
                return True
            except TooLarge as error:
                self._refuse_large(error)
                return True
            if words is None:
                if self._client.account is None and self._parser.consumed > self._limits.max_login_bytes:
                    raise self._too_much()
                return False
            self._spoken = True
            try:
                self._next = self._commands.find(words[0]), words[1:]
            except RedMQError as error:
                self._answer_error(error)
                return True
        command, words = self._next
        pipelined = command.pipelined and self._client.has(command.needs)
        if self._replies and not pipelined:
            return False
        self._next = None
        try:
            result = self._client.start(command, words)
        except Exception as error:
            self._answer_error(command.explain(error))
            return True
        if result is resp.SILENT and not (self._replies or self._client.left):
            return True
        if is_pending(result):
            self._await(command, result, pipelined)
        else:
            self._answer(command, result)
        return True

    def _check_size(self, words: list[bytes], length: int, size: int) -> None:
        if self._client.account is not None:
            check_size(self._limits, lambda: self._client.admin.is_administrator, words, length, size)
        elif self._parser.consumed + length > self._limits.max_login_bytes:
            raise _NeedsLogin

    def _refuse_large(self, error: TooLarge) -> None:
        """The rest is read and thrown away, since a client that is still writing would not see the refusal."""
        words, multiplexer = self._parser.arguments, self._client.multiplexer
        self._parser.skip()
        if not (multiplexer and multiplexer.refuse(words, error)):
            self._answer_error(error)

    def _too_much(self) -> LimitReached:
        return LimitReached(f"log in before sending more than {self._limits.max_login_bytes} bytes")

    def _login_overdue(self) -> None:
        """A local client that has said something and then idles, as one in a pool does, is a guest."""
        error = LimitReached(f"no login within {self._limits.login_seconds:g} s")
        if self._client.first_login_waits:
            # In a storm of logins the delay is the broker's, not the client's.
            self._start_login_timer()
        elif self._spoken and not self._replies and not self._parser.midway:
            self._await(None, self._become_guest(error))
        else:
            self.disconnect(error)

    async def _become_guest(self, otherwise: RedMQError) -> Any:
        try:
            await self._client.log_in_as_guest()
        except RedMQError:
            self.disconnect(otherwise)
        return resp.SILENT

    def _await(self, command: Command | None, result: Awaitable[Any], pipelined: bool = False) -> None:
        reply = self._client.spawn(result)
        self._replies.append((command, reply))
        self._pipelining = pipelined
        reply.add_done_callback(self._replied)

    def _replied(self, _: object) -> None:
        while self._replies and self._replies[0][1].done():
            command, reply = self._replies.popleft()
            try:
                value = reply.result()
            except (Exception, asyncio.CancelledError) as error:
                value = command.explain(error) if command else error
            self._write_reply(command, value)
        self._pump()

    def _answer_error(self, error: RedMQError, fatal: bool = False) -> None:
        self._answer(None, _Fatal(error) if fatal else error)
        if fatal:
            # Nothing more may be parsed while earlier replies are awaited.
            self._pipelining = False

    def _answer(self, command: Command | None, value: Any) -> None:
        if not self._replies:
            self._write_reply(command, value)
            return
        ready = asyncio.get_running_loop().create_future()
        ready.set_result(value)
        self._replies.append((command, ready))

    def _write_reply(self, command: Command | None, value: Any) -> None:
        if isinstance(value, _Fatal):
            self.disconnect(value.error)
        elif isinstance(value, RedMQError):
            # In multiplexed mode an error that belongs to no call can only be the last word.
            self.disconnect(value) if self._client.multiplexer else self._output.write(resp.encode_error(value))
        elif value is not resp.SILENT and command:
            try:
                self._output.write(resp.encode(value, self._client.resp))
            except (TypeError, ValueError, RecursionError) as error:
                self._write_reply(command, command.explain(error))
        if self._client.left:
            self.disconnect(None)


class _Fatal:
    def __init__(self, error: RedMQError) -> None:
        self.error = error
