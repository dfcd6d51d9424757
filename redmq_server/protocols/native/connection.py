"""One socket: commands in, replies out in the same order, and back-pressure both ways."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Awaitable
from typing import Any

from twisted.internet import protocol
from twisted.internet.interfaces import IAddress, IPushProducer
from zope.interface import implementer

from redmq_client.protocol.errors import LimitReached, RedMQError, TooLarge
from redmq_server.broker import Gateway, Ticket
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.caller import Caller
from redmq_server.protocols.native.dispatch import Command, Commands, is_pending
from redmq_server.protocols.native.liveness import Liveness
from redmq_server.protocols.native.settling import Settler
from redmq_server.protocols.native.sizes import SMALL_COMMAND_BYTES, check_size

log = logging.getLogger(__name__)

_MAX_AWAITED_REPLIES = 1024
# While commands cannot run, reading goes on this far, so that a peer that hangs up is noticed.
_MAX_UNPARSED_BYTES = 2**16
# Replies that a peer may leave unread before its commands have to wait.
_MAX_UNREAD_BYTES = 2**20
_FAREWELL_SECONDS = 5.0


class Factory(protocol.Factory):
    noisy = False

    def __init__(self, broker: Gateway) -> None:
        self.broker = broker
        self.commands = Commands(broker)
        self.settler = Settler(broker)
        self.numbers = itertools.count(1)

    def buildProtocol(self, addr: IAddress | None) -> Any:
        return Connection(self)


class _NeedsLogin(Exception):
    """A command is larger than what may be sent before logging in."""


@implementer(IPushProducer)
class Connection(protocol.Protocol):
    """Also the broker's `Peer`."""

    factory: Factory
    transport: Any
    protocol = "native"

    def __init__(self, factory: Factory) -> None:
        self.factory = factory
        self.properties: dict[str, Any] = {}
        self.closing = False
        self.write_paused = False
        self._limits = factory.broker.limits
        self._parser = resp.Parser(self._admit)
        # A command that has been read but must wait for earlier ones.
        self._next: tuple[Command, list[bytes]] | None = None
        self._replies: deque[tuple[Command | None, asyncio.Future[Any]]] = deque()
        self._pipelining = False
        self._pumping = False
        self._session_full = False
        self._reading = True
        self._unread_bytes = 0
        self._spoken = False
        self._ticket: Ticket | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._liveness: Liveness | None = None

    def connectionMade(self) -> None:
        peer = self.transport.getPeer()
        self.host: str = peer.host
        self.address = f"[{peer.host}]:{peer.port}" if ":" in peer.host else f"{peer.host}:{peer.port}"
        self.caller = Caller(self)
        self.transport.registerProducer(self, True)
        try:
            self._ticket = self.factory.broker.admit()
        except RedMQError as error:
            self.disconnect(error)
            return
        self._start_login_timer()

    def dataReceived(self, data: bytes) -> None:
        if not self.closing:
            self._parser.feed(data)
            self.pump()
            if self._parser.midway and self.caller.multiplexer:
                # The client's ping is stuck behind a large command.
                self.caller.multiplexer.keep_beating()

    def connectionLost(self, reason: object = None) -> None:
        self.closing = True
        self._set_timer(None)
        if self._liveness:
            self._liveness.stop()
        if self._ticket:
            self._ticket.release()
        for _, reply in self._replies:
            reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._replies.clear()
        self._parser = resp.Parser(self._admit)
        self.caller.vanish()

    # Twisted holds back a writer that outruns its peer.

    def pauseProducing(self) -> None:
        self.write_paused = True
        self.update_delivery()

    def resumeProducing(self) -> None:
        self.write_paused = False
        self._unread_bytes = 0
        self.caller.copies.drained()
        self.update_delivery()
        self.pump()

    def stopProducing(self) -> None:
        pass

    def update_delivery(self) -> None:
        if self.caller.has("session"):
            session = self.caller.session
            session.pause_delivery() if self.write_paused else session.resume_delivery()

    # The broker holds back a peer that outruns Redis.

    def pause_reading(self) -> None:
        self._session_full = True

    def resume_reading(self) -> None:
        self._session_full = False
        asyncio.get_running_loop().call_soon(self.pump)

    def blocked(self, reason: str | None) -> None:
        """Native sends fail rather than wait, so there is nothing to announce."""

    def disconnect(self, error: RedMQError | None) -> None:
        if self.closing:
            return
        if error:
            self.write(resp.encode_error(error))
        self.closing = True
        self.caller.vanish()
        self.transport.unregisterProducer()
        self.transport.loseConnection()
        self._set_timer(asyncio.get_running_loop().call_later(_FAREWELL_SECONDS, self.abort))

    # For the rest of the front end.

    @property
    def stalled(self) -> bool:
        """Whether the peer is sending something that is not being answered yet."""
        return self._parser.midway or self._held()

    def abort(self) -> None:
        self.closing = True
        self.transport.abortConnection()

    def write(self, data: bytes) -> None:
        if not self.closing:
            if self.write_paused:
                self._unread_bytes += len(data)
            self.transport.write(data)

    def deliver(self, data: bytes) -> None:
        """Write messages, which have their own bounds, and from now on watch for a peer that has vanished."""
        if not self.closing:
            self.transport.write(data)
            self.watch()

    def watch(self) -> None:
        self._liveness = self._liveness or Liveness(self.transport.socket, self.abort)
        self._liveness.wrote()

    def logged_in(self) -> None:
        self._parser.free_bytes = SMALL_COMMAND_BYTES
        if not self.closing:
            self._set_timer(None)

    def pump(self) -> None:
        """Run the commands that can run now."""
        if self._pumping or self.closing:
            return
        self._pumping = True
        try:
            while not self.closing and not self._held() and self._step():
                pass
        except resp.HttpRequest:
            log.warning("dropped an HTTP request from %s to the native port", self.address)
            self.abort()
        except RedMQError as error:
            self._answer_error(error, fatal=True)
        finally:
            self._pumping = False
        if self.closing:
            return
        reading = self._parser.buffered <= _MAX_UNPARSED_BYTES or not self._held()
        if reading != self._reading:
            self._reading = reading
            self.transport.resumeProducing() if reading else self.transport.pauseProducing()
        if self.caller.multiplexer and self._held():
            self.caller.multiplexer.keep_beating()

    def _held(self) -> bool:
        if self._session_full or self._unread_bytes > _MAX_UNREAD_BYTES:
            return True
        if self._replies:
            return not self._pipelining or self._next is not None or len(self._replies) >= _MAX_AWAITED_REPLIES
        return self.caller.multiplexer is not None and self.caller.multiplexer.full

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
                if self.caller.account is None and self._parser.consumed > self._limits.max_login_bytes:
                    raise self._too_much()
                return False
            self._spoken = True
            try:
                self._next = self.factory.commands.find(words[0]), words[1:]
            except RedMQError as error:
                self._answer_error(error)
                return True
        command, words = self._next
        pipelined = command.pipelined and self.caller.has(command.needs)
        if self._replies and not pipelined:
            return False
        self._next = None
        try:
            result = self.caller.start(command, words)
        except Exception as error:
            self._answer_error(command.explain(error))
            return True
        if is_pending(result):
            self._await(command, result, pipelined)
        else:
            self._answer(command, result)
        return True

    def _admit(self, words: list[bytes], length: int, size: int) -> None:
        if self.caller.account is not None:
            check_size(self.caller, words, length, size)
        elif self._parser.consumed + length > self._limits.max_login_bytes:
            raise _NeedsLogin

    def _refuse_large(self, error: TooLarge) -> None:
        """The rest is read and thrown away, since a client that is still writing would not see the refusal."""
        words, multiplexer = self._parser.arguments, self.caller.multiplexer
        self._parser.skip()
        if not (multiplexer and multiplexer.refuse(words, error)):
            self._answer_error(error)

    def _too_much(self) -> LimitReached:
        return LimitReached(f"log in before sending more than {self._limits.max_login_bytes} bytes")

    def _start_login_timer(self) -> None:
        self._set_timer(asyncio.get_running_loop().call_later(self._limits.login_seconds, self._login_overdue))

    def _login_overdue(self) -> None:
        """A local client that has said something and then idles, as one in a pool does, is a guest."""
        error = LimitReached(f"no login within {self._limits.login_seconds:g} s")
        if self.caller.first_login_waits:
            # In a storm of logins the delay is the broker's, not the client's.
            self._start_login_timer()
        elif self._spoken and not self._replies and not self._parser.midway:
            self._await(None, self._become_guest(error))
        else:
            self.disconnect(error)

    async def _become_guest(self, otherwise: RedMQError) -> Any:
        try:
            await self.caller.log_in_as_guest()
        except RedMQError:
            self.disconnect(otherwise)
        return resp.SILENT

    def _await(self, command: Command | None, result: Awaitable[Any], pipelined: bool = False) -> None:
        reply = self.caller.spawn(result)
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
        self.pump()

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
            self.disconnect(value) if self.caller.multiplexer else self.write(resp.encode_error(value))
        elif value is not resp.SILENT and command:
            try:
                self.write(resp.encode(value, self.caller.resp))
            except (TypeError, ValueError, RecursionError) as error:
                self._write_reply(command, command.explain(error))
        if self.caller.left:
            self.disconnect(None)

    def _set_timer(self, timer: asyncio.TimerHandle | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer


class _Fatal:
    def __init__(self, error: RedMQError) -> None:
        self.error = error
