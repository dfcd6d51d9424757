"""One socket: it hands commands to their channels, and opens and closes the broker's session."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker import Gateway, Session
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.records import UserRecord
from redmq_server.protocols.amqp.channel import Channel, ChannelEvents
from redmq_server.protocols.amqp.codec.frames import HEARTBEAT_FRAME, MIN_FRAME_BYTES, method_frame
from redmq_server.protocols.amqp.codec.methods import METHODS, decode_method, method_ids
from redmq_server.protocols.amqp.codec.parser import PREAMBLE, Parser
from redmq_server.protocols.amqp.errors import translate
from redmq_server.protocols.amqp.handshake import FRAME_MAX, Handshake
from redmq_server.protocols.amqp.heartbeat import Heartbeat
from redmq_server.protocols.amqp.output import Output, State
from redmq_server.protocols.amqp.publisher import TransactionBudget
from redmq_server.protocols.connection import BaseConnection

log = logging.getLogger(__name__)

# How long a peer has to answer a close, and then to take what was written to it.
FAREWELL_SECONDS = 1.0
LINGER_SECONDS = 10.0
# How far reading goes on while commands wait, so that acks on other channels and a hang-up are still seen.
WAITING_BYTES = 2**20
_CLOSE, _CLOSE_OK = METHODS["connection.close"].prefix, METHODS["connection.close-ok"].prefix


class Connection(BaseConnection):
    """Also the broker's `Peer`. Each channel runs its own commands in order, and none waits for another."""

    protocol = "amqp"

    def __init__(self, broker: Gateway) -> None:
        super().__init__(broker)
        self._channels: dict[int, Channel] = {}
        # The channels with commands that cannot run yet, and what has been read since there first was one.
        self._waiting: set[Channel] = set()
        self._waiting_bytes = 0
        self._events = ChannelEvents(self._require_room, self._forget, self._update_flow, self._fail)
        self._budget = TransactionBudget(broker.limits.max_body_bytes)
        self._heartbeat = Heartbeat(
            broker.clock, lambda: self._output.write(HEARTBEAT_FRAME), self._is_listening, self._miss_heartbeats
        )
        self._parser = Parser(MIN_FRAME_BYTES, broker.limits.max_body_bytes)
        self._greeting_bytes = 0
        # While a method of the connection itself is under way, nothing further is parsed.
        self._busy = False
        self._session: Session | None = None
        self._session_full = False

    def _set_up(self) -> None:
        self._output: Output = Output(self.transport, self._flow, self._heartbeat, FRAME_MAX)
        self._handshake = Handshake(
            self._broker, self.host, self._output, self._heartbeat, self._open_session, self._hang_up
        )

    def dataReceived(self, data: bytes) -> None:
        self._heartbeat.heard = True
        if self._output.state is State.GREETING:
            self._greeting_bytes += len(data)
            if self._greeting_bytes > (limit := self._broker.limits.max_login_bytes):
                self._fail(AmqpError(Reply.NOT_ALLOWED, f"log in before sending more than {limit} bytes"))
        if self._output.state is not State.CLOSED:
            self._parser.feed(data)
            self._pump(len(data))

    def connectionLost(self, reason: object = None) -> None:
        was_open, self._output.state = self._output.state is State.OPEN, State.CLOSED
        self._heartbeat.stop()
        self._release()
        self._parser.stop()
        if was_open and self._session:
            self._session.pause_delivery()
            self._broker.tasks.spawn(self._finish_lost())

    # The broker calls these.

    @property
    def properties(self) -> dict[str, Any]:
        return self._handshake.properties

    def pause_reading(self) -> None:
        self._session_full = True
        self._update_flow()

    def resume_reading(self) -> None:
        self._session_full = False
        self._update_flow()

    def blocked(self, reason: str | None) -> None:
        if "connection.blocked" in self._output.capabilities:
            if reason is None:
                self._output.send(0, "connection.unblocked")
            else:
                self._output.send(0, "connection.blocked", reason=reason)

    def disconnect(self, error: RedMQError) -> None:
        self._fail(AmqpError(Reply.CONNECTION_FORCED, str(error)))

    async def _open_session(self, user: UserRecord, vhost: str) -> None:
        session = await self._broker.open_session(user, vhost, self, patient=True)
        if self._output.state is not State.GREETING:
            session.close(clean=True)
            return
        self._session, self._output.state = session, State.OPEN
        session.parts = lambda: [part for channel in self._channels.values() if (part := channel.describe())]
        self._parser.frame_max = self._output.frame_max
        self._clear_deadline()
        self._output.send(0, "connection.open-ok")

    def _require_room(self) -> None:
        if len(self._channels) > (limit := self._handshake.channel_max):
            raise AmqpError(Reply.NOT_ALLOWED, f"this connection's limit is {limit} channels")

    def _forget(self, channel: Channel) -> None:
        if self._channels.get(channel.number) is channel:
            del self._channels[channel.number]

    def _update_flow(self, received: int = 0) -> None:
        if self._output.state is State.OPEN:
            self._waiting_bytes = self._waiting_bytes + received if self._busy or self._waiting else 0
            held = self._session_full or self._flow.congested or self._waiting_bytes > WAITING_BYTES
            self._flow.set_reading(not held)

    def _refuse(self, error: RedMQError) -> None:
        self._fail(error)

    def _fail(self, cause: Exception, method: tuple[int, int] = (0, 0)) -> None:
        """Close the connection, and tell the peer why."""
        if self._output.state in (State.CLOSING, State.CLOSED):
            return
        error = translate(cause)
        if self._session and error.reply is not Reply.CONNECTION_FORCED:
            log.warning("Closing the AMQP connection from %s: %r", self.address, str(error))
        self._output.send(0, "connection.close", **error.close_fields(method))
        self._await_hang_up()
        self._close_session(clean=False)

    def _hang_up(self) -> None:
        if self._output.state is not State.CLOSED:
            self._output.state = State.CLOSED
            self._heartbeat.stop()
            self._close_socket(LINGER_SECONDS)

    def _await_hang_up(self) -> None:
        """Hanging up at once could overtake the last frame: by a reset if input is unread, or inside the client."""
        if self._output.state is not State.CLOSED:
            self._output.state, self._busy = State.CLOSING, False
            self._flow.set_reading(True)
            self._set_deadline(FAREWELL_SECONDS, self._hang_up)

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
            self._fail(error)
        self._run(touched)
        self._update_flow(received)

    def _find_channel(self, number: int) -> Channel | None:
        if number <= 0 or self._session is None or self._output.state is not State.OPEN:
            return None
        if number not in self._channels:
            self._channels[number] = Channel(
                number,
                self._session,
                self._broker.clock,
                self._output,
                self._flow,
                self._budget,
                self._waiting,
                self._events,
            )
        return self._channels[number]

    def _run(self, channels: dict[Channel, None]) -> None:
        for channel in channels:
            channel.run()
        channels.clear()

    def _receive(self, number: int, payload: bytes) -> None:
        if self._output.state in (State.CLOSING, State.CLOSED):
            if number == 0 and payload.startswith(_CLOSE_OK):
                self._hang_up()
            elif (
                number == 0
                and payload.startswith(_CLOSE)
                and self._output.state is State.CLOSING
                and self._flow.writable
            ):
                self.transport.write(method_frame(0, "connection.close-ok"))
        elif number == PREAMBLE:
            self._handshake.greet(payload)
        else:
            try:
                self._perform(number, *decode_method(payload, self._broker.limits.max_header_depth))
            except Exception as error:
                self._fail(error, method_ids(payload))

    def _perform(self, number: int, name: str, fields: dict[str, Any]) -> None:
        if number == 0 and name == "connection.close":
            self._start(self._close(), METHODS[name].ids)
        elif number == 0 and self._output.state is State.GREETING:
            if work := self._handshake.receive(name, fields):
                self._start(work, METHODS[name].ids)
        elif number == 0 and name == "connection.update-secret":
            # A password does not expire, so as in RabbitMQ there is nothing to renew.
            self._output.send(0, "connection.update-secret-ok")
        else:
            raise AmqpError(Reply.CHANNEL_ERROR, f"unexpected {name} on channel {number}")

    def _start(self, work: Coroutine[Any, Any, None], method: tuple[int, int]) -> None:
        async def finish() -> None:
            try:
                await work
            except Exception as error:
                self._fail(error, method)
            self._busy = False
            if self._output.state is State.GREETING:
                self._start_login_timer()
            self._pump()

        # In a storm of logins the delay is the broker's, not the client's.
        if self._output.state is State.GREETING:
            self._clear_deadline()
        self._busy = True
        self._broker.tasks.spawn(finish())

    async def _close(self) -> None:
        """The answer comes last, so that whoever has it can count on all that came before."""
        if self._session:
            self._session.pause_delivery()
        for channel in list(self._channels.values()):
            await channel.caught_up()
            await channel.flush()
            # A publish that failed is reported by closing its channel.
            await channel.caught_up()
        if closing := self._close_session(clean=True):
            await asyncio.shield(closing)
        self._output.send(0, "connection.close-ok")
        self._await_hang_up()

    async def _finish_lost(self) -> None:
        """What the peer sent before it went still counts, unless Redis would keep its held messages waiting."""

        async def catch_up() -> None:
            for channel in list(self._channels.values()):
                await channel.caught_up()

        with contextlib.suppress(TimeoutError):
            await self._broker.clock.wait_for(catch_up(), self._broker.limits.wait_seconds)
        self._close_session(clean=False)

    def _close_session(self, *, clean: bool) -> "asyncio.Task[None] | None":
        for channel in list(self._channels.values()):
            channel.abandon(clean=clean)
        return self._session.close(clean) if self._session else None

    def _buffer_changed(self) -> None:
        if self._session is None or self._output.state is not State.OPEN:
            return
        if not self._flow.writable:
            self._session.pause_delivery()
            return
        # A peer that takes what is written to it is alive, though its heartbeats may not have been read.
        self._heartbeat.heard |= not self._flow.reading
        self._session.resume_delivery()
        self._run(dict.fromkeys(self._waiting))
        self._update_flow()

    def _is_listening(self) -> bool:
        return self._flow.reading or self._flow.congested

    def _miss_heartbeats(self) -> None:
        log.warning("Closing the AMQP connection from %s: it has missed its heartbeats", self.address)
        self.transport.abortConnection()

    def _login_overdue(self) -> None:
        self._fail(AmqpError(Reply.NOT_ALLOWED, f"no login within {self._broker.limits.login_seconds:g} s"))
