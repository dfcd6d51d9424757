"""A listener's live copies."""

from collections import deque

from redmq_client.core import log
from redmq_client.core.calls import Calls, PendingCall
from redmq_client.core.clock import FOREVER
from redmq_client.core.operation import Op, Wait
from redmq_client.core.receivers import Receivers
from redmq_client.core.restorer import Restorer
from redmq_client.core.sender import Sender
from redmq_client.core.status import Status
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import LimitReached, RedMQError, Unavailable
from redmq_client.protocol.wire import Argument, Delivery, Missed, Nack, ReceiverEvent, decode_elements

_MAX_BUFFER_BYTES = 64 * 2**20
# What a decoded element takes beyond its encoded size.
_ELEMENT_BYTES = 400


class Subscription:
    span = None

    def __init__(
        self,
        address: tuple[Argument, ...],
        status: Status,
        calls: Calls,
        sender: Sender,
        receivers: Receivers,
        restorer: Restorer,
    ) -> None:
        # For replies to its messages.
        self.sender = sender
        # How often it may have missed messages.
        self.gaps = 0
        self._address = address
        self._status = status
        self._calls = calls
        self._receivers = receivers
        self._restorer = restorer
        self._number = next(calls.numbers)
        self._buffer: deque[Element] = deque()
        self._buffered_bytes = 0
        self._closed = False
        self._error: RedMQError | None = None

    def open(self) -> Op[None]:
        try:
            while True:
                yield from self._status.wait_until_ready()
                self._receivers[self._number] = self
                call = self._calls.start(b"MUXLISTEN", self._number, *self._address, then=self._opened)
                yield from call.finished()
                if not call.error:
                    return
                if self._status.ready:
                    raise call.error
        except BaseException:
            self._close()
            raise

    def restore(self) -> None:
        def answered(call: PendingCall) -> None:
            if call.error:
                self._fail(call.error)
            else:
                self._note_gap("the client was reconnecting")

        self._receivers[self._number] = self
        self._restorer.call(b"MUXLISTEN", self._number, *self._address, then=answered)

    def receive(self, deadline: float) -> Op[Element | None]:
        """The next copy. What was heard before an error is given out before that is raised."""
        status = self._status
        while not self._buffer and not self._closed:
            if self._error:
                raise self._error
            if not (yield from status.wait_until_ready(deadline, lambda: self._closed, patient=deadline == FOREVER)):
                return None
            yield Wait(lambda: self._buffer or self._error or self._closed or not status.ready, deadline)
            if status.ready and not self._buffer and not self._error:
                return None
        if not self._buffer:
            return None
        self._buffered_bytes -= self._buffered_bytes // len(self._buffer)
        return self._buffer.popleft()

    def close(self) -> Op[None]:
        if call := self._close():
            yield Wait(lambda: call.done or not self._status.ready)

    # What the connection tells it.

    def deliver(self, delivery: Delivery) -> None:
        if self._buffered_bytes > _MAX_BUFFER_BYTES:
            self._fail(LimitReached(f"the listener was disconnected: it fell {len(self._buffer)} messages behind"))
            return
        try:
            decoded = decode_elements(delivery.elements)
        except (ValueError, RecursionError):
            log.warning("a listener skipped what is not a RedMQ message")
            return
        self._buffer += decoded
        self._buffered_bytes += len(delivery.elements) + len(decoded) * _ELEMENT_BYTES

    def handle(self, event: ReceiverEvent) -> None:
        if isinstance(event, Missed):
            self._note_gap("the broker's subscription to Redis was interrupted")

    def tick(self, now: float) -> None:
        pass

    def end(self, error: RedMQError) -> None:
        self._receivers.pop(self._number, None)
        if self._status.ready or not isinstance(error, Unavailable):
            self._fail(error)

    disconnected = end

    def disown(self) -> None:
        del self._receivers[self._number]
        self._buffer.clear()
        self._error = RedMQError("this listener belongs to the parent process; call listen() again")

    # A live copy is stored nowhere, so there is nothing to settle.

    def ack(self, tag: int, urgent: bool) -> None:
        pass

    def settle(self, nack: Nack) -> None:
        pass

    def extend(self, tag: int, seconds: float | None) -> Op[None]:
        yield from ()

    def offset(self, tag: int) -> None:
        return None

    def _opened(self, call: PendingCall) -> None:
        if not call.error and not self._closed and not self._error:
            self._restorer.items[self] = self

    def _note_gap(self, cause: str) -> None:
        self.gaps += 1
        exchange, _, key, *_ = self._address
        log.warning("the listener to %r may have missed messages: %s", f"{exchange!s}@{key!s}", cause)

    def _fail(self, error: RedMQError) -> None:
        self._error = error
        self._detach()

    def _close(self) -> PendingCall | None:
        self._closed = True
        self._buffer.clear()
        return self._detach()

    def _detach(self) -> PendingCall | None:
        self._restorer.items.pop(self, None)
        if self._receivers.pop(self._number, None) and not self._status.failure:
            return self._calls.start(b"MUXUNLISTEN", self._number)
        return None
