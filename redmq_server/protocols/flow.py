"""Back-pressure on one socket, in both directions."""

from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IPushProducer
from zope.interface import implementer

# Replies that a peer may leave unread before its commands have to wait. Deliveries pause by themselves.
UNREAD_BYTES = 2**20


@implementer(IPushProducer)
class Flow:
    """`changed` is called when the socket's buffer fills or empties."""

    def __init__(self, transport: Any, changed: Callable[[], None]) -> None:
        self._transport = transport
        self._changed = changed
        self._unread = 0
        self.reading = True
        self.writable = True
        # The peer has left too many replies unread.
        self.congested = False
        transport.registerProducer(self, True)

    def count_unread(self, size: int) -> None:
        """A reply has been written while the socket was not `writable`."""
        self._unread += size
        self.congested = self._unread > UNREAD_BYTES

    def set_reading(self, reading: bool) -> None:
        if reading != self.reading:
            self.reading = reading
            if reading:
                self._transport.resumeProducing()
            else:
                self._transport.pauseProducing()

    def pauseProducing(self) -> None:
        if self.writable:
            self.writable = False
            self._changed()

    def resumeProducing(self) -> None:
        self.writable, self.congested, self._unread = True, False, 0
        self._changed()

    def stopProducing(self) -> None:
        """The connection hears of its end by itself."""
        self.congested, self._unread = False, 0
