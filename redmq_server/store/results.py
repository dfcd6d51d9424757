"""What Redis answers for each op of a commit. These come from lua/commit.lua as JSON."""

from enum import Enum
from typing import Literal

from msgspec import Struct

from redmq_server.store.streams.ops import StreamResult


class Unstored(Enum):
    """Why a queue did not store a message."""

    # It has seen the message's dedupe key.
    DUPLICATE = "duplicate"
    FULL = "full"
    # It has settled a later message of the sender's, so storing this one now would break their order.
    OVERTAKEN = "overtaken"
    # It is being deleted, or has been.
    CLOSED = "closed"
    # Its part of the commit failed, so it may have the message after all.
    FAILED = "failed"


class ReaderStatus(Enum):
    PRESENT = "present"
    LEFT = "left"
    SUSPENDED = "suspended"
    # It could not join, because of an exclusive reader, or because the channel is being deleted.
    REFUSED = "refused"
    CLOSED = "closed"
    # Its fencing token was not the one in Redis, so nothing was done for it.
    LOST = "lost"


# Redis did what the reader asked.
SERVED = (ReaderStatus.PRESENT, ReaderStatus.LEFT, ReaderStatus.SUSPENDED)


class ReaderResult(Struct, gc=False):
    status: ReaderStatus = ReaderStatus.PRESENT
    token: int = 0
    lists: str = "0"
    took: int = 0
    # After a take in bulk: how many of them were there before this commit's pushes, the place among those pushes of
    # the first of the rest, and what their bytes were taken to be.
    older: int | None = None
    own_from: int = 0
    estimate: int | None = None
    elements: list[bytes] = []
    # The mirror of the suspended reader that it has taken over.
    resumed: str | None = None


class QueueResult(Struct, gc=False):
    ready: int = 0
    # How many of those cannot be delivered now, because of their groups, a pause or a rate.
    withheld: int = 0
    # Some message in the channel has a group.
    grouped: bool = False
    delayed: int = 0
    consumers: int = 0
    readers: list[ReaderResult] = []
    # For each message that was not stored: which append it is in, its place there, and why.
    unstored: list[tuple[int, int, Unstored]] = []
    # The topology had moved on, so nothing was appended.
    stale: bool = False
    # It is the answer that an earlier try at this commit was given.
    repeated: bool = False
    bytes_correction: int = 0
    # Redis had no keys for the channel: it is new, or was deleted a moment ago.
    fresh: bool = False
    # The name belongs to a later channel now.
    gone: bool = False
    # Why its deletion has begun.
    closed: Literal["deleted", "auto_delete", "expired"] | None = None
    # A limit on the work of one commit was reached.
    again: bool = False
    # Messages that this broker's readers want were left for another's.
    yielded: bool = False
    # This broker will be woken when a message arrives.
    waiting: bool = False
    due: int | None = None
    active: str | None = None
    outbox: bool = False
    dropped: int = 0
    purged: int = 0
    # The ids that each `EndDelay` found, unless the index for that is still being built.
    found: list[str] = []
    indexing: bool = False
    # Suspended readers whose clients have not come back.
    abandoned: list[str] = []
    # New plain messages go behind the archive. A segment should come back, and readers have already reached it.
    split: bool = False
    wants_segment: bool = False
    stalled: bool = False
    # A purge or a wipe has left files in the archive.
    frees_segments: bool = False
    # The op was not `wide`, and the next must be.
    lacks_keys: bool = False
    # After a `Pin`, the routes that stand.
    routes: str | None = None
    # After a wipe, the readers whose held lists remain.
    unwiped: list[str] = []
    stream: StreamResult | None = None
    error: str | None = None
