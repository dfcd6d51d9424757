"""Back-pressure on one socket, in both directions."""

from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IPushProducer
from zope.interface import implementer

# How far reading goes on while commands wait, so that acks on other channels and a hang-up are still seen.
WAITING_BYTES = 2**20
# Replies that a peer may leave unread before its commands have to wait. Deliveries pause by themselves.
UNREAD_BYTES = 2**20


@implementer(IPushProducer)
class Flow:
    """`changed` is called when the socket's buffer fills or empties."""

    def __init__(self, transport: Any, changed: Callable[[], None]) -> None:
        self._transport = transport
        self._changed = changed
        self._waiting = self._unread = 0
        self.reading = True
        self.writable = True
        self.session_full = False
        transport.registerProducer(self, True)

    @property
    def congested(self) -> bool:
        return self._unread > UNREAD_BYTES

    def replied(self, size: int) -> None:
        if not self.writable:
            self._unread += size

    def update(self, waiting: bool, received: int = 0) -> None:
        """Read on or pause, given whether any command is `waiting` and how many bytes have just come."""
        self._waiting = self._waiting + received if waiting else 0
        self.set_reading(not (self.session_full or self.congested or self._waiting > WAITING_BYTES))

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
        self.writable, self._unread = True, 0
        self._changed()

    def stopProducing(self) -> None:
        """The connection hears of its end by itself."""
        self._unread = 0
