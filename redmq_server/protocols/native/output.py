"""The writing side of a connection, which its commands, readers and listeners share."""

from typing import Any

from redmq_client.protocol.errors import LimitReached
from redmq_server.clock import Clock
from redmq_server.protocols.flow import Flow
from redmq_server.protocols.native.liveness import Liveness

MAX_LISTENER_BACKLOG_BYTES = 32 * 2**20


class Output:
    def __init__(self, transport: Any, flow: Flow, clock: Clock) -> None:
        self._transport = transport
        self._flow = flow
        self._clock = clock
        self._liveness: Liveness | None = None
        self._listener_backlog = 0
        self.closed = False

    def write(self, data: bytes) -> None:
        if not self.closed:
            if not self._flow.writable:
                self._flow.count_unread(len(data))
            self._transport.write(data)

    def deliver(self, data: bytes) -> None:
        """Write messages, which have their own bounds, and from now on watch for a peer that has vanished."""
        if not self.closed:
            self._transport.write(data)
            self.watch()

    def deliver_to_listener(self, data: bytes) -> LimitReached | None:
        """A listener's messages cannot wait in Redis. If it is too far behind, this gives the reason to end it."""
        if self._listener_backlog > MAX_LISTENER_BACKLOG_BYTES:
            behind = MAX_LISTENER_BACKLOG_BYTES >> 20
            return LimitReached(f"the listener was disconnected: it fell over {behind} MiB behind")
        self.deliver(data)
        if not self._flow.writable:
            self._listener_backlog += len(data)
        return None

    def drained(self) -> None:
        self._listener_backlog = 0

    def watch(self) -> None:
        if not self.closed:
            self._liveness = self._liveness or Liveness(self._transport.socket, self._clock, self.abort)
            self._liveness.wrote()

    def close(self) -> None:
        self.closed = True
        if self._liveness:
            self._liveness.stop()

    def abort(self) -> None:
        self.close()
        self._transport.abortConnection()
