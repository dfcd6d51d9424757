"""Twisted's TCP transport, with fewer calls for each read, and fewer system calls and copies for each write."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from twisted.internet import main, tcp

from redmq_server.events import call_after_event, handle_event

log = logging.getLogger(__name__)

# The most pieces that Linux and macOS take in one `sendmsg`.
IOV_MAX = 1024


class PromptTransport(tcp.Server):
    """Writes at the end of the present event, and polls the socket only if some is left.

    Twisted's own registers the socket, waits to hear that it is writable, and unregisters it, for every reply. Its
    buffer stays empty here, and it still does all that happens once: pausing, closing and errors.
    """

    # The most that is read at once, and what may be unsent before the protocol is told to pause.
    bufferSize = 2**18
    # Bytes that the socket has not yet been offered say nothing of the peer's pace.
    UNTRIED_LIMIT = 2**23

    reactor: Any
    protocol: Any

    def __init__(self, *arguments: Any) -> None:
        self._unsent: deque[bytes | memoryview] = deque()
        self._unsent_bytes = 0
        super().__init__(*arguments)

    def startReading(self) -> None:
        super().startReading()  # type: ignore[no-untyped-call]
        # In place of the reactor's callback, which sets up a logging context for every read.
        asyncio.get_running_loop().add_reader(self.fileno(), self._read)

    def write(self, data: bytes) -> None:
        if not (self.connected and data):
            return
        if not self._unsent:
            call_after_event(self._flush)
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        if self._unsent_bytes > self.bufferSize:
            self._maybePauseProducer()  # type: ignore[no-untyped-call]

    def writeSequence(self, iovec: Iterable[bytes]) -> None:
        for data in iovec:
            self.write(data)

    def doWrite(self) -> Any:
        if self._unsent and not self._send():
            return main.CONNECTION_LOST
        return None if self._unsent else super().doWrite()  # type: ignore[no-untyped-call]

    def connectionLost(self, reason: Any) -> None:
        self._unsent.clear()
        super().connectionLost(reason)

    def _isSendBufferFull(self) -> bool:
        return self._unsent_bytes > (self.bufferSize if self in self.reactor._writers else self.UNTRIED_LIMIT)

    def _read(self) -> None:
        try:
            data = self.socket.recv(self.bufferSize)
        except OSError:
            data = b""
        if not data:
            self.reactor._readOrWrite(self, read=True)
            return
        try:
            handle_event(self.protocol.dataReceived, data)
        except Exception:
            log.exception("A connection failed")
            self.abortConnection()  # type: ignore[no-untyped-call]

    def _flush(self) -> None:
        if not self._unsent or self._aborting:
            return
        self._send()
        if self._unsent or self.producerPaused:
            self.startWriting()  # type: ignore[no-untyped-call]
            self._maybePauseProducer()  # type: ignore[no-untyped-call]

    def _send(self) -> bool:
        """Offer the socket what is unsent. Returns whether it is still connected."""
        unsent = self._unsent
        try:
            sent = self.socket.sendmsg(unsent if len(unsent) <= IOV_MAX else islice(unsent, IOV_MAX))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        self._unsent_bytes -= sent
        if not self._unsent_bytes:
            unsent.clear()
            return True
        while sent >= len(unsent[0]):
            sent -= len(unsent.popleft())
        unsent[0] = memoryview(unsent[0])[sent:]
        return True
