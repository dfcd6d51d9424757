"""What the broker needs from a front end."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVarTuple

from redmq_client.protocol.errors import RedMQError

log = logging.getLogger(__name__)
Arguments = TypeVarTuple("Arguments")


def tell(callback: Callable[[*Arguments], object], *arguments: *Arguments) -> bool:
    """Call a front end, whose fault must not cut short work for other connections. Returns whether it coped."""
    try:
        callback(*arguments)
    except Exception:
        log.exception("A front end failed")
        return False
    return True


class Peer(Protocol):
    """The front end's side of a session."""

    @property
    def protocol(self) -> str: ...

    @property
    def address(self) -> str: ...

    @property
    def properties(self) -> Mapping[str, Any]: ...

    def pause_reading(self) -> None:
        """The session holds as many unconfirmed sends as it may."""

    def resume_reading(self) -> None: ...

    def blocked(self, reason: str | None) -> None:
        """A patient session's sends are waiting for Redis, or with None, are moving again."""

    def disconnect(self, error: RedMQError) -> None:
        """The broker has closed the session."""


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
