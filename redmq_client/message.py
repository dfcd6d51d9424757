"""A message as the application sees it."""

from types import TracebackType
from typing import Any, Literal, Protocol, Self, Unpack

from msgspec import Struct

from redmq_client.core import log
from redmq_client.core.operation import Op
from redmq_client.core.sender import Sender
from redmq_client.interruptions import is_failure
from redmq_client.outgoing import Receipt, SendOptions, check_seconds
from redmq_client.protocol.envelope import Death, Element, decode_body
from redmq_client.protocol.errors import DeliveryLost, Invalid
from redmq_client.protocol.views import address_of, headers_of
from redmq_client.protocol.wire import Nack

_MAX_ERROR_CHARACTERS = 1000
_UNREAD: Any = object()


class Origin(Protocol):
    """The reader or listener that a message came through."""

    sender: Sender

    def ack(self, tag: int, urgent: bool) -> None: ...
    def settle(self, nack: Nack) -> None: ...


class Snapshot(Struct, eq=False):
    """What can be read of a message. `Client.peek` gives these. Times are seconds since 1970."""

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
        """The bytes, text or JSON value that was sent."""
        content = self._element.content
        if content.kind == "bytes":
            return content.body
        if self._body is _UNREAD:
            self._body = decode_body(content.body, content.kind)
        return self._body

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


class _Delivered(Snapshot, eq=False):
    _origin: Origin

    def _settle(self, kind: Literal["retry", "reject", "release"], delay: float | None, error: object) -> None:
        seconds = None if delay is None else check_seconds(delay, "delay")
        if not self._settled:
            self._settled = True
            self._origin.settle(Nack(self._tag, kind, seconds, _error_text(error)))

    def _abort(self, error: BaseException, failed: bool) -> None:
        """Settle after an exception, which a second one must not hide. An interruption is not the message's fault."""
        try:
            self._settle("retry" if failed else "release", None, error)
        except DeliveryLost as lost:
            log.warning("%s", lost)

    def _reply(self, body: Any, options: SendOptions) -> Op[Receipt]:
        if self.reply_to is None:
            raise Invalid("the message has no reply_to: it was not sent by request()")
        # A requester that has gone is no reason to fail the work and do it again.
        options = {"mandatory": False, "correlation_id": self.correlation_id, **options}
        return self._origin.sender.send(body, ("", self.reply_to), None, options)


class Message(_Delivered, eq=False):
    """A delivered message. Of `ack`, `retry`, `reject` and `release`, the first counts."""

    def ack(self) -> None:
        """It is done."""
        if not self._settled:
            self._settled = True
            self._origin.ack(self._tag, self._element.redelivered)

    def retry(self, delay: float | None = None, error: str | BaseException | None = None) -> None:
        """Deliver it again after `delay` seconds, or after the channel's backoff. This uses an attempt."""
        self._settle("retry", delay, error)

    def reject(self, error: str | BaseException | None = None) -> None:
        """Make it a dead letter."""
        self._settle("reject", None, error)

    def release(self) -> None:
        """Put it back at the front of its channel, without using an attempt."""
        self._settle("release", None, None)

    def reply(self, body: Any, **options: Unpack[SendOptions]) -> Receipt:
        """Answer a request. If the requester has gone, the receipt's `routed` is 0."""
        receipt: Receipt = self._origin.sender.driver.run(self._reply(body, options))
        return receipt

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.ack()
        else:
            self._abort(error, is_failure(error))


class AsyncMessage(_Delivered, eq=False):
    """`Message` for asyncio."""

    async def ack(self) -> None:
        if not self._settled:
            self._settled = True
            self._origin.ack(self._tag, self._element.redelivered)

    async def retry(self, delay: float | None = None, error: str | BaseException | None = None) -> None:
        self._settle("retry", delay, error)

    async def reject(self, error: str | BaseException | None = None) -> None:
        self._settle("reject", None, error)

    async def release(self) -> None:
        self._settle("release", None, None)

    async def reply(self, body: Any, **options: Unpack[SendOptions]) -> Receipt:
        receipt: Receipt = await self._origin.sender.driver.run(self._reply(body, options))
        return receipt

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            await self.ack()
        else:
            self._abort(error, is_failure(error))


def _error_text(error: object) -> str | None:
    if error is None:
        return None
    text = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
    return text[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
