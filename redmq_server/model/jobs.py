"""Messages that are not simply waiting their turn, as an operator is shown them. Times are seconds."""

from msgspec import Struct


class InFlight(Struct, gc=False):
    """A message that a reader holds."""

    element: bytes
    reader: str
    label: str
    # The id of the reader's connection, where that comes from, and its user.
    connection: str
    address: str
    user: str
    age: float
    # Whether the application has it, as far as the broker can tell. If not, it has only been read ahead.
    started: bool
    # What is left of its `ack_timeout`, if that is running.
    deadline: float | None


class Delayed(Struct, gc=False):
    """A message that waits for a time, `due` seconds since 1970."""

    element: bytes
    due: float


class HeldUpGroup(Struct, gc=False):
    """A group with `blocked` messages behind its first. The next of them was stored `age` ago."""

    group: str
    blocked: int
    age: float
    # Whether a reader holds its first message, which otherwise is ready or in backoff.
    in_flight: bool
