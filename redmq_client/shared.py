"""The methods that the blocking and the asyncio classes share. With asyncio, each operation is awaited."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, Literal, TypedDict, TypeVar, Unpack

import msgspec

from redmq_client.core import log
from redmq_client.core.clock import deadline_after
from redmq_client.core.connection import Connection
from redmq_client.core.operation import Driver, Op, operation
from redmq_client.core.private_channel import PrivateChannel
from redmq_client.core.read_ahead import ReadAhead
from redmq_client.core.reader import Reader
from redmq_client.core.requests import check_reply
from redmq_client.core.send_pipeline import SendPipeline
from redmq_client.core.stream_loop import Overtakings, StreamLoop
from redmq_client.interruptions import is_ctrl_c, is_failure
from redmq_client.message import AsyncMessage, Message
from redmq_client.outgoing import Address, Receipt, SendOptions, Start, exact_json, spell_start
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import DeliveryLost, Invalid, NoReply, RedMQError
from redmq_client.protocol.names import check_name, split_address
from redmq_client.protocol.wire import Argument
from redmq_client.typed import Decode

T = TypeVar("T")
D = TypeVar("D", bound=Driver)

Arguments = Mapping[str, Any] | None

_MAX_PREFETCH = 65_535


class ChannelOptions(TypedDict, total=False):
    """What is stored on a channel. Times are seconds, and None is no limit."""

    max_attempts: int | None
    backoff: float
    dead_letter: Address | bool
    ttl: float | None
    max_length: int | None
    max_bytes: int | None
    overflow: Literal["reject", "drop-oldest", "reject-dead-letter"]
    max_priority: int
    single_active: bool
    dedupe_window: float
    expires: float | None
    ack_timeout: float | None
    rate: float | None


class StreamOptions(TypedDict, total=False):
    """What is stored on a stream. With neither limit it keeps everything."""

    retain: float | None
    retain_bytes: int | None
    dedupe_window: float


class BaseChannel(Generic[D]):
    def __init__(
        self,
        driver: D,
        connection: Connection,
        name: str | None,
        prefetch: int | None,
        create: bool,
        options: Mapping[str, Any],
    ) -> None:
        if prefetch is not None and (not isinstance(prefetch, int) or not 1 <= prefetch <= _MAX_PREFETCH):
            raise Invalid(f"prefetch must be a whole number from 1 to {_MAX_PREFETCH}, not {prefetch!r}")
        self._driver = driver
        self._connection = connection
        self._prefetch = prefetch
        self._create = create
        self._options = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
        self._private = connection.private_channel(self._options) if name is None else None
        self.name = self._private.name if self._private else check_name(name, "channel")  # type: ignore[arg-type]
        self._readers = connection.channel_readers(self.name)
        self._opened = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @operation
    def bind(self, address: Address, arguments: Arguments = None) -> Op[None]:
        """Have what is sent to `address` stored here. Once this returns, every later send sees it."""
        return self._once_open(change_binding(self._connection, b"BIND", address, arguments, "channel", self.name))

    @operation
    def unbind(self, address: Address, arguments: Arguments = None) -> Op[None]:
        return self._once_open(change_binding(self._connection, b"UNBIND", address, arguments, "channel", self.name))

    @operation
    def send(self, body: Any, address: Address, **options: Unpack[SendOptions]) -> Op[Receipt]:
        """Send bytes, text or a JSON value, and return once it is stored."""
        return self._once_open(self._connection.sender.send(body, address, self.name, options))

    @operation
    def flush(self) -> Op[None]:
        """Wait until every ack, retry and reject so far is committed, or raise `DeliveryLost`."""
        return self._readers.flush()

    @operation
    def close(self) -> Op[None]:
        """Commit acks, give back what is unsettled, and delete the channel if it is private."""
        return self._close(None)

    def stop(self) -> None:
        """End the loops over this channel after their current messages. Safe from any thread or a signal handler."""
        self._readers.stops += 1
        self._driver.flush_soon()

    def _open(self) -> Op[None]:
        options = exact_json(self._options, "channel options")
        if self._private:
            yield from self._private.open()
        else:
            mode = () if self._create else (b"MODE", b"existing")
            yield from self._connection.calls.ask(b"DECLARE", self.name, b"OPTIONS", options, *mode)
            if isinstance(private := self._connection.restorer.items.get(self.name), PrivateChannel):
                private.options.update(self._options)
        self._opened = True

    def _once_open(self, op: Op[T]) -> Op[T]:
        """An asyncio channel may be used without having been entered or awaited."""
        return op if self._opened else self._open_then(op)

    def _open_then(self, op: Op[T]) -> Op[T]:
        yield from self._open()
        return (yield from op)

    def _close(self, error: BaseException | None) -> Op[None]:
        # An exception that escapes is a crash, so what the application held has used an attempt.
        self._readers.close(is_failure(error))
        yield from self._readers.endings()
        if self._private:
            yield from self._private.delete()
        if error is None:
            self._readers.losses.check()

    def _receive(self, timeout: float | None) -> Op[tuple[Element, Reader, int] | None]:
        return self._once_open(self._readers.receive(deadline_after(self._connection.clock, timeout)))

    def _read_ahead(
        self, make: Callable[[Element, Reader, int], T], limit: int | None = None, idle: float | None = None
    ) -> ReadAhead[T]:
        return ReadAhead(self._readers, self._connection.clock, self._traced(make), self._prefetch, limit, idle)

    def _traced(
        self, make: Callable[[Element, Reader, int], T], needs_ack: bool = True
    ) -> Callable[[Element, Reader, int], T]:
        """What makes messages, each with a span if the program is being traced."""
        if not (tracer := self._connection.sender.tracer()):
            return make
        name = self.name
        return lambda element, reader, tag: make(element, tracer.processing(name, element, reader, needs_ack), tag)

    def _request(self, body: Any, address: Address, timeout: float, options: SendOptions) -> Op[tuple[Element, Reader]]:
        return self._once_open(request(self._connection, body, address, self.name, timeout, options))


class BaseStream(BaseChannel[D]):
    def __init__(
        self, driver: D, connection: Connection, name: str, prefetch: int | None, create: bool, options: StreamOptions
    ) -> None:
        given = {**options, "stream": True}
        super().__init__(driver, connection, check_name(name, "stream"), prefetch, create, given)
        self._overtakings = Overtakings()

    def _read(
        self,
        make: Callable[[Element, Reader, int], T],
        start: Start,
        cursor: str | None,
        limit: int | None,
        idle: float | None,
    ) -> StreamLoop[T]:
        if cursor is not None:
            check_name(cursor, "cursor")
        make, link = self._traced(make, cursor is not None), self._connection.link
        return StreamLoop(
            self._readers, link, self._overtakings, make, spell_start(start), cursor, self._prefetch, limit, idle
        )


class BaseListener(Generic[D]):
    def __init__(self, driver: D, connection: Connection, address: Address, arguments: Arguments) -> None:
        self._driver = driver
        self._clock = connection.clock
        self._exchange = split_address(address)[0]
        self._subscription = connection.subscription(*spell_binding(address, arguments))

    @property
    def gaps(self) -> int:
        """How many times so far it may have missed messages, as it does while the client is reconnecting."""
        return self._subscription.gaps

    @operation
    def close(self) -> Op[None]:
        return self._subscription.close()

    def _receive(self, timeout: float | None) -> Op[Element | None]:
        return self._subscription.receive(deadline_after(self._clock, timeout))

    def _origin(self, element: Element) -> Any:
        tracer = self._subscription.sender.tracer()
        return tracer.processing(self._exchange, element, self._subscription, False) if tracer else self._subscription


def send_pipeline(connection: Connection, channel: str | None, options: SendOptions) -> SendPipeline:
    return SendPipeline(channel, options, connection.sender, connection.writer, connection.clock)


def request(
    connection: Connection, body: Any, address: Address, sender: str | None, timeout: float, options: SendOptions
) -> Op[tuple[Element, Reader]]:
    deadline = deadline_after(connection.clock, timeout)
    replies = connection.replies()
    correlation_id = replies.expect()
    try:
        if (yield from connection.status.wait_until_ready(deadline)):
            options = {**options, "reply_to": (yield from replies.address()), "correlation_id": correlation_id}
            yield from connection.sender.send(body, address, sender, options, deadline)
            if reply := (yield from replies.wait(correlation_id, deadline)):
                check_reply(reply[0].content)
                return reply
        raise NoReply(f"no reply from {address!r} within {timeout:g} s")
    finally:
        replies.forget(correlation_id)


def change_binding(
    connection: Connection, command: bytes, address: Address, arguments: Arguments, kind: str, destination: str
) -> Op[None]:
    binding = (check_name(destination, kind), *spell_binding(address, arguments), b"TO", kind)
    private = connection.restorer.items.get(destination) if kind == "channel" else None
    yield from connection.calls.ask(command, *binding)
    if isinstance(private, PrivateChannel):
        (private.bindings.add if command == b"BIND" else private.bindings.discard)(binding)


def spell_address(address: Address) -> tuple[Argument, ...]:
    exchange, key = split_address(address)
    return exchange, b"KEY", key


def spell_binding(address: Address, arguments: Arguments) -> tuple[Argument, ...]:
    if not isinstance(arguments, Mapping | None):
        raise Invalid(f"a binding's arguments must be a mapping, not {type(arguments).__name__}")
    plain = msgspec.json.decode(exact_json(dict(arguments or {}), "binding's arguments"))
    # In one order, so that equal bindings are spelt alike.
    return *spell_address(address), b"ARGUMENTS", msgspec.json.encode(plain, order="deterministic")


def close_client(connection: Connection, error: BaseException | None) -> Op[None]:
    return connection.quit(is_failure(error), quietly=error is not None)


def closed() -> RedMQError:
    return RedMQError("the client has been closed")


def workers(callback: object, count: int) -> range:
    # Otherwise each message would fail in turn, until all were dead letters.
    if not callable(callback):
        raise Invalid(f"the callback must be callable, not {type(callback).__name__}")
    if inspect.isgeneratorfunction(callback) or inspect.isasyncgenfunction(callback):
        raise Invalid("the callback has a `yield`, so calling it would run none of it")
    if not isinstance(count, int) or count < 1:
        raise Invalid(f"threads must be a whole number from 1 up, not {count!r}")
    return range(count)


def fits(channel: str, message: Message | AsyncMessage, decode: Decode) -> bool:
    """Decode the message's body, or make it a dead letter, since no later attempt would fare better."""
    try:
        message._body = decode(message._element.content)
    except Invalid as error:
        log.error("message %s of channel %r is rejected: %s", message.id, channel, error)
        with suppress(DeliveryLost):
            message._settle("reject", None, error.with_traceback(None))
        return False
    return True


def callback_raised(
    channel: str, message: Message | AsyncMessage, error: BaseException, cancelled: bool = False
) -> None:
    """Settle the message of a worker's callback that raised, and pass on what is meant to end the worker."""
    if cancelled or is_ctrl_c(error):
        message._abort(error, failed=False)
        raise error
    message._abort(error, failed=True)
    log.error("attempt %d at message %s of channel %r failed", message.attempt, message.id, channel, exc_info=error)
    # It may come from a signal handler. The attempt still counts, or one message could end worker after worker.
    if isinstance(error, SystemExit):
        raise error
