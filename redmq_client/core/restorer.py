"""What the broker forgets with a connection, and each new one must set up again before it is ready."""

from collections.abc import Callable
from typing import Protocol

from redmq_client.core.calls import Calls, PendingCall, Then
from redmq_client.core.status import State, Status
from redmq_client.protocol.errors import Unavailable
from redmq_client.protocol.wire import Argument


class Restorable(Protocol):
    def restore(self) -> None: ...


class Restorer:
    """`restored` is called once every call that restoring takes has been answered."""

    def __init__(self, status: Status, calls: Calls, restored: Callable[[], None]) -> None:
        # Private channels by name, and subscriptions by themselves.
        self.items: dict[object, Restorable] = {}
        self._status = status
        self._calls = calls
        self._restored = restored
        self._unanswered = 0

    def restore_all(self) -> None:
        self._unanswered = 1
        for item in list(self.items.values()):
            item.restore()
        self._answered_one()

    def call(self, *command: Argument, then: Then) -> None:
        """Make a call that must be answered before the connection is ready."""

        def answered(call: PendingCall) -> None:
            if self._status.state is not State.RESTORING:
                return
            if isinstance(call.error, Unavailable):
                raise ConnectionError(str(call.error))
            then(call)
            self._answered_one()

        self._unanswered += 1
        self._calls.start_early(*command, then=answered)

    def _answered_one(self) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            self._restored()
