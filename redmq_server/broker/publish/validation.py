"""The checks on what a sender hands in, before any handler sees it."""

import math
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from redmq_client.protocol.envelope import Extras, Send, decode_headers
from redmq_client.protocol.errors import AccessDenied, Invalid, RedMQError, TooLarge
from redmq_client.protocol.names import MAX_NAME_BYTES, check_name
from redmq_server.auth.permissions import Permissions
from redmq_server.model.checks import check_headers, check_seconds
from redmq_server.model.limits import Limits
from redmq_server.model.sending import AmqpExtras, is_amqp
from redmq_server.topology.vhost import Vhost

# No character takes more than four bytes, so a key this short needs no closer look.
_SURELY_SHORT = MAX_NAME_BYTES // 4
# Stands in for a refused send, so that the others keep their places. It routes nowhere.
PLACEHOLDER = Send("", "", b"")
_NOTHING: Any = object()
_LATEST = datetime(2200, 1, 1, tzinfo=UTC).timestamp()


class ValidatedSends:
    """`sends` as they are to be routed, with `refusals` by position."""

    def __init__(self, sends: list[Send], vhost: Vhost, permissions: Permissions, limits: Limits) -> None:
        self.sends = list(sends)
        self.refusals: dict[int, RedMQError] = {}
        # Whether any send has a delay, TTL, priority or dedupe key.
        self.has_options = False
        self.grouped = False
        self._permissions = permissions
        self._vhost = vhost
        self._limits = limits
        self._validate_all()

    def _validate_all(self) -> None:
        # Sends come in runs that share most fields, so each field is checked only when it differs from the last.
        exchange = sender = headers = _NOTHING
        extras, delayed, by_key, max_body = (
            None,
            False,
            not self._permissions.sends_anywhere,
            self._limits.max_body_bytes,
        )
        for at, send in enumerate(self.sends):
            try:
                if len(send.body) > max_body:
                    raise TooLarge(f"the body has {len(send.body)} bytes; the limit is {max_body}")
                if len(send.key) > _SURELY_SHORT:
                    check_name(send.key, "key")
                if send.exchange != exchange:
                    delayed, exchange = self._validate_exchange(send), send.exchange
                if by_key:
                    self._require_keys(send)
                if send.sender != sender:
                    sender = send.sender and check_name(send.sender, "sender")
                if send.headers and send.headers is not headers:
                    headers = check_headers(send.headers, self._limits)
                if send.extras is not extras:
                    extras = send.extras and self._validate_extras(send.extras)
                if delayed and send.headers:
                    self.sends[at] = self._with_header_delay(send)
            except RedMQError as error:
                self.refusals[at], self.sends[at] = error, PLACEHOLDER

    def _require_keys(self, send: Send) -> None:
        self._permissions.require_send(send.exchange, send.key, amqp=is_amqp(send))
        if isinstance(send.extras, AmqpExtras):
            for key in (*send.extras.cc, *send.extras.bcc):
                self._permissions.require_key("write", send.exchange, key)

    def _validate_exchange(self, send: Send) -> bool:
        """Returns whether it delays messages by their header."""
        name = send.exchange
        if name in self._vhost.router.set_aside and not is_amqp(send):
            return False
        record = self._vhost.router.exchange(check_name(name, "exchange", may_be_empty=True))
        if record is None:
            self._permissions.require_send(name, send.key)
            self._permissions.refuse_if_unknown(name)
        if record and record.internal:
            raise AccessDenied(f"cannot publish to internal exchange {name!r} in vhost {record.vhost!r}")
        return bool(record and record.delayed)

    def _validate_extras(self, extras: Extras) -> Extras:
        if extras.delay is not None or extras.ttl is not None or extras.priority or extras.dedupe is not None:
            self.has_options = True
            check_seconds(extras.delay or 0, "delay")
            check_seconds(extras.ttl or 0, "ttl")
            if not 0 <= (extras.priority or 0) <= 255:
                raise Invalid(f"the priority must be from 0 to 255, not {extras.priority}")
            if extras.dedupe is not None:
                check_name(extras.dedupe, "dedupe key")
        if extras.at is not None:
            self.has_options = True
            if extras.delay is not None:
                raise Invalid("a send takes a delay or a moment (`at`), not both")
            if not -math.inf < extras.at < _LATEST:
                raise Invalid(f"`at` must be a moment before the year 2200, in seconds since 1970, not {extras.at}")
        if (group := extras.group) is not None:
            self.grouped = True
            if not 0 < len(group) <= _SURELY_SHORT:
                check_name(group, "group")
        if extras.correlation_id:
            check_name(extras.correlation_id, "correlation id")
        if extras.reply_to:
            self._permissions.require_reply_to(check_name(extras.reply_to, "reply address"))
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
        self.has_options = True
        seconds = check_seconds(delay / 1000, "x-delay")
        return replace(send, extras=replace(send.extras or Extras(), delay=seconds, at=None))
