"""Twisted's TCP transport, with less waiting and fewer system calls for each reply."""

import asyncio
from typing import Any

from twisted.internet import tcp


class PromptTransport(tcp.Server):
    """Writes at the end of the present turn of the event loop, and polls the socket only if some is left.

    Twisted's own registers the socket, waits to hear that it is writable, and unregisters it, for every reply.
    """

    # The most that is read at once, and what may be unsent before the protocol is told to pause.
    bufferSize = 2**17
    SEND_LIMIT = 2**20

    reactor: Any
    _writing = False

    def startWriting(self) -> None:
        if not self._writing:
            self._writing = True
            asyncio.get_running_loop().call_soon(self._write_now)

    def stopWriting(self) -> None:
        self._writing = False
        self.reactor.removeWriter(self)

    def _write_now(self) -> None:
        if self._writing:
            self.reactor._readOrWrite(self, read=False)
        if self._writing and self.connected:
            self.reactor.addWriter(self)
