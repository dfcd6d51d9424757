"""A message, as a handler sees it."""

from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import msgspec
from msgspec import Raw, Struct

from redmq_client.protocol.envelope import NO_HEADERS, Kind, Send, decode_body, decode_headers, message_id
from redmq_server.model.amqp.properties import split_properties
from redmq_server.model.sending import AmqpExtras, Copy

_ABSENT: Any = object()
_encode_json = msgspec.json.Encoder().encode
_decode_json = msgspec.json.Decoder().decode
_pack = msgspec.msgpack.Encoder().encode
_NESTED = frozenset((dict, list))
_BODY, _HEADERS = 1, 2


class Reject(Exception):
    """Raise it in `route` to refuse the message. The sender is given the reason, and the handler counts no error."""


class ReadOnlyDict(dict[str, Any]):
    """A real `dict`, so that `json.dumps` and the like take it, which refuses changes."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("headers and arguments are read-only; change a copy made with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Message(Struct, eq=False, gc=False):
    """A read-only view of one send, which decodes only what is asked for.

    Each call of a handler gets its own, so what it does to a decoded value reaches neither Redis nor another handler.
    """

    _send: Send
    _user: str
    _origin: bytes
    _number: int
    # What a handler put in place of the send's body and headers.
    _copy: Copy | None = None
    # Whether the handler looked at anything here, so that its answer may not hold for the next message.
    _seen: bool = False
    # Which of `_BODY` and `_HEADERS` the handler holds in a form that can be changed in place, and how each stood when
    # it last made a copy with another. Changes up to then were for the copy's sake.
    _lent: int = 0
    _when_copied: bytes | None = None
    _headers_when_copied: bytes | None = None
    _body: Any = _ABSENT
    _headers: ReadOnlyDict | None = None

    @classmethod
    def of(
        cls, body: Any = b"", headers: Mapping[str, Any] | None = None, sender: str | None = None, user: str = "guest"
    ) -> "Message":
        """A message with which to call a handler in a unit test."""
        return cls(Send("", "", *_encode_body(body), sender, _encode_headers(headers)), user, bytes(8), 1)

    def replace(self, *, body: Any = _ABSENT, headers: Mapping[str, Any] | None = _ABSENT) -> "Message":
        """A copy with another body, or other headers in place of all of these. Give it to `with_message`."""
        self._seen = True
        old = self._copy or self._send
        packed = old.headers if headers is _ABSENT else _encode_headers(headers)
        if self._lent & _HEADERS and headers is not _ABSENT:
            self._headers_when_copied = _pack(self._headers)
        if body is _ABSENT:
            copy = Copy(old.body, old.kind, packed)
        else:
            copy = Copy(_encode_json(body), "json", packed) if type(body) is dict else Copy(*_encode_body(body), packed)
            if self._lent & _BODY:
                self._when_copied = copy.body if body is self._body else _encode_json(self._body)
        return Message(self._send, self._user, self._origin, self._number, copy)

    @property
    def body(self) -> Any:
        """Bytes, text or a JSON value, as the sender gave it."""
        if (body := self._body) is _ABSENT:
            content = self._copy or self._send
            self._seen = True
            if content.kind == "json":
                try:
                    body, self._lent = _decode_json(content.body), self._lent | _BODY
                except (ValueError, RecursionError):
                    body = content.body
            else:
                body = decode_body(content.body, content.kind)
            self._body = body
        return body

    @property
    def headers(self) -> Mapping[str, Any]:
        self._seen = True
        if self._headers is None:
            self._headers = ReadOnlyDict(decode_headers((self._copy or self._send).headers))
            if not _NESTED.isdisjoint(map(type, self._headers.values())):
                self._lent |= _HEADERS
        return self._headers

    @property
    def id(self) -> str:
        self._seen = True
        return message_id(self._origin, self._number)

    @property
    def sender(self) -> str | None:
        """The channel that the sender says it is. Nothing verifies this."""
        self._seen = True
        return self._send.sender

    @property
    def user(self) -> str:
        """The user whom the sender logged in as."""
        self._seen = True
        return self._user

    @property
    def correlation_id(self) -> str | None:
        self._seen = True
        return self._send.extras.correlation_id if self._send.extras else None

    @property
    def reply_to(self) -> str | None:
        self._seen = True
        return self._send.extras.reply_to if self._send.extras else None

    @property
    def group(self) -> str | None:
        self._seen = True
        return self._send.extras.group if self._send.extras else None

    @property
    def properties(self) -> Mapping[str, Any]:
        """An AMQP sender's properties as it sent them, less its headers. Other senders have none."""
        self._seen = True
        extras = self._send.extras
        found = split_properties(extras.properties) if type(extras) is AmqpExtras and extras.properties else {}
        found.pop("headers", None)
        return ReadOnlyDict(
            {name: each.decode(errors="replace") if type(each) is bytes else each for name, each in found.items()}
        )

    def __repr__(self) -> str:
        return f"<Message {self.id} of {len((self._copy or self._send).body)} bytes>"


def unchecked_headers(message: Message) -> Mapping[str, Any]:
    """For the built-in handlers, which change nothing, and so need not pay for `changed_in_place`."""
    message._seen = True
    return decode_headers((message._copy or message._send).headers)


def changed_in_place(message: Message) -> Literal["body", "headers"] | None:
    """The part that it gave out which is neither what was sent nor what a copy was last made from."""
    if message._lent & _BODY and _body_changed(message):
        return "body"
    return "headers" if message._lent & _HEADERS and _headers_changed(message) else None


def _headers_changed(message: Message) -> bool:
    sent = (message._copy or message._send).headers
    try:
        now = _pack(message._headers)
        # A sender may have encoded the same values in another way.
        return now not in (bytes(sent), message._headers_when_copied) and now != _pack(decode_headers(sent))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return True


def _body_changed(message: Message) -> bool:
    sent = (message._copy or message._send).body
    try:
        # Encoding is the cheaper test, and settles it for every sender that writes compact JSON.
        return _encode_json(message._body) not in (sent, message._when_copied) and _decode_json(sent) != message._body
    except (TypeError, ValueError, RecursionError):
        return True


def _encode_body(body: Any) -> tuple[bytes, Kind]:
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body), "bytes"
    return (body.encode(), "text") if isinstance(body, str) else (_encode_json(body), "json")


def _encode_headers(headers: Mapping[str, Any] | None) -> Raw:
    if not headers:
        return NO_HEADERS
    if not all(isinstance(name, str) for name in headers):
        raise TypeError("the names of headers must be text")
    return Raw(msgspec.msgpack.encode(dict(headers)))
