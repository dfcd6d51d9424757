"""What the store asks of Redis, whatever stands behind the link."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

Command = tuple[bytes | str | int, ...]
OnMessage = Callable[[bytes, bytes], None]


class Script:
    """A Lua script that is safe to repeat, and that declares all its keys, under one hash tag."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()


class ScriptCall(NamedTuple):
    """One run of a script. `keys[0]` picks the slot."""

    script: Script
    keys: list[bytes]
    args: list[bytes]
    # Writes that run just ahead of it, in one MULTI. A repeat of the call repeats them, so the script must undo them.
    before: Sequence[Command] = ()
    # Reads that run just behind it. Their replies go on the end of the script's, which must be a list.
    after: Sequence[Command] = ()
    # The call to make instead if Redis will not run a MULTI.
    without_multi: Callable[[], "ScriptCall"] | None = None
    # Commands that end the MULTI, and undo `before` if Redis had forgotten the script. Without them it is sent whole.
    undo: Sequence[Command] = ()


class SlotMoving(Exception):
    """The reply to a call that did nothing, because its slot is on its way to another shard."""


class Memory(NamedTuple):
    """In bytes. What Redis can evict is not `used`."""

    used: int
    limit: int


class Subscriber(ABC):
    """Subscriptions that outlive connections and failovers."""

    @abstractmethod
    async def subscribe(self, name: bytes) -> None:
        """Return once Redis has confirmed the subscription, however long it is away."""

    @abstractmethod
    def unsubscribe(self, name: bytes) -> None: ...


class Link(ABC):
    sharded: bool
    database: int
    description: str
    # Why Redis may now lose what it confirms, with the setting to change. None if it is safe, or the risk is accepted.
    unsafe: str | None = None
    # The largest argument that Redis takes, and the most that may wait for a subscriber, where those are known.
    max_argument_bytes: int | None = None
    max_pubsub_bytes: int | None = None

    @property
    @abstractmethod
    def reachable(self) -> bool:
        """False while any lane is waiting for Redis to come back."""

    @abstractmethod
    def slot(self, key: bytes) -> int:
        """Keys with the same slot may be used in one call."""

    def shard(self, slot: int) -> Hashable:
        """Names the primary that is believed to have a slot."""
        return None

    @abstractmethod
    async def run(
        self, calls: Sequence[ScriptCall], *, lane: str, durable: bool = True, wait_for_moves: bool = True
    ) -> list[Any]:
        """Repeat each call until Redis answers it, and return the replies, with a `ReplyError` for a Lua error.

        Runs on one lane take turns, and lanes do not wait for each other. Any call of a run may be repeated after
        the others have taken effect, so none may depend on another. A durable run returns only once all that its
        calls wrote or saw would survive a failover. Unless it is to `wait_for_moves`, it may answer `SlotMoving`.
        """

    def attempt(self, calls: Sequence[ScriptCall], lane: str, done: Callable[[list[Any] | None], None]) -> bool:
        """Begin a durable run, if the lane is idle and one round trip can do it. Returns whether it did.

        `done` gets the replies, or None if anything went amiss. The calls must then be `run`.
        """
        return False

    @abstractmethod
    async def memory(self) -> Memory | None:
        """The memory of the fullest primary, or None if Redis does not say. Raises `Unavailable` if Redis is away."""

    @abstractmethod
    async def count_subscribers(self, name: bytes, connected_ago: float = math.inf) -> int | None:
        """How many connections subscribe to a pubsub channel, or None if a primary is away or only just back.

        That is no doubt about subscribers known to have been connected since then, `connected_ago` seconds ago.
        """

    @abstractmethod
    def subscriber(self, on_message: OnMessage, on_reconnect: Callable[[], None]) -> Subscriber:
        """`on_message` gets a name and a payload. `on_reconnect` follows each gap in which some may have been lost."""

    @abstractmethod
    def blocking_client(self) -> Any:
        """The redis-py client that plugins share. On a Cluster the first call connects, and so blocks."""

    @abstractmethod
    def async_client(self) -> Any:
        """The redis.asyncio client that plugins share."""

    @abstractmethod
    async def close(self) -> None: ...
