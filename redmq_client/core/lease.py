"""How long the client may go on trusting what it has read ahead.

The broker takes read-ahead back from a client that has been silent for `wire.RECALL_SECONDS`. A process that was
frozen for that long wakes with those messages still in its buffers, and perhaps without the broker's word of it.
So it keeps a shorter lease by its own clock, renews that with each sign of life, and once it has lapsed gives up
its read-ahead unasked.
"""

from collections.abc import Callable

from redmq_client.core.clock import Clock
from redmq_client.protocol.wire import RECALL_SECONDS

# The other half is for a sign of life to reach the broker.
_LEASE_SECONDS = RECALL_SECONDS / 2
_RENEW_SECONDS = 1.5


class Lease:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._renewed = clock()
        self._holders: dict[int, Callable[[], None]] = {}

    @property
    def due(self) -> bool:
        """Whether it is time for a sign of life."""
        return bool(self._holders) and self._clock() > self._renewed + _RENEW_SECONDS

    @property
    def expires(self) -> float:
        return self._renewed + _LEASE_SECONDS

    def join(self, reader: int, lapsed: Callable[[], None]) -> None:
        self._holders[reader] = lapsed

    def leave(self, reader: int) -> None:
        self._holders.pop(reader, None)

    def renew(self) -> None:
        """Call it before writing a sign of life. If that comes too late, the readers are told first."""
        previous, self._renewed = self._renewed, self._clock()
        if self._renewed > previous + _LEASE_SECONDS:
            for lapsed in list(self._holders.values()):
                lapsed()
