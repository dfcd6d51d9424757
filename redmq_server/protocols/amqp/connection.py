"""One socket: it hands commands to their channels, and opens and closes the broker's session."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from typing import Any

from twisted.internet import protocol
from twisted.internet.interfaces import IAddress

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker import Gateway, Session, Ticket
from redmq_server.protocols.amqp.channel import Channel
from redmq_server.protocols.amqp.codec.frames import HEARTBEAT_FRAME, method_frame
from redmq_server.protocols.amqp.codec.methods import METHODS, decode_method, method_ids
from redmq_server.protocols.amqp.codec.parser import PREAMBLE, Parser
from redmq_server.protocols.amqp.codec.replies import AmqpError, Reply
from redmq_server.protocols.amqp.errors import translate
from redmq_server.protocols.amqp.flow import Flow
from redmq_server.protocols.amqp.handshake import FRAME_MAX, Handshake
from redmq_server.protocols.amqp.heartbeat import Heartbeat

log = logging.getLogger(__name__)

# How long a peer has to answer a close, and then to take what was written to it.
FAREWELL_SECONDS = 1.0
LINGER_SECONDS = 10.0
_CLOSE, _CLOSE_OK = METHODS["connection.close"].prefix, METHODS["connection.close-ok"].prefix


class State(Enum):
    GREETING = auto()
    OPEN = auto()
    # The broker has said its last, and reads on only for the peer's.
    CLOSING = auto()
    CLOSED = auto()


class Factory(protocol.Factory):
    noisy = False

    def __init__(self, broker: Gateway) -> None:
        self._broker = broker

    def buildProtocol(self, addr: IAddress | None) -> "Connection":
        return Connection(self._broker)


class Connection(protocol.Protocol):
    """Also the broker's `Peer`. Each channel runs its own commands in order, and none waits for another."""

    transport: Any
    protocol = "amqp"

    def __init__(self, broker: Gateway) -> None:
        self.broker = broker
        self.properties: dict[str, Any] = {}
        self.frame_max = FRAME_MAX
        self.channel_max = min(broker.limits.max_amqp_channels, 2**16 - 1)
        self.channels: dict[int, Channel] = {}
        # The channels with commands that cannot run yet.
        self.waiting: set[Channel] = set()
        self.transaction_bytes = 0
        self.heartbeat = Heartbeat(lambda: self.write(HEARTBEAT_FRAME), self._is_listening, self._miss_heartbeats)
        self._state = State.GREETING
        self._parser = Parser(broker.limits.max_login_bytes, broker.limits.max_body_bytes)
        self._handshake = Handshake(self)
        self._greeting_bytes = 0
        # While a method of the connection itself is under way, nothing further is parsed.
        self._busy = False
        self._session: Session | None = None
        self._ticket: Ticket | None = None
        self._timer: asyncio.TimerHandle | None = None

    def connectionMade(self) -> None:
        peer = self.transport.getPeer()
        self.host: str = peer.host
        self.address = f"[{peer.host}]:{peer.port}" if ":" in peer.host else f"{peer.host}:{peer.port}"
        self.flow = Flow(self.transport, self._buffer_changed)
        try:
            self._ticket = self.broker.admit()
        except RedMQError as error:
            self.fail(error)
            return
        self._start_login_timer()

    def dataReceived(self, data: bytes) -> None:
        self.heartbeat.heard = True
        if self._state is State.GREETING:
            self._greeting_bytes += len(data)
            if self._greeting_bytes > (limit := self.broker.limits.max_login_bytes):
                self.fail(AmqpError(Reply.NOT_ALLOWED, f"log in before sending more than {limit} bytes"))
        if self._state is not State.CLOSED:
            self._parser.feed(data)
            self._pump(len(data))

    def connectionLost(self, reason: object = None) -> None:
        was_open, self._state = self._state is State.OPEN, State.CLOSED
        self.heartbeat.stop()
        if self._timer:
            self._timer.cancel()
        if self._ticket:
            self._ticket.release()
        self._parser.stop()
        if was_open and self._session:
            self._session.pause_delivery()
            self.broker.tasks.spawn(self._finish_lost())

    # The broker calls these.

    def pause_reading(self) -> None:
        self.flow.session_full = True
        self.update_flow()

    def resume_reading(self) -> None:
        self.flow.session_full = False
        self.update_flow()

    def blocked(self, reason: str | None) -> None:
        if self.is_capable("connection.blocked"):
            if reason is None:
                self.send(0, "connection.unblocked")
            else:
                self.send(0, "connection.blocked", reason=reason)

    def disconnect(self, error: RedMQError) -> None:
        self.fail(AmqpError(Reply.CONNECTION_FORCED, str(error)))

    # The handshake and the channels call these.

    @property
    def is_open(self) -> bool:
        return self._state is State.OPEN

    def is_capable(self, capability: str) -> bool:
        capabilities = self.properties.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(capability) is True

    def opened(self, session: Session) -> None:
        if self._state is not State.GREETING:
            session.close(clean=True)
            return
        self._session, self._state = session, State.OPEN
        session.parts = lambda: [part for channel in self.channels.values() if (part := channel.describe())]
        self._parser.frame_max = self.frame_max
        if self._timer:
            self._timer.cancel()
        self.send(0, "connection.open-ok")

    def send(self, channel: int, name: str, /, **fields: Any) -> None:
        self.write(method_frame(channel, name, **fields))

    def write(self, data: bytes, *, is_reply: bool = True) -> None:
        if self._state is State.OPEN or self._state is State.GREETING:
            self.heartbeat.wrote = True
            if is_reply:
                self.flow.replied(len(data))
            self.transport.write(data)

    def update_flow(self, received: int = 0) -> None:
        if self._state is State.OPEN:
            self.flow.update(self._busy or bool(self.waiting), received)

    def fail(self, cause: Exception, method: tuple[int, int] = (0, 0)) -> None:
        """Close the connection, and tell the peer why."""
        if self._state in (State.CLOSING, State.CLOSED):
            return
        error = translate(cause)
        if self._session and error.reply is not Reply.CONNECTION_FORCED:
            log.warning("Closing the AMQP connection from %s: %r", self.address, str(error))
        self.send(0, "connection.close", **error.close_fields(method))
        self._await_hang_up()
        self._close_session(clean=False)

    def hang_up(self) -> None:
        if self._state is not State.CLOSED:
            self._state = State.CLOSED
            self.heartbeat.stop()
            self.transport.unregisterProducer()
            self.transport.loseConnection()
            self._set_timer(LINGER_SECONDS, self.transport.abortConnection)

    def _await_hang_up(self) -> None:
        """Hanging up at once could overtake the last frame: by a reset if input is unread, or inside the client."""
        if self._state is not State.CLOSED:
            self._state, self._busy = State.CLOSING, False
            self.flow.set_reading(True)
            self._set_timer(FAREWELL_SECONDS, self.hang_up)

    def _pump(self, received: int = 0) -> None:
        """Queue each command on its channel, then let the channels run, so that they see their commands in batches."""
        touched: dict[Channel, None] = {}
        commands, channel = self._parser.commands, None
        try:
            while not self._busy and (command := next(commands, None)):
                if channel is None or command[0] != channel.number:
                    if (channel := self._find_channel(command[0])) is None:
                        self._run(touched)
                        self._receive(command[0], command[1])
                        continue
                    touched[channel] = None
                channel.backlog.append(command)
        except AmqpError as error:
            self._run(touched)
            self.fail(error)
        self._run(touched)
        self.update_flow(received)

    def _find_channel(self, number: int) -> Channel | None:
        if number <= 0 or self._session is None or self._state is not State.OPEN:
            return None
        if number not in self.channels:
            self.channels[number] = Channel(self, self._session, number)
        return self.channels[number]

    def _run(self, channels: dict[Channel, None]) -> None:
        for channel in channels:
            channel.run()
        channels.clear()

    def _receive(self, number: int, payload: bytes) -> None:
        if self._state in (State.CLOSING, State.CLOSED):
            if number == 0 and payload.startswith(_CLOSE_OK):
                self.hang_up()
            elif number == 0 and payload.startswith(_CLOSE) and self._state is State.CLOSING and self.flow.writable:
                self.transport.write(method_frame(0, "connection.close-ok"))
        elif number == PREAMBLE:
            self._handshake.greet(payload)
        else:
            try:
                self._perform(number, *decode_method(payload, self.broker.limits.max_header_depth))
            except Exception as error:
                self.fail(error, method_ids(payload))

    def _perform(self, number: int, name: str, fields: dict[str, Any]) -> None:
        if number == 0 and name == "connection.close":
            self._start(self._close(), METHODS[name].ids)
        elif number == 0 and self._state is State.GREETING:
            if work := self._handshake.receive(name, fields):
                self._start(work, METHODS[name].ids)
        elif number == 0 and name == "connection.update-secret":
            # A password does not expire, so as in RabbitMQ there is nothing to renew.
            self.send(0, "connection.update-secret-ok")
        else:
            raise AmqpError(Reply.CHANNEL_ERROR, f"unexpected {name} on channel {number}")

    def _start(self, work: Coroutine[Any, Any, None], method: tuple[int, int]) -> None:
        async def finish() -> None:
            try:
                await work
            except Exception as error:
                self.fail(error, method)
            self._busy = False
            if self._state is State.GREETING:
                self._start_login_timer()
            self._pump()

        # In a storm of logins the delay is the broker's, not the client's.
        if self._state is State.GREETING and self._timer:
            self._timer.cancel()
        self._busy = True
        self.broker.tasks.spawn(finish())

    async def _close(self) -> None:
        """The answer comes last, so that whoever has it can count on all that came before."""
        if self._session:
            self._session.pause_delivery()
        for channel in list(self.channels.values()):
            await channel.caught_up()
            await channel.flush()
            # A publish that failed is reported by closing its channel.
            await channel.caught_up()
        if closing := self._close_session(clean=True):
            await asyncio.shield(closing)
        self.send(0, "connection.close-ok")
        self._await_hang_up()

    async def _finish_lost(self) -> None:
        """What the peer sent before it went still counts, unless Redis would keep its held messages waiting."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.broker.limits.wait_seconds):
                for channel in list(self.channels.values()):
                    await channel.caught_up()
        self._close_session(clean=False)

    def _close_session(self, *, clean: bool) -> "asyncio.Task[None] | None":
        for channel in list(self.channels.values()):
            channel.abandon(clean=clean)
        return self._session.close(clean) if self._session else None

    def _buffer_changed(self) -> None:
        if self._session is None or self._state is not State.OPEN:
            return
        if not self.flow.writable:
            self._session.pause_delivery()
            return
        # A peer that takes what is written to it is alive, though its heartbeats may not have been read.
        self.heartbeat.heard |= not self.flow.reading
        self._session.resume_delivery()
        self._run(dict.fromkeys(self.waiting))
        self.update_flow()

    def _is_listening(self) -> bool:
        return self.flow.reading or self.flow.congested

    def _miss_heartbeats(self) -> None:
        log.warning("Closing the AMQP connection from %s: it has missed its heartbeats", self.address)
        self.transport.abortConnection()

    def _start_login_timer(self) -> None:
        seconds = self.broker.limits.login_seconds
        self._set_timer(seconds, lambda: self.fail(AmqpError(Reply.NOT_ALLOWED, f"no login within {seconds:g} s")))

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, action)
