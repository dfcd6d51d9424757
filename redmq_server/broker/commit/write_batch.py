"""One commit while it is being put together, and the two roles of those that add to it."""

from typing import Protocol

from redmq_server.store.commit import Commit, Results
from redmq_server.store.keys import QueueKeys
from redmq_server.store.ops import QueueOp
from redmq_server.store.results import QueueResult

COMMIT_BYTES = 4 * 2**20


class Participant(Protocol):
    """Something that has an op for the next commit."""

    keys: QueueKeys

    def plan(self) -> QueueOp | None: ...
    def finish(self, result: QueueResult) -> None: ...


class WriteBatch:
    def __init__(self, commit: Commit, *, verified_only: bool) -> None:
        self.commit = commit
        self.budget: float = COMMIT_BYTES
        self.sources: list[Source] = []
        self.participants: dict[Participant, None] = {}
        # Take only sends that were routed on a topology known to be as new as they are.
        self.verified_only = verified_only
        # It has other sends, so Redis must check the topology's version.
        self.unverified = False


class Source(Protocol):
    """Something that has sends for the commits to come."""

    # How many batches it has been given.
    submitted: int

    def stage(self, write: WriteBatch, budget: float) -> int:
        """Add routed sends to a commit, until they pass `budget` bytes. Returns the bytes."""

    def finish(self, results: Results | None) -> None:
        """The commit is done, or with None, it stored nothing because the topology had moved on."""

    def verify(self, submitted: int) -> None:
        """The topology has been brought up to date since the first `submitted` batches came."""

    def check_wait(self) -> None:
        """Give up on sends that have waited too long for Redis, and try again with those that lacked room."""

    async def flush(self) -> None:
        """Wait until every send so far has its outcome."""
