"""How a consumer that does not ack stands to its channel's global prefetch."""

from typing import Any

from redmq_server.broker import Credit


class Uncounted(Credit):
    """As in RabbitMQ, it waits its turn while `shared` is used up, but what it is given uses none."""

    def __init__(self, shared: Credit) -> None:
        self._shared = shared

    @property
    def left(self) -> int:  # type: ignore[override]
        return self._shared.left

    def grant(self, count: int) -> None:
        pass

    def attach(self, reader: Any) -> None:
        self._shared.attach(reader)

    def detach(self, reader: Any) -> None:
        self._shared.detach(reader)

    def withdraw(self, reader: Any) -> None:
        self._shared.withdraw(reader)

    def reserve(self, reader: Any, want: int) -> int:
        if not self._shared.reserve(reader, 1):
            return 0
        self._shared.grant(1)
        return want
