"""What a reader needs from a front end."""

from typing import Protocol

from redmq_client.protocol.errors import RedMQError


class Receiver(Protocol):
    """The front end's side of a reader."""

    def deliver(self, first_tag: int, elements: list[bytes]) -> None:
        """Stored elements, whose tags count up from `first_tag`."""

    def ended(self, error: RedMQError) -> None:
        """The broker has closed the reader. What it held can no longer be settled."""


class Polling:
    """The receiver of a reader that only polls: it is given nothing, and learns of an end from its next poll."""

    def deliver(self, first_tag: int, elements: list[bytes]) -> None: ...
    def ended(self, error: RedMQError) -> None: ...
