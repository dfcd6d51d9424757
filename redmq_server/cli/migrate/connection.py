"""An AMQP connection to RabbitMQ, on py-amqp."""

import contextlib
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import amqp
from amqp.method_framing import frame_handler

from redmq_server.cli.migrate.source import Source, SourceError

ANSWER_SECONDS = 60
HEARTBEAT_SECONDS = 120
# Once deliveries have begun, how long the rest may take.
GATHER_SECONDS = 1.0
GATHER_BYTES = 8 * 2**20
NOT_FOUND, RESOURCE_LOCKED = 404, 405

_METHOD_FRAME, _HEADER_FRAME = 1, 2
_DELIVER, _GET_OK = b"\0\x3c\0\x3c", b"\0\x3c\0\x47"
_ACK, _DELETE_EXCHANGE = b"\0\x3c\0\x50", b"\0\x28\0\x14"
_NO_WAIT, _FRAME_END = b"\2", b"\xce"
# Of a delivery's tag and its flag.
_TAG_BYTES = 9
# Of a content header's class, weight and body size, which come before the properties.
_HEADER_BYTES = 12
_NO_PROPERTIES = b"\0\0"
_TLS_ARGUMENTS = {"ca": "ca_certs", "cert": "certfile", "key": "keyfile"}


class Refused(SourceError):
    """RabbitMQ closed the AMQP channel."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"RabbitMQ says: {text}")
        self.code = code


class Delivery(NamedTuple):
    tag: int
    redelivered: bool
    exchange: bytes
    key: bytes
    properties: bytes
    body: bytes


class Depth(NamedTuple):
    ready: int
    consumers: int


class Connection:
    """One AMQP channel has its messages. After a `Refused` it is a new one, on which earlier tags mean others."""

    def __init__(self, source: Source, vhost: str) -> None:
        self._place = f"[{source.host}]:{source.port}" if ":" in source.host else f"{source.host}:{source.port}"
        self._exchange = self._key = self._properties = b""
        tls = {"server_hostname": source.host} | {_TLS_ARGUMENTS[name]: path for name, path in source.files.items()}
        self._connection = amqp.Connection(
            self._place,
            source.user,
            source.password,
            login_method="PLAIN",
            virtual_host=vhost,
            client_properties={"connection_name": "redmq migrate"},
            ssl=source.tls and tls,
            heartbeat=HEARTBEAT_SECONDS,
            connect_timeout=ANSWER_SECONDS,
            read_timeout=ANSWER_SECONDS,
            write_timeout=ANSWER_SECONDS,
            frame_handler=self._keeping_bytes,
        )
        with self._translating():
            self._connection.connect()
            self._channel = self._connection.channel()
            # For what may be refused while messages are in hand.
            self._aside = self._connection.channel()
        self._channel.auto_decode = False
        self.server: dict[str, Any] = self._connection.server_properties
        self._next_heartbeat = 0.0

    def depth(self, queue: str) -> Depth:
        """The queue answers only once it has dealt with the acks that came before."""
        with self._translating():
            return Depth(*self._channel.queue_declare(queue, passive=True)[1:])

    def declare_exclusive(self, queue: str) -> None:
        with self._translating():
            self._channel.queue_declare(queue, exclusive=True, arguments={"x-queue-type": "classic"})

    def consume(self, queue: str, count: int, wait: float, offset: int | str | None = None) -> list[Delivery]:
        """About `count` messages, or none after `wait` seconds. The consumer ends, so that an ack brings no more."""
        taken: list[Delivery] = []
        size = 0

        def receive(message: Any) -> None:
            nonlocal size
            taken.append(self._delivery(message))
            size += len(message.body)

        with self._translating():
            self._channel.basic_qos(0, count, False)
            arguments = None if offset is None else {"x-stream-offset": offset}
            tag = self._channel.basic_consume(queue, callback=receive, arguments=arguments)
            with contextlib.suppress(TimeoutError):
                self._connection.drain_events(wait)
                deadline = time.monotonic() + GATHER_SECONDS
                while len(taken) < count and size < GATHER_BYTES and time.monotonic() < deadline:
                    self._connection.drain_events(GATHER_SECONDS)
            self._channel.basic_cancel(tag)
        return taken

    def get(self, queue: str, count: int) -> list[Delivery]:
        """Slower than `consume`, but with no consumer, whose end would delete an auto-delete queue."""
        taken: list[Delivery] = []
        size = 0
        with self._translating():
            while len(taken) < count and size < GATHER_BYTES and (message := self._channel.basic_get(queue)):
                taken.append(self._delivery(message))
                size += len(message.body)
        return taken

    def mark(self, marker: str, *, passive: bool = False) -> bool:
        """Declare a marker, or with `passive` only look for it. Returns whether it is there."""
        try:
            with self._translating():
                self._aside.exchange_declare(marker, "fanout", passive, durable=False, auto_delete=False)
        except Refused:
            return False
        return True

    def ack(self, tags: list[int], marker: str | None, *, multiple: bool = False) -> None:
        """Ack, and delete the marker. It is one write, so that a kill does not fall between the two.

        The acks go first: RabbitMQ can lose those that are the last thing before a broken connection.
        """
        methods = [_ACK + struct.pack(">Q?", tag, multiple) for tag in tags]
        if marker:
            methods.append(_DELETE_EXCHANGE + struct.pack(">HB", 0, len(marker)) + marker.encode() + _NO_WAIT)
        number = self._channel.channel_id
        frames = [struct.pack(">BHI", _METHOD_FRAME, number, len(each)) + each + _FRAME_END for each in methods]
        with self._translating():
            self._connection.transport.write(b"".join(frames))

    def keep_alive(self) -> None:
        if self._connection.heartbeat and time.monotonic() > self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + self._connection.heartbeat / 4
            with self._translating():
                self._connection.send_heartbeat()

    def close(self) -> None:
        """What is not acked returns to its place."""
        with contextlib.suppress(SourceError), self._translating():
            self._connection.close()
        self._connection.collect()

    def _keeping_bytes(self, connection: Any, callback: Any) -> Callable[[tuple[int, int, bytes]], Any]:
        """Keep a message's address and properties from the library, which would change some and fail on others."""
        handle = frame_handler(connection, callback)

        def on_frame(frame: tuple[int, int, bytes]) -> Any:
            kind, channel, payload = frame
            if kind == _HEADER_FRAME:
                payload, self._properties = payload[:_HEADER_BYTES] + _NO_PROPERTIES, payload[_HEADER_BYTES:]
            elif kind == _METHOD_FRAME and payload.startswith((_DELIVER, _GET_OK)):
                start = (_end_of_string(payload, 4) if payload.startswith(_DELIVER) else 4) + _TAG_BYTES
                middle = _end_of_string(payload, start)
                end = _end_of_string(payload, middle)
                self._exchange, self._key = payload[start + 1 : middle], payload[middle + 1 : end]
                payload = payload[:start] + b"\0\0" + payload[end:]
            return handle((kind, channel, payload))

        return on_frame

    def _delivery(self, message: Any) -> Delivery:
        info = message.delivery_info
        content = self._exchange, self._key, self._properties, message.body or b""
        return Delivery(info["delivery_tag"], info["redelivered"], *content)

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except amqp.ChannelError as error:
            raise Refused(error.reply_code, error.reply_text) from None
        except (amqp.AMQPError, OSError) as error:
            raise SourceError(f"RabbitMQ at {self._place}: {getattr(error, 'reply_text', None) or error}") from None


def _end_of_string(payload: bytes, at: int) -> int:
    return at + 1 + payload[at]
