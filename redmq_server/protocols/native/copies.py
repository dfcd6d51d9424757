"""Live copies cannot wait in Redis, so a listener that does not keep up has to go."""

from typing import TYPE_CHECKING

from redmq_client.protocol.errors import LimitReached

if TYPE_CHECKING:
    from redmq_server.protocols.native.connection import Connection

MAX_BACKLOG_BYTES = 32 * 2**20


class Copies:
    def __init__(self, link: "Connection") -> None:
        self._link = link
        self._backlog = 0

    def write(self, data: bytes) -> LimitReached | None:
        """Write a copy, or give the reason why its listener must be disconnected."""
        if self._backlog > MAX_BACKLOG_BYTES:
            return LimitReached(f"the listener was disconnected: it fell over {MAX_BACKLOG_BYTES >> 20} MiB behind")
        self._link.deliver(data)
        if self._link.write_paused:
            self._backlog += len(data)
        return None

    def drained(self) -> None:
        self._backlog = 0
