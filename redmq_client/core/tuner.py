"""A listener's live copies."""

from collections import deque

from redmq_client.core.calls import Call
from redmq_client.core.connection import Core, log
from redmq_client.core.operation import Op, Wait
from redmq_client.core.reader import decode_elements
from redmq_client.protocol.envelope import Element
from redmq_client.protocol.errors import LimitReached, RedMQError, Unavailable
from redmq_client.protocol.wire import Argument, Verdict

_MAX_BUFFER_BYTES = 64 * 2**20
# What a decoded element takes beyond its encoded size.
_ELEMENT_BYTES = 400


class Tuner:
    def __init__(self, core: Core, *address: Argument) -> None:
        self.core = core
        self.closed = self.sole = False
        self._address = address
        self._number = next(core.numbers)
        self._buffer: deque[Element] = deque()
        self._buffered_bytes = 0
        self._error: RedMQError | None = None

    def open(self) -> Op[None]:
        try:
            while True:
                yield from self.core.connection()
                self.core.receivers[self._number] = self
                call = self.core.call(b"MUXLISTEN", self._number, *self._address, then=self._opened)
                yield from call.finished()
                if not call.error:
                    return
                if self.core.ready:
                    raise call.error
        except BaseException:
            self.close()
            raise

    def restore(self) -> None:
        def answered(call: Call) -> None:
            if call.error:
                self._fail(call.error)

        self.core.receivers[self._number] = self
        self.core.restore_with(b"MUXLISTEN", self._number, *self._address, then=answered)

    def receive(self, deadline: float) -> Op[Element | None]:
        """The next copy. What was heard before an error is given out before that is raised."""
        core = self.core
        while not self._buffer and not self.closed:
            if self._error:
                raise self._error
            if not (yield from core.connection(deadline, lambda: self.closed)):
                return None
            yield Wait(lambda: self._buffer or self._error or self.closed or not core.ready, deadline)
            if core.ready and not self._buffer and not self._error:
                return None
        if not self._buffer:
            return None
        self._buffered_bytes -= self._buffered_bytes // len(self._buffer)
        return self._buffer.popleft()

    def close(self) -> Call | None:
        self.closed = True
        self._buffer.clear()
        return self._detach()

    def deliver(self, elements: memoryview) -> None:
        if self._buffered_bytes > _MAX_BUFFER_BYTES:
            self._fail(LimitReached(f"the listener was disconnected: it fell {len(self._buffer)} messages behind"))
            return
        try:
            decoded = decode_elements(elements)
        except (ValueError, RecursionError):
            log.warning("a listener skipped what is not a RedMQ message")
            return
        self._buffer += decoded
        self._buffered_bytes += len(elements) + len(decoded) * _ELEMENT_BYTES

    def end(self, error: RedMQError) -> None:
        self.core.receivers.pop(self._number, None)
        if self.core.ready or not isinstance(error, Unavailable):
            self._fail(error)

    def disown(self) -> None:
        self._buffer.clear()
        self._error = RedMQError("this listener belongs to the parent process; call listen() again")

    # A live copy is stored nowhere, so there is nothing to settle.

    def ack(self, tag: int, urgent: bool) -> None:
        pass

    def settle(self, verdict: Verdict) -> None:
        pass

    def confirm(self, settled: int) -> None:
        pass

    def tick(self, now: float) -> None:
        pass

    def _opened(self, call: Call) -> None:
        if not call.error and not self.closed and not self._error:
            self.core.lasting[self] = self

    def _fail(self, error: RedMQError) -> None:
        self._error = error
        self._detach()

    def _detach(self) -> Call | None:
        self.core.lasting.pop(self, None)
        if self.core.receivers.pop(self._number, None) and not self.core.error:
            return self.core.call(b"MUXUNLISTEN", self._number)
        return None
