"""What can be read of a message."""

from typing import Any, TypeVar, overload

from msgspec import Struct

from redmq_client.protocol.envelope import Death, Element, decode_body
from redmq_client.protocol.views import address_of, headers_of
from redmq_client.typed import decoder

T = TypeVar("T")

_UNREAD: Any = object()


class Snapshot(Struct, eq=False):
    """What can be read of a message. Times are seconds since 1970."""

    _element: Element
    _origin: Any = None
    _tag: int = 0
    _settled: bool = False
    _body: Any = _UNREAD
    _headers: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} to {self.address!r}, {len(self.raw)} bytes, attempt {self.attempt}>"

    @property
    def body(self) -> Any:
        """The bytes, text or JSON value that was sent, or an instance of the `type` that `consume` was given."""
        if self._body is _UNREAD:
            content = self._element.content
            if content.kind == "bytes":
                return content.body
            self._body = decode_body(content.body, content.kind)
        return self._body

    @overload
    def decode(self, kind: type[T], /) -> T: ...
    @overload
    def decode(self, kind: Any, /) -> Any: ...
    def decode(self, kind: Any, /) -> Any:
        """The body as a dataclass, msgspec struct, pydantic model or other type. Raises `Invalid` if it is not one."""
        return decoder(kind)(self._element.content)

    @property
    def raw(self) -> bytes:
        """The body as it is stored."""
        return self._element.content.body

    @property
    def headers(self) -> dict[str, Any]:
        """The sender's headers, and on a dead letter `x-death`: its `deaths` as dicts."""
        if self._headers is None:
            self._headers = headers_of(self._element.content)
        return self._headers

    @property
    def address(self) -> str:
        return address_of(self._element.content)

    @property
    def exchange(self) -> str:
        return self._element.content.exchange

    @property
    def key(self) -> str:
        return self._element.content.key

    @property
    def id(self) -> str:
        return self._element.id.hex()

    @property
    def sender(self) -> str | None:
        """The sending channel, as the sender named it."""
        return self._element.content.sender

    @property
    def user(self) -> str | None:
        """The user that the sender had logged in as."""
        return self._element.content.user

    @property
    def attempt(self) -> int:
        return self._element.failures + 1

    @property
    def redelivered(self) -> bool:
        """Whether a reader has had it before, if only by reading ahead."""
        return self._element.redelivered

    @property
    def priority(self) -> int:
        return self._element.priority

    @property
    def group(self) -> str | None:
        return self._element.content.group

    @property
    def time(self) -> float:
        """When it was stored."""
        return self._element.stored / 1000

    @property
    def reply_to(self) -> str | None:
        return self._element.content.reply_to

    @property
    def correlation_id(self) -> str | None:
        return self._element.content.correlation_id

    @property
    def deaths(self) -> tuple[Death, ...]:
        """Each channel that it has left as a dead letter, and why, latest first."""
        return self._element.content.deaths

    @property
    def death(self) -> Death | None:
        return self.deaths[0] if self.deaths else None


class Peeked(Snapshot, eq=False):
    """What `Client.peek` gives. The fields, which `wire.PeekDetails` describes, are for those in flight or delayed."""

    reader: str | None = None
    reader_address: str | None = None
    reader_user: str | None = None
    age: float | None = None
    started: bool = False
    deadline: float | None = None
    due: float | None = None
