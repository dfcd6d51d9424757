"""A connection in multiplexed mode: its calls run side by side, and all that it is told is an event."""

import asyncio
from collections.abc import Awaitable, Container
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from redmq_client.protocol import wire
from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_server.broker import Listener, Reader
from redmq_server.model.sending import Outcome
from redmq_server.protocols.native import resp
from redmq_server.protocols.native.dispatch import Command, is_pending
from redmq_server.protocols.native.elements import join_elements
from redmq_server.protocols.native.feed import Feed

if TYPE_CHECKING:
    from redmq_server.protocols.native.caller import Caller

_MAX_RUNNING_CALLS = 1024
_BEAT_SECONDS = 1.0

_decode_sends = msgspec.msgpack.Decoder(list[Send]).decode
_current_call: ContextVar[int] = ContextVar("current_call")


class Multiplexer:
    def __init__(self, caller: "Caller") -> None:
        self.caller = caller
        self.feeds: dict[int, Feed] = {}
        # A listener that is still opening is None.
        self._listeners: dict[int, Listener | None] = {}
        self._link = caller.link
        self._running = 0
        self._beating = False

    @property
    def full(self) -> bool:
        return self._running >= _MAX_RUNNING_CALLS

    def push(self, event: wire.Event) -> None:
        self._link.write(resp.frame(event))

    def keep_beating(self) -> None:
        """Show signs of life for as long as the client's ping might be stuck in line."""
        if not self._beating:
            self._beating = True
            asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._beat)

    def send(self, first: int, answered: int, payload: bytes) -> None:
        def done(outcomes: list[Any]) -> None:
            plain = set(map(type, outcomes)) == {int}
            self.push(wire.Outcomes(first, outcomes if plain else list(map(_for_wire, outcomes))))

        # The count is judged first, since a few megabytes could decode to millions of objects.
        if _array_length(payload) > wire.MAX_BATCH_SENDS:
            raise resp.ProtocolError(f"a batch may hold at most {wire.MAX_BATCH_SENDS} messages")
        try:
            sends = _decode_sends(payload)
        except (ValueError, RecursionError) as error:
            raise resp.ProtocolError(f"bad batch: {error}") from None
        self.caller.session.send(sends, done, first, answered)

    def call(self, number: int, name: bytes, words: list[bytes]) -> None:
        try:
            command = self.caller.commands.find(name)
        except RedMQError as error:
            self._reply(number, None, error)
            return
        try:
            result = self.caller.start(command, words)
        except Exception as error:
            result = command.explain(error)
        if is_pending(result):
            self._running += 1
            context = _current_call.set(number)
            self.caller.spawn(result).add_done_callback(lambda task: self._finished(number, command, task))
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

    def read(self, number: int, channel: str) -> None:
        if number in self.feeds or len(self.feeds) > 2 * self.caller.broker.limits.max_readers:
            raise resp.ProtocolError("a reader's number is in use, or too many are opening")
        self.feeds[number] = Feed(self, number, channel)

    def feed(self, number: int) -> Feed:
        if number not in self.feeds:
            raise DeliveryLost("the reader has ended")
        return self.feeds[number]

    async def listen(self, number: int, exchange: str, key: str, arguments: dict[str, Any]) -> None:
        def hear(element: bytes) -> None:
            if number in self._listeners:
                event = wire.Delivery(number, memoryview(join_elements([element])))
                if error := self.caller.copies.write(resp.frame(event)):
                    end(error)

        def end(error: RedMQError) -> None:
            self.push(wire.Ended(number, wire.Failure.of(error)))
            self.unlisten(number)

        if number in self._listeners:
            raise resp.ProtocolError("a listener's number is in use")
        self._listeners[number] = None
        try:
            listener = await self.caller.session.listen(exchange, key, arguments, hear, end)
        except BaseException:
            self._listeners.pop(number, None)
            raise
        if number in self._listeners:
            self._listeners[number] = listener
        else:
            await listener.close()

    def unlisten(self, number: int) -> Awaitable[None] | None:
        listener = self._listeners.pop(number, None)
        return self.caller.broker.tasks.spawn(listener.close()) if listener else None

    def close(self) -> dict[Reader, Container[int]]:
        """The tags that each reader has handed to the application."""
        feeds, self.feeds = self.feeds.values(), {}
        return {feed.reader: range(1, feed.handed + 1) for feed in feeds if feed.reader}

    def _finished(self, number: int, command: Command, task: "asyncio.Future[Any]") -> None:
        self._running -= 1
        if task.cancelled() and self._link.closing:
            return
        try:
            result = task.result()
        except (Exception, asyncio.CancelledError) as error:
            result = command.explain(error)
        self._reply(number, command, result)
        self._link.pump()

    def _reply(self, number: int, command: Command | None, result: Any) -> None:
        if isinstance(result, RedMQError):
            self.push(wire.Reply(number, None, wire.Failure.of(result)))
        elif command:
            try:
                self.push(wire.Reply(number, None if result is resp.SILENT else _plain(result)))
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                self._reply(number, command, command.explain(error))
        if self.caller.left:
            self._link.disconnect(None)

    def _beat(self) -> None:
        self._beating = False
        if self._link.stalled and not self._link.closing:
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
