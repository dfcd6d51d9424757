"""The checks on what a sender hands in, before any handler sees it."""

from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from redmq_client.protocol.envelope import Extras, Send, decode_headers
from redmq_client.protocol.errors import AccessDenied, Invalid, RedMQError, TooLarge
from redmq_client.protocol.names import MAX_NAME_BYTES, check_name
from redmq_server.auth.permissions import Rights
from redmq_server.model.limits import Limits
from redmq_server.model.options import MAX_SECONDS
from redmq_server.model.sending import AmqpExtras

# No character takes more than four bytes, so a key this short needs no closer look.
_SURELY_SHORT = MAX_NAME_BYTES // 4
# Stands in for a refused send, so that the others keep their places. It routes nowhere.
_PLACEHOLDER = Send("", "", b"")
_NOTHING: Any = object()


class Vetted:
    """`sends` as they are to be routed, with `refusals` by position."""

    def __init__(self, sends: list[Send], rights: Rights, limits: Limits) -> None:
        self.sends = list(sends)
        self.refusals: dict[int, RedMQError] = {}
        # Whether any send has a delay, TTL, priority or dedupe key.
        self.has_terms = False
        self._rights = rights
        self._limits = limits
        self._vet_all()

    def _vet_all(self) -> None:
        # Sends come in runs that share most fields, so each field is checked only when it differs from the last.
        exchange = sender = headers = _NOTHING
        extras, delayed, by_key, max_body = None, False, not self._rights.sends_anywhere, self._limits.max_body_bytes
        for at, send in enumerate(self.sends):
            try:
                if len(send.body) > max_body:
                    raise TooLarge(f"the body has {len(send.body)} bytes; the limit is {max_body}")
                if len(send.key) > _SURELY_SHORT:
                    check_name(send.key, "key")
                if send.exchange != exchange:
                    delayed, exchange = self._vet_exchange(send.exchange), send.exchange
                if by_key:
                    self._rights.require_send(send.exchange, send.key)
                if send.sender != sender:
                    sender = send.sender and check_name(send.sender, "sender")
                if send.headers and send.headers is not headers:
                    headers = check_headers(send.headers, self._limits)
                if send.extras is not extras:
                    extras = send.extras and self._vet_extras(send.extras)
                if delayed and send.headers:
                    self.sends[at] = self._with_header_delay(send)
            except RedMQError as error:
                self.refusals[at], self.sends[at] = error, _PLACEHOLDER

    def _vet_exchange(self, name: str) -> bool:
        """Returns whether it delays messages by their header."""
        record = self._rights.vhost.router.exchange(check_name(name, "exchange", may_be_empty=True))
        if record and record.internal:
            raise AccessDenied(f"cannot publish to internal exchange {name!r} in vhost {record.vhost!r}")
        return bool(record and record.delayed)

    def _vet_extras(self, extras: Extras) -> Extras:
        if extras.delay is not None or extras.ttl is not None or extras.priority or extras.dedupe is not None:
            self.has_terms = True
            check_seconds(extras.delay or 0, "delay")
            check_seconds(extras.ttl or 0, "ttl")
            if not 0 <= (extras.priority or 0) <= 255:
                raise Invalid(f"the priority must be from 0 to 255, not {extras.priority}")
            if extras.dedupe is not None:
                check_name(extras.dedupe, "dedupe key")
        if extras.correlation_id:
            check_name(extras.correlation_id, "correlation id")
        if extras.reply_to:
            self._rights.require_reply_to(check_name(extras.reply_to, "reply address"))
        if isinstance(extras, AmqpExtras):
            for key in (*extras.cc, *extras.bcc):
                check_name(key, "key", may_be_empty=True)
        return extras

    def _with_header_delay(self, send: Send) -> Send:
        delay = decode_headers(send.headers).get("x-delay")
        if isinstance(delay, str) and delay.isascii() and delay.isdigit() and len(delay) < 20:
            delay = int(delay)
        if isinstance(delay, bool) or not isinstance(delay, int | float) or not delay > 0:
            return send
        self.has_terms = True
        return replace(send, extras=replace(send.extras or Extras(), delay=check_seconds(delay / 1000, "x-delay")))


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
