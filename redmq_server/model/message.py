"""A message, as a handler sees it."""

from collections.abc import Mapping
from typing import Any, NoReturn

import msgspec
from msgspec import Raw, Struct

from redmq_client.protocol.envelope import Kind, Send, decode_body, decode_headers, message_id

_UNREAD: Any = object()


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

    Each call of a handler gets its own, so what it does to a decoded body reaches neither Redis nor another handler.
    """

    _send: Send
    _user: str
    _origin: bytes
    _number: int
    # Whether the handler looked at anything here, so that its answer may not hold for the next message.
    _seen: bool = False
    _body: Any = _UNREAD
    _headers: ReadOnlyDict | None = None

    @classmethod
    def of(
        cls, body: Any = b"", headers: Mapping[str, Any] | None = None, sender: str | None = None, user: str = "guest"
    ) -> "Message":
        """A message with which to call a handler in a unit test."""
        kind: Kind = "bytes" if isinstance(body, bytes) else "text" if isinstance(body, str) else "json"
        data = body if kind == "bytes" else body.encode() if kind == "text" else msgspec.json.encode(body)
        return cls(Send("", "", data, kind, sender, Raw(msgspec.msgpack.encode(headers or {}))), user, bytes(8), 1)

    @property
    def body(self) -> Any:
        """Bytes, text or a JSON value, as the sender gave it."""
        self._seen = True
        if self._body is _UNREAD:
            self._body = decode_body(self._send.body, self._send.kind)
        return self._body

    @property
    def headers(self) -> Mapping[str, Any]:
        self._seen = True
        if self._headers is None:
            self._headers = ReadOnlyDict(decode_headers(self._send.headers))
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

    def __repr__(self) -> str:
        return f"<Message {self.id} of {len(self._send.body)} bytes>"
