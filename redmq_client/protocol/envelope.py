"""A message as it is sent (`Send`) and as it is stored and delivered (`Element`), both in MessagePack."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

Kind = Literal["bytes", "text", "json"]
Reason = Literal["attempts", "rejected", "expired", "overflow", "unroutable", "failed"]

NO_HEADERS = Raw()
_decode_map = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Extras(Struct, frozen=True, omit_defaults=True, gc=False):
    """What few sends have. Times are seconds."""

    mandatory: bool = True
    delay: float | None = None
    ttl: float | None = None
    priority: int | None = None
    dedupe: str | None = None
    reply_to: str | None = None
    correlation_id: str | None = None
    group: str | None = None
    # A delay as a moment, in seconds since 1970.
    at: float | None = None
    # Its sender is waiting for the reply, for as long as `ttl`.
    request: bool = False


class Send(Struct, omit_defaults=True, gc=False):
    """One message on its way to the router. `headers` is an encoded map, or empty."""

    exchange: str
    key: str
    body: bytes
    kind: Kind = "bytes"
    sender: str | None = None
    headers: Raw = NO_HEADERS
    extras: Extras | None = None


class Death(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why a message left a channel as a dead letter, `count` times for this channel and reason.

    `exchange` and `keys` are the address that it had there. `time` and `ttl` are seconds. A send that "failed"
    reached no channel, and so has none.
    """

    channel: str
    reason: Reason
    exchange: str
    keys: tuple[str, ...]
    time: float
    attempts: int = 0
    error: str | None = None
    count: int = 1
    ttl: float | None = None
    # Of the exception that `error` names.
    traceback: str | None = None
    # The exchange at the latest of these deaths, where that is not `exchange`.
    last_exchange: str | None = None


class Content(Struct, omit_defaults=True, gc=False):
    """The part of an element that Redis never looks into."""

    exchange: str
    key: str
    body: bytes
    kind: Kind = "bytes"
    sender: str | None = None
    headers: Raw = NO_HEADERS
    user: str | None = None
    reply_to: str | None = None
    correlation_id: str | None = None
    ttl: float | None = None
    # An AMQP sender's property flags and list, as it sent them, less any BCC header.
    properties: bytes | None = None
    # Further routing keys. The broker removes `bcc` before anyone is shown the element.
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    # The latest is first. `first_death` stays as it was when later deaths reorder these.
    deaths: tuple[Death, ...] = ()
    first_death: Death | None = None
    group: str | None = None
    request: bool = False


class Element(Struct, array_like=True, gc=False):
    """One stored message. Times are milliseconds since 1970, and an `expires` of 0 is never."""

    version: Literal[1]
    id: bytes
    stored: int
    expires: int
    failures: int
    redelivered: bool
    priority: int
    size: int
    content: Content


def message_id(origin: bytes, number: int) -> str:
    """The id of a sender's `number`th send: `Element.id` in hexadecimal."""
    return f"{origin.hex()}{number:016x}"


def decode_body(body: bytes, kind: Kind) -> Any:
    """The body as its sender gave it, or as bytes if it is not what an AMQP content type claimed."""
    try:
        if kind == "json":
            return msgspec.json.decode(body)
        return body.decode() if kind == "text" else body
    except (ValueError, RecursionError):
        return body


def decode_headers(headers: Raw) -> dict[str, Any]:
    return _decode_map(headers) if headers else {}
