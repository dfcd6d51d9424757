"""A connection in multiplexed mode: its calls run side by side, and all that it is told is an event."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Container
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_server.broker import Gateway, Listener, Reader, Session
from redmq_server.model.sending import Outcome
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.dispatch import Command, Commands, is_pending
from redmq_server.protocols.native.elements import delivery_frame
from redmq_server.protocols.native.multiplexed_reader import MultiplexedReader, Surroundings
from redmq_server.protocols.native.output import Output
from redmq_server.protocols.native.silence import SilenceWatch

_MAX_RUNNING_CALLS = 1024
_BEAT_SECONDS = 1.0

R = TypeVar("R", bound=MultiplexedReader[Any])

_decode_sends = msgspec.msgpack.Decoder(list[Send]).decode
_current_call: ContextVar[int] = ContextVar("current_call")


class Multiplexer:
    """`events` are the optional ones that the client understands.

    `start` runs a command as the connection's user, and `spawn` runs what ends with the connection. `stalled` says
    whether the client is sending something that is not being answered yet. `answered` is called after each call.
    """

    def __init__(
        self,
        broker: Gateway,
        commands: Commands,
        output: Output,
        events: Collection[str],
        session: Callable[[], Session],
        start: Callable[[Command, list[bytes]], Any],
        spawn: Callable[[Awaitable[Any]], "asyncio.Future[Any]"],
        stalled: Callable[[], bool],
        answered: Callable[[], None],
    ) -> None:
        self._broker = broker
        self._commands = commands
        self._output = output
        self._session = session
        self._start = start
        self._spawn = spawn
        self._stalled = stalled
        self._answered = answered
        self._readers: dict[int, MultiplexedReader[Any]] = {}
        # A listener that is still opening is None.
        self._listeners: dict[int, Listener | None] = {}
        self._clock = broker.clock
        self._events = events
        self._silence = SilenceWatch(broker.clock, self._any_watched, stalled, self._silent)
        self._running = 0
        self._beating = False
        # Its readers have been suspended, so the client is left to hang up first.
        self.lingers = False

    @property
    def full(self) -> bool:
        return self._running >= _MAX_RUNNING_CALLS

    def push(self, event: wire.Event) -> None:
        self._output.write(resp.frame(event))

    def keep_beating(self) -> None:
        """Show signs of life for as long as the client's ping might be stuck in line."""
        if not self._beating:
            self._beating = True
            self._clock.call_later(_BEAT_SECONDS, self._beat)

    def send(self, first: int, answered: int, payload: bytes) -> None:
        def done(outcomes: list[Any]) -> None:
            plain = set(map(type, outcomes)) == {int}
            self._output.write(resp.frame(wire.Outcomes(first, outcomes if plain else list(map(_for_wire, outcomes)))))

        # The count is judged first, since a few megabytes could decode to millions of objects.
        if _array_length(payload) > wire.MAX_BATCH_SENDS:
            raise resp.ProtocolError(f"a batch may hold at most {wire.MAX_BATCH_SENDS} messages")
        try:
            sends = _decode_sends(payload)
        except (ValueError, RecursionError) as error:
            raise resp.ProtocolError(f"bad batch: {error}") from None
        self._session().send(sends, done, first, answered)

    def call(self, number: int, name: bytes, words: list[bytes]) -> None:
        try:
            command = self._commands.find(name)
        except RedMQError as error:
            self._reply(number, None, error)
            return
        try:
            result = self._start(command, words)
        except Exception as error:
            result = command.explain(error)
        if is_pending(result):
            self._running += 1
            context = _current_call.set(number)
            self._spawn(result).add_done_callback(lambda task: self._finished(number, command, task))
            _current_call.reset(context)
        else:
            self._reply(number, command, result)

    def progress(self, value: object) -> None:
        """Tell the client how far the running call has come."""
        self.push(wire.Progress(_current_call.get(), value))

    def refuse(self, words: list[bytes], error: RedMQError) -> bool:
        """Answer a command that will not be read to its end, if it is a call."""
        if len(words) < 2 or words[0].upper() != b"MUXCALL" or not words[1].isdigit() or len(words[1]) > 18:
            return False
        self._reply(int(words[1]), None, error)
        return True

    def read(self, number: int, make: Callable[[int, Surroundings], R]) -> R:
        if number in self._readers or len(self._readers) > 2 * self._broker.limits.max_readers:
            raise resp.ProtocolError("a reader's number is in use, or too many are opening")
        around = Surroundings(
            self._broker,
            self._session(),
            self._output,
            self._silence,
            self._events,
            self._spawn,
            self._forget,
            self._linger,
        )
        reader = self._readers[number] = make(number, around)
        return reader

    def ping(self) -> None:
        self._silence.heard()
        self.push(wire.Beat())

    def report(self, report: wire.Report) -> None:
        self._silence.heard()
        # It may have crossed the news that its reader has ended.
        if reader := self._readers.get(report.reader):
            reader.report(report)

    def reader(self, number: int) -> MultiplexedReader[Any]:
        self._silence.heard()
        if number not in self._readers:
            raise DeliveryLost("the reader has ended")
        return self._readers[number]

    async def listen(self, number: int, exchange: str, key: str, arguments: dict[str, Any]) -> None:
        def hear(element: bytes) -> None:
            if number in self._listeners and (
                error := self._output.deliver_to_listener(delivery_frame(number, [element]))
            ):
                end(error)

        def end(error: RedMQError) -> None:
            self.push(wire.Ended(number, wire.Failure.of(error)))
            self.unlisten(number)

        def missed() -> None:
            if wire.MISSED_EVENT in self._events and number in self._listeners:
                self.push(wire.Missed(number))

        if number in self._listeners:
            raise resp.ProtocolError("a listener's number is in use")
        self._listeners[number] = None
        try:
            listener = await self._session().listen(exchange, key, arguments, hear, end, missed)
        except BaseException:
            self._listeners.pop(number, None)
            raise
        if number in self._listeners:
            self._listeners[number] = listener
        else:
            await listener.close()

    def unlisten(self, number: int) -> Awaitable[None] | None:
        listener = self._listeners.pop(number, None)
        return self._broker.tasks.spawn(listener.close()) if listener else None

    def close(self) -> dict[Reader, Container[int]]:
        """The tags that each reader has handed to the application."""
        readers, self._readers = self._readers.values(), {}
        for each in readers:
            each.detach()
        return {each.reader: range(1, each.handed + 1) for each in readers if each.reader}

    def _forget(self, number: int) -> None:
        del self._readers[number]

    def _linger(self) -> None:
        self.lingers = True

    def _any_watched(self) -> bool:
        return any(each.watched for each in self._readers.values())

    def _silent(self) -> None:
        for each in self._readers.values():
            each.silent()

    def _finished(self, number: int, command: Command, task: "asyncio.Future[Any]") -> None:
        self._running -= 1
        if task.cancelled() and self._output.closed:
            return
        try:
            result = task.result()
        except (Exception, asyncio.CancelledError) as error:
            result = command.explain(error)
        self._reply(number, command, result)

    def _reply(self, number: int, command: Command | None, result: Any) -> None:
        if isinstance(result, RedMQError):
            self.push(wire.Reply(number, None, wire.Failure.of(result)))
        elif command:
            try:
                self.push(wire.Reply(number, None if result is resp.SILENT else _plain(result)))
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                self._reply(number, command, command.explain(error))
        self._answered()

    def _beat(self) -> None:
        self._beating = False
        if self._stalled() and not self._output.closed:
            self.push(wire.Beat())
            self.keep_beating()


def _plain(value: Any) -> Any:
    """The value, if a plain client could be given it too, with subclasses of text as text."""
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, bytes | int | float):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    raise TypeError(f"a reply cannot hold a {type(value).__name__}")


def _for_wire(outcome: Outcome) -> wire.Outcome:
    if isinstance(outcome, RedMQError):
        return wire.Failure.of(outcome)
    return outcome if isinstance(outcome, int) else wire.Stored(outcome.routed, outcome.created, outcome.duplicate)


def _array_length(data: bytes) -> int:
    """What the head of a MessagePack array claims, or 0 for a short one or none."""
    return int.from_bytes(data[1 : {b"\xdc": 3, b"\xdd": 5}.get(data[:1], 1)])
