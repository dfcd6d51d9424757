"""The two roles of those that add to commits: sources stage sends on queues, and participants plan ops."""

from dataclasses import dataclass, field
from typing import Protocol

from redmq_server.store.commit import Planned
from redmq_server.store.keys import QueueKeys
from redmq_server.store.results import QueueResult

COMMIT_BYTES = 4 * 2**20


class Participant(Protocol):
    """Something that has an op for the next commit."""

    keys: QueueKeys
    # The bytes of the messages that are staged on it.
    staged_bytes: int

    def plan(self) -> Planned | None: ...
    def finish(self, result: QueueResult) -> None: ...


@dataclass(slots=True)
class WriteBatch:
    """The sends that are staged in one pass."""

    # Redis's time, to stamp them with.
    time: int
    # Take only sends that were routed on a topology known to be as new as they are.
    verified_only: bool
    # It has other sends, so Redis must check the topology's version.
    unverified: bool = False
    size: int = 0
    sources: list["Source"] = field(default_factory=list)


class Source(Protocol):
    """Something that has sends for the commits to come."""

    # How many batches it has been given.
    submitted: int

    def stage(self, write: WriteBatch, budget: float) -> int:
        """Put routed sends on their queues, until they pass `budget` bytes. Returns the bytes."""

    def release(self, stale: bool) -> None:
        """What it staged has passed the check of the topology, or was `stale` and is stored nowhere."""

    def verify(self, submitted: int) -> None:
        """The topology has been brought up to date since the first `submitted` batches came."""

    def check_wait(self) -> None:
        """Give up on sends that have waited too long for Redis, and try again with those that lacked room."""

    async def flush(self) -> None:
        """Wait until every send so far has its outcome."""
