"""Turning what the application sends into a `Send`, and what the broker answers into a `Receipt`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

import msgspec
from msgspec import Raw, Struct

from redmq_client.protocol.envelope import NO_HEADERS, Extras, Kind, Send
from redmq_client.protocol.errors import Invalid, RedMQError, TooLarge
from redmq_client.protocol.names import check_name, split_address
from redmq_client.protocol.wire import Failure, Outcome, Welcome
from redmq_client.typed import encode_model, is_model, without_models

Address = str | tuple[str, str]
# Where to begin in a stream.
Start = Literal["first", "last", "next"] | int | datetime

_NO_EXTRAS = Extras()
_BINARY = (bytes, bytearray, memoryview)
_PLAIN = frozenset([dict, list, int, float, bool, type(None)])
_MAX_SECONDS = 100 * 365 * 86_400


class SendOptions(TypedDict, total=False):
    """Times are seconds."""

    headers: Mapping[str, Any] | None
    mandatory: bool
    delay: float | None
    at: datetime | None
    ttl: float | None
    priority: int | None
    dedupe: str | None
    group: str | None
    reply_to: str | None
    correlation_id: str | None


class Receipt(Struct, frozen=True):
    """A stored message: its id, how many channels have it, and which of them this send made."""

    id: str
    routed: int
    created: list[str] = []
    duplicate: bool = False


class Summary(Struct):
    """The totals of a `send_many`. `unrouted` counts the messages that no channel stored, duplicates apart."""

    sent: int = 0
    unrouted: int = 0
    duplicates: int = 0
    created: list[str] = []


def read_outcome(outcome: Outcome, message_id: str) -> Receipt | RedMQError:
    if isinstance(outcome, int):
        return Receipt(message_id, outcome)
    if isinstance(outcome, Failure):
        return outcome.error()
    return Receipt(message_id, outcome.routed, list(outcome.created), outcome.duplicate)


def make_send(body: Any, address: Address, sender: str | None, options: SendOptions, limits: Welcome) -> Send:
    exchange, key = split_address(address)
    data, kind = encode_body(body)
    if len(data) > limits.max_body_bytes:
        raise TooLarge(f"the body has {len(data)} bytes; the limit is {limits.max_body_bytes}")
    return Send(exchange, key, data, kind, sender, *encode_options(options, limits))


def encode_body(body: Any) -> tuple[bytes, Kind]:
    if isinstance(body, _BINARY):
        return bytes(body), "bytes"
    if not isinstance(body, str):
        try:
            return (exact_json(body, "body") if type(body) in _PLAIN else _encode_typed(body)), "json"
        except Invalid:
            # Few lists and dicts hold models, so only one that has failed is searched for them.
            if type(body) not in _PLAIN:
                raise
        return _encode_typed(body), "json"
    try:
        return body.encode(), "text"
    except UnicodeEncodeError as error:
        raise Invalid(f"the body is not valid text: {error}") from None


def encode_options(options: SendOptions, limits: Welcome) -> tuple[Raw, Extras | None]:
    if not options:
        return NO_HEADERS, None
    if unknown := options.keys() - SendOptions.__optional_keys__:
        raise Invalid(f"no send option is called {unknown.pop()!r}; they are {', '.join(SendOptions.__annotations__)}")
    rest: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    headers = _encode_headers(rest.pop("headers"), limits) if "headers" in rest else NO_HEADERS
    for name, value in rest.items():
        if name in ("delay", "ttl"):
            rest[name] = check_seconds(value, name)
        elif name == "at":
            rest[name] = check_moment(value, "at option")
        elif name == "mandatory":
            rest[name] = bool(value)
        elif name != "priority":
            check_name(value, f"{name} option")
        elif not isinstance(value, int) or isinstance(value, bool) or not 0 <= value <= 255:
            raise Invalid(f"the priority must be a whole number from 0 to 255, not {value!r:.40}")
    if "at" in rest and "delay" in rest:
        raise Invalid("a send takes either `delay` or `at`, not both")
    extras = Extras(**rest)
    return headers, None if extras == _NO_EXTRAS else extras


def check_seconds(value: Any, what: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= _MAX_SECONDS:
        raise Invalid(f"the {what} must be a number of seconds from 0 to 100 years, not {value!r:.40}")
    return float(value)


def check_moment(value: Any, what: str) -> float:
    """Seconds since 1970. A datetime with no zone is local time, as everywhere in Python."""
    if not isinstance(value, datetime):
        raise Invalid(f"the {what} must be a datetime, not {value!r:.40}")
    try:
        return max(0.0, value.astimezone(UTC).timestamp())
    except (ValueError, OverflowError, OSError) as error:
        raise Invalid(f"the {what} is out of range: {error}") from None


def spell_start(start: Start) -> str:
    if isinstance(start, datetime):
        return datetime.fromtimestamp(check_moment(start, "start"), UTC).isoformat()
    if start not in ("first", "last", "next") and (type(start) is not int or not 0 <= start <= 2**62):
        raise Invalid(f'the start is "first", "last", "next", an offset from 0 or a datetime, not {start!r:.40}')
    return str(start)


def exact_json(value: Any, what: str) -> bytes:
    return _exact(msgspec.json, value, what, "lists, dicts with text keys, text, finite numbers, booleans and None")


def _encode_typed(body: Any) -> bytes:
    try:
        if is_model(body):
            return encode_model(body)
        plain = without_models(body)
    except RecursionError:
        raise TooLarge("there is too much nesting in the body") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"cannot encode the body: {error}") from None
    return exact_json(plain, "body")


def _encode_headers(headers: Any, limits: Welcome) -> Raw:
    if not isinstance(headers, Mapping) or not all(isinstance(name, str) for name in headers):
        raise Invalid("the headers must be a mapping with text keys")
    data = _exact(msgspec.msgpack, dict(headers), "headers", "JSON values, bytes and datetimes with a time zone")
    if len(data) > limits.max_header_bytes:
        raise TooLarge(f"the headers have {len(data)} bytes; the limit is {limits.max_header_bytes}")
    return Raw(data) if headers else NO_HEADERS


def _exact(codec: Any, value: Any, what: str, allowed: str) -> bytes:
    """Encode `value`, unless the encoder would quietly change it: NaN to null, a set to a list, a key to text."""
    try:
        data: bytes = codec.encode(value)
        if codec.decode(data) == value:
            return data
    except RecursionError:
        raise TooLarge(f"there is too much nesting in the {what}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"cannot encode the {what}: {error}") from None
    raise Invalid(f"the {what} would not arrive as sent: use only {allowed} (no tuples, sets or NaN)")
