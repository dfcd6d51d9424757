"""Commands that await their replies."""

import itertools
from collections.abc import Callable
from typing import Any

from redmq_client.core.clock import Clock
from redmq_client.core.operation import Op, Wait
from redmq_client.core.status import Status, copy_of
from redmq_client.core.writer import Writer
from redmq_client.protocol import wire
from redmq_client.protocol.errors import Invalid, RedMQError

Then = Callable[["PendingCall"], None]


class PendingCall:
    """One command. A `repeatable` one is sent again on the next connection; any other fails with its own."""

    __slots__ = ("data", "done", "error", "progress", "repeatable", "since", "then", "value", "written")

    def __init__(self, data: bytes, repeatable: bool, then: Then | None, since: float) -> None:
        self.data = data
        self.repeatable = repeatable
        self.then = then
        self.since = since
        self.written = False
        self.done = False
        self.progress: Any = None
        self.value: Any = None
        self.error: RedMQError | None = None

    def finish(self, value: Any, error: RedMQError | None) -> None:
        self.done, self.value, self.error = True, value, error
        if self.then:
            self.then(self)

    def finished(self) -> Op[None]:
        yield Wait(lambda: self.done)

    def result(self) -> Op[Any]:
        yield from self.finished()
        if self.error:
            raise self.error
        return self.value


class Calls:
    def __init__(self, status: Status, writer: Writer, clock: Clock) -> None:
        # Readers and listeners draw their numbers from here too.
        self.numbers = itertools.count(1)
        self._status = status
        self._writer = writer
        self._clock = clock
        self.reset()

    def __len__(self) -> int:
        return len(self._pending)

    def reset(self) -> None:
        self._pending: dict[int, PendingCall] = {}

    def start(self, *command: wire.Argument, repeatable: bool = False, then: Then | None = None) -> PendingCall:
        """Send a command, now or once the connection is ready."""
        self._status.check()
        # The command may depend on acks that came before it.
        self._writer.run_deferred()
        call = self._add(command, repeatable, then)
        if self._status.ready:
            self._write(call)
        return call

    def ask(self, *command: wire.Argument, repeatable: bool = True) -> Op[Any]:
        return (yield from self.start(*command, repeatable=repeatable).result())

    def start_early(self, *command: wire.Argument, then: Then) -> None:
        """Send a command ahead of those that wait for the connection to be ready."""
        self._write(self._add(command, False, then))

    def write_all(self) -> None:
        for call in self._pending.values():
            self._write(call)

    def answer(self, reply: wire.Reply) -> None:
        self._pending.pop(reply.call).finish(reply.value, reply.failure.error() if reply.failure else None)

    def note_progress(self, progress: wire.Progress) -> None:
        self._pending[progress.call].progress = progress.value

    def fail_unrepeatable(self, error: RedMQError) -> None:
        """The connection is gone, and what was written to it may have taken effect."""
        self._fail(lambda call: call.written and not call.repeatable, error)

    def give_up(self, before: float, error: RedMQError) -> None:
        """Fail the calls that were started before that time."""
        self._fail(lambda call: call.since < before, error)

    def _add(self, command: tuple[wire.Argument, ...], repeatable: bool, then: Then | None) -> PendingCall:
        number = next(self.numbers)
        if len(command) > wire.MAX_WORDS - 2:
            raise Invalid(f"a command may have at most {wire.MAX_WORDS - 2} words, not {len(command)}")
        try:
            data = wire.pack(b"MUXCALL", number, *command)
        except UnicodeEncodeError:
            raise Invalid("an argument is not valid UTF-8") from None
        call = self._pending[number] = PendingCall(data, repeatable, then, self._clock())
        return call

    def _write(self, call: PendingCall) -> None:
        call.written = True
        self._writer.output += call.data

    def _fail(self, chosen: Callable[[PendingCall], bool], error: RedMQError) -> None:
        for number in [number for number, call in self._pending.items() if chosen(call)]:
            self._pending.pop(number).finish(None, copy_of(error))
