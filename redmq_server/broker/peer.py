"""What a session needs from a front end."""

from collections.abc import Mapping
from typing import Any, Protocol

from redmq_client.protocol.errors import RedMQError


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
