"""The multiplexed mode of the native protocol, which the client and the broker's front end share.

The client sends RESP commands. After `MUX`, the broker sends only events, each a bulk string of MessagePack,
and at the very end perhaps a RESP error that says why it is closing the connection.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from redmq_client.protocol import errors
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import Full, Overtaken, RedMQError

VERSION = 1
MAX_BATCH_SENDS = 4096
MAX_WORDS = 4096
# A client that is silent for this long loses what its readers were sent beyond their reach.
RECALL_SECONDS = 8
MISSED_EVENT = "missed"
PACED_EVENT = "paced"
REVOKED_EVENT = "revoked"
SUSPENDED_EVENT = "suspended"
OPTIONAL_EVENTS = [MISSED_EVENT, PACED_EVENT, REVOKED_EVENT, SUSPENDED_EVENT]

Number = Annotated[int, Meta(ge=0, le=2**62)]

_ERRORS = {kind.code: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, RedMQError)}


class Hello(Struct):
    """`client` is the same on every connection that one client makes."""

    client: Annotated[str, Meta(min_length=1, max_length=64)]
    vhost: str = "/"
    user: str | None = None
    password: str = ""
    properties: dict[str, str] = {}
    # The optional events that it understands.
    events: list[str] = []
    # An administrator needs no grant, as long as the connection stays out of the virtual host.
    enter: bool = True


class Nack(Struct, array_like=True):
    """A settlement other than an ack."""

    tag: Number
    kind: Literal["retry", "reject", "release"]
    delay: float | None = None
    error: str | None = None
    traceback: str | None = None


class Report(Struct, array_like=True):
    """What a reader has done since its last report. Its deliveries have the tags 1, 2, 3 and so on."""

    reader: Number
    # The last tag that the application has been given. Only these can cost an attempt.
    handed: Number
    # How many more messages the reader wants.
    credit: Number
    # How many it has settled in all. `Settled` repeats the number once they are committed.
    settled: Number
    # The first tag and the length of each run of acks.
    acks: list[tuple[Number, Number]] = []
    nacks: list[Nack] = []
    # The last tag that the application may be given before the next report. With none, nothing is ever recalled.
    reach: Number | None = None


class Failure(Struct, array_like=True, tag=str.lower):
    code: str
    text: str
    stored: list[str] = []
    refused: list[str] = []
    missed: int = 0

    @classmethod
    def of(cls, error: RedMQError) -> "Failure":
        text = str(error).encode(errors="backslashreplace").decode()
        if isinstance(error, Full):
            return cls(error.code, text, error.stored, error.refused)
        return cls(error.code, text, missed=error.missed if isinstance(error, Overtaken) else 0)

    def error(self) -> RedMQError:
        kind = _ERRORS.get(self.code, RedMQError)
        if kind is Full:
            return Full(self.text, self.stored, self.refused)
        return Overtaken(self.text, self.missed) if kind is Overtaken else kind(self.text)


class Stored(Struct, array_like=True, tag=str.lower):
    """A send's outcome, where a bare count of channels would not say it all."""

    routed: int
    created: tuple[str, ...] = ()
    duplicate: bool = False


Outcome = int | Stored | Failure


class PeekDetails(Struct, omit_defaults=True):
    """What a peek says of a message that is in flight or delayed. Times are seconds."""

    # The id of the reader's connection, where that comes from, and its user.
    reader: str | None = None
    reader_address: str | None = None
    reader_user: str | None = None
    age: float | None = None
    # Whether the application has it. If not, it has only been read ahead.
    started: bool = False
    # What is left of its `ack_timeout`.
    deadline: float | None = None
    # Since 1970.
    due: float | None = None


class BaseEvent(Struct, array_like=True, tag=str.lower, gc=False):
    pass


class Welcome(BaseEvent):
    """`origin` starts the id of each message that this client sends."""

    origin: bytes
    max_body_bytes: int
    max_header_bytes: int


class Beat(BaseEvent):
    """The broker is alive."""


class Reply(BaseEvent):
    call: int
    value: Any
    failure: Failure | None = None


class Outcomes(BaseEvent):
    """What became of each send of the batch that starts at number `first`."""

    first: int
    outcomes: list[Outcome]


class Delivery(BaseEvent):
    """For a reader or a listener. `elements` holds an encoded array of stored elements."""

    to: int
    elements: memoryview
    # For a reader: now, on the clock of the elements' times.
    time: int = 0


class Sole(BaseEvent):
    """The reader's channel has one active reader at a time, so giving back read-ahead would cost it its turn."""

    to: int


class Progress(BaseEvent):
    call: int
    value: Any


class Settled(BaseEvent):
    to: int
    settled: int


class Recalled(BaseEvent):
    """The client was silent, so the reader has been stopped, and its messages after the tag `kept` have gone back."""

    to: int
    kept: int


class Paced(BaseEvent):
    """The channel has a rate, so the reader should ask for no more than `window` beyond what is being worked on.

    None means that it has one no longer. The broker has taken back `withdrawn` of the reader's credit.
    """

    to: int
    window: int | None
    withdrawn: int


class Revoked(BaseEvent):
    """These messages have been taken from the reader, which gets no more, and should give back its read-ahead."""

    to: int
    tags: list[int]
    failure: Failure


class Suspended(BaseEvent):
    """The broker is stopping. With the ticket, a new connection can resume the reader with all that it holds."""

    to: int
    ticket: str


class Offset(BaseEvent):
    """The next message that a stream's reader is sent has this offset, and the others follow on."""

    to: int
    offset: int
    # It tells the stream from an earlier or later one of the same name.
    generation: int


class Missed(BaseEvent):
    """The listener may have missed messages. It carries on."""

    to: int


class Ended(BaseEvent):
    """The broker has closed a reader or a listener."""

    to: int
    failure: Failure


# What only the reader or listener that it names needs to know.
ReceiverEvent = Settled | Sole | Recalled | Paced | Revoked | Suspended | Offset | Missed
Event = Welcome | Beat | Reply | Outcomes | Delivery | Progress | Ended | ReceiverEvent

encode = msgspec.msgpack.Encoder().encode
decode_elements = msgspec.msgpack.Decoder(list[Element]).decode
decode_details = msgspec.msgpack.Decoder(list[PeekDetails]).decode
_decode_event = msgspec.msgpack.Decoder(Event).decode

Argument = bytes | str | int | float


def pack(*arguments: Argument) -> bytes:
    """A command in RESP."""
    parts = [b"*%d\r\n" % len(arguments)]
    for argument in arguments:
        data = argument if isinstance(argument, bytes) else str(argument).encode()
        parts += (b"$%d\r\n" % len(data), data, b"\r\n")
    return b"".join(parts)


class EventParser:
    """Bytes in, events out. A `Failure` is the broker's last word, and `ValueError` means that it is no broker."""

    _MAX_LINE_BYTES = 8192

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> None:
        self._buffer += data

    def next(self) -> Event | Failure | None:
        buffer = self._buffer
        if not buffer:
            return None
        line_end = buffer.find(b"\r\n", 0, self._MAX_LINE_BYTES)
        if buffer[0] not in b"$-" or (line_end < 0 and len(buffer) >= self._MAX_LINE_BYTES):
            raise ValueError("not an event")
        if line_end < 0:
            return None
        if buffer.startswith(b"-"):
            code, _, text = buffer[1:line_end].decode(errors="replace").partition(" ")
            buffer.clear()
            return Failure(code, text)
        end = line_end + 2 + int(buffer[1:line_end])
        if len(buffer) < end + 2:
            return None
        # The headers of decoded elements go on pointing into the frame, so either it or the rest is copied.
        frame: bytearray | memoryview
        if end > len(buffer) - end + 2**16:
            frame, self._buffer = memoryview(buffer)[line_end + 2 : end], buffer[end + 2 :]
        else:
            frame = buffer[line_end + 2 : end]
            del buffer[: end + 2]
        event: Event = _decode_event(frame)
        return event
