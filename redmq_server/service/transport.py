"""Twisted's TCP transport, with less waiting and fewer system calls for each reply."""

import asyncio
from typing import Any

from twisted.internet import tcp


class PromptTransport(tcp.Server):
    """Writes at the end of the present turn of the event loop, and polls the socket only if some is left.

    Twisted's own registers the socket, waits to hear that it is writable, and unregisters it, for every reply.
    """

    # The most that is read at once, and what may be unsent before the protocol is told to pause.
    bufferSize = 2**18
    UNTRIED_LIMIT = 2**23
    SEND_LIMIT = 2**22

    reactor: Any
    _writing = False
    _polling = False

    def startWriting(self) -> None:
        if not self._writing:
            self._writing = True
            asyncio.get_running_loop().call_soon(self._write_now)

    def stopWriting(self) -> None:
        self._writing = False
        if self._polling:
            self._polling = False
            self.reactor.removeWriter(self)

    def _isSendBufferFull(self) -> bool:
        # Bytes that the socket has not yet been offered say nothing of the peer's pace.
        unsent = len(self.dataBuffer) - self.offset + self._tempDataLen
        return unsent > (self.bufferSize if self._polling else self.UNTRIED_LIMIT)

    def _write_now(self) -> None:
        if self._writing:
            self.reactor._readOrWrite(self, read=False)
        if self._writing and self.connected:
            self._polling = True
            self.reactor.addWriter(self)
            self._maybePauseProducer()  # type: ignore[no-untyped-call]
