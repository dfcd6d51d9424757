"""Commands that await their replies."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from redmq_client.core.operation import Op, Wait
from redmq_client.protocol.errors import RedMQError


class Call:
    """One command. A `repeatable` one is sent again on the next connection; any other fails with its own."""

    __slots__ = ("data", "done", "error", "progress", "repeatable", "since", "then", "value", "written")

    def __init__(self, data: bytes, repeatable: bool, then: Callable[["Call"], None] | None) -> None:
        self.data = data
        self.repeatable = repeatable
        self.then = then
        self.since = monotonic()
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
