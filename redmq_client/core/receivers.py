"""The readers and listeners that are open on the connection, by the numbers that the broker's events give."""

from typing import Protocol

from redmq_client.protocol.errors import RedMQError
from redmq_client.protocol.wire import Delivery, ReceiverEvent


class Receiver(Protocol):
    def deliver(self, delivery: Delivery) -> None: ...

    def handle(self, event: ReceiverEvent) -> None: ...

    def tick(self, now: float) -> None: ...

    def end(self, error: RedMQError) -> None:
        """The broker has closed it."""

    def disconnected(self, error: RedMQError) -> None: ...

    def disown(self) -> None:
        """This is a child of fork(), and the receiver is the parent's."""


Receivers = dict[int, Receiver]
