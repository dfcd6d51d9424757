"""Checks on the values that users hand in: times, headers and arguments."""

from typing import Any

import msgspec
from msgspec import Raw

from redmq_client.protocol.envelope import decode_headers
from redmq_client.protocol.errors import Invalid, TooLarge
from redmq_server.model.limits import Limits
from redmq_server.model.options import MAX_SECONDS


def check_seconds(seconds: float, what: str) -> float:
    if not 0 <= seconds <= MAX_SECONDS:
        raise Invalid(f"the {what} must be from 0 seconds to 100 years, not {seconds}")
    return seconds


def check_headers(headers: Raw, limits: Limits) -> Raw:
    _check_size(len(headers), "headers", limits)
    try:
        _check_depth(decode_headers(headers), "headers", limits)
    except RecursionError:
        raise _too_deep("headers", limits) from None
    except (ValueError, OverflowError) as error:
        raise Invalid(f"the headers must be a map with text keys: {error}") from None
    return headers


def check_arguments(arguments: dict[str, Any], limits: Limits) -> None:
    """The arguments of a binding, channel or exchange have the limits of headers."""
    _check_depth(arguments, "arguments", limits)
    try:
        encoded = msgspec.msgpack.encode(arguments, order="deterministic")
        # Every broker must be able to read it back.
        decode_headers(Raw(encoded))
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"the arguments cannot be stored: {error}") from None
    _check_size(len(encoded), "arguments", limits)


def _check_size(size: int, what: str, limits: Limits) -> None:
    if size > limits.max_header_bytes:
        raise TooLarge(f"the {what} have {size} bytes; the limit is {limits.max_header_bytes}")


def _check_depth(table: dict[str, Any], what: str, limits: Limits) -> None:
    level: list[Any] = [table]
    for _ in range(limits.max_header_depth):
        values = (value for item in level for value in (item.values() if isinstance(item, dict) else item))
        level = [value for value in values if isinstance(value, dict | list | tuple)]
        if not level:
            return
    raise _too_deep(what, limits)


def _too_deep(what: str, limits: Limits) -> TooLarge:
    return TooLarge(f"the {what} are nested more than {limits.max_header_depth} deep")
