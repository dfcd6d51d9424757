"""A message as the application sees it."""

import traceback
from types import TracebackType
from typing import Any, Literal, Protocol, Self, Unpack

from redmq_client.core import log
from redmq_client.core.operation import Op
from redmq_client.core.requests import is_awaited, tell_failure
from redmq_client.core.sender import Sender
from redmq_client.interruptions import is_failure
from redmq_client.outgoing import Receipt, SendOptions, check_seconds
from redmq_client.protocol.errors import DeliveryLost, Invalid
from redmq_client.protocol.wire import Nack
from redmq_client.snapshot import Snapshot
from redmq_client.tracing import Processing

_MAX_ERROR_CHARACTERS = 1000
_MAX_TRACEBACK_CHARACTERS = 8000


class Origin(Protocol):
    """The reader or listener that a message came through."""

    sender: Sender

    @property
    def span(self) -> Processing | None:
        """The message's own, if it is traced."""

    def ack(self, tag: int, urgent: bool) -> None: ...
    def settle(self, nack: Nack) -> None: ...
    def extend(self, tag: int, seconds: float | None) -> Op[None]: ...
    def offset(self, tag: int) -> int | None: ...


class _Delivered(Snapshot, eq=False):
    _origin: Origin

    @property
    def offset(self) -> int | None:
        """Its place in the stream that it was read from."""
        return self._origin.offset(self._tag)

    def _extend(self, seconds: float | None) -> Op[None]:
        if seconds is not None and not check_seconds(seconds, "extension"):
            raise Invalid("the extension must be above 0 seconds")
        try:
            if not self._settled:
                yield from self._origin.extend(self._tag, seconds and float(seconds))
        except DeliveryLost:
            # Another thread may have settled it meanwhile.
            if not self._settled:
                raise

    def _settle(self, kind: Literal["retry", "reject", "release"], delay: float | None, error: object) -> None:
        seconds = None if delay is None else check_seconds(delay, "delay")
        if not self._settled:
            self._settled = True
            text = _error_text(error)
            if kind == "reject" and is_awaited(self._element.content):
                tell_failure(self._origin.sender, self._element.content, error, text)
            if self._origin.span and kind != "release":
                self._origin.span.fail(kind if error is None else error)
            self._origin.settle(Nack(self._tag, kind, seconds, text, _traceback_text(error)))

    def _abort(self, error: BaseException, failed: bool) -> None:
        """Settle after an exception, which a second one must not hide. An interruption is not the message's fault."""
        try:
            if not failed:
                self._settle("release", None, None)
            elif not is_awaited(self._element.content):
                self._settle("retry", None, error)
            elif self._settled:
                tell_failure(self._origin.sender, self._element.content, error, _error_text(error))
            else:
                # Its caller is told, and decides whether to ask again.
                self._settle("reject", None, error)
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

    def release(self, delay: float | None = None) -> None:
        """Put it back without using an attempt: at the front of its channel, or to come again after `delay`."""
        self._settle("release", delay, None)

    def extend(self, seconds: float | None = None) -> None:
        """Move its deadline to `seconds` from now, or to a whole `ack_timeout`. Raises if that has passed."""
        self._origin.sender.driver.run(self._extend(seconds))

    def reply(self, body: Any, **options: Unpack[SendOptions]) -> Receipt:
        """Answer a request. If the requester has gone, the receipt's `routed` is 0."""
        receipt: Receipt = self._origin.sender.driver.run(self._reply(body, options))
        return receipt

    def __enter__(self) -> Self:
        if self._origin.span:
            self._origin.span.enter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._origin.span:
            self._origin.span.leave(error)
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

    async def release(self, delay: float | None = None) -> None:
        self._settle("release", delay, None)

    async def extend(self, seconds: float | None = None) -> None:
        await self._origin.sender.driver.run(self._extend(seconds))

    async def reply(self, body: Any, **options: Unpack[SendOptions]) -> Receipt:
        receipt: Receipt = await self._origin.sender.driver.run(self._reply(body, options))
        return receipt

    async def __aenter__(self) -> Self:
        if self._origin.span:
            self._origin.span.enter()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._origin.span:
            self._origin.span.leave(error)
        if error is None:
            await self.ack()
        else:
            self._abort(error, is_failure(error))


def _error_text(error: object) -> str | None:
    if error is None:
        return None
    text = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
    return text[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()


def _traceback_text(error: object) -> str | None:
    if not isinstance(error, BaseException) or error.__traceback__ is None:
        return None
    # The end has the frame that raised, so a long line is cut first, lest it push the frames out.
    parts = [part[:_MAX_ERROR_CHARACTERS].rstrip("\n") for part in traceback.format_exception(error)]
    return "\n".join(parts).encode(errors="backslashreplace").decode()[-_MAX_TRACEBACK_CHARACTERS:]
