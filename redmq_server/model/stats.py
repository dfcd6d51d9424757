"""Figures about one channel, and about one broker."""

from typing import Literal

from msgspec import Struct

# The states in which a broker refuses, stalls or discards work.
Alarm = Literal[
    "memory", "disk", "archive", "segments", "unsafe_redis", "emptied_redis", "dead_letters", "dropping", "failing"
]


class QueueStats(Struct, gc=False):
    """What a channel holds now, and from `received` on, what has passed through it."""

    ready: int = 0
    in_flight: int = 0
    delayed: int = 0
    bytes: int = 0
    # How many of the ready messages are in the archive, and their part of `bytes`.
    archived: int = 0
    archived_bytes: int = 0
    # Groups that have a message, and how many of the ready messages wait behind another of their group.
    groups: int = 0
    blocked: int = 0
    paused: bool = False
    # Of a stream: the oldest offset that it keeps, and the one that its next message gets.
    first_offset: int = 0
    next_offset: int = 0
    consumers: int = 0
    # Dead letters that have not reached their new address yet.
    outbox: int = 0
    # Seconds that the oldest ready message has waited.
    age: float | None = None
    received: int = 0
    delivered: int = 0
    acked: int = 0
    dead_lettered: int = 0
    dropped: int = 0
    # Whether something in it may be waiting for a time.
    timed: bool = False
    # Its deletion has begun.
    closed: bool = False
    readers: list[str] = []


class Counters(Struct):
    """What one broker has done since it started."""

    # Sends, those of them that failed, and the copies that were stored.
    sent: int = 0
    refused: int = 0
    stored: int = 0
    # Sends whose senders were told that they were stored.
    confirmed: int = 0
    # Sends with no destination, and those of them whose senders were told so.
    unroutable: int = 0
    unroutable_returned: int = 0
    # Messages put in `redmq.failed`.
    failed: int = 0
    delivered: int = 0
    acked: int = 0
    # Retried or requeued by a reader.
    returned: int = 0
    rejected: int = 0
    # Taken back from a reader whose deadline had passed.
    timed_out: int = 0
    dead_lettered: int = 0
    # Messages that were discarded, as a channel's options asked: by a limit, a rejection, or the channel's own expiry.
    dropped: int = 0
    failed_logins: int = 0
    # Times that Redis turned out to have lost everything, and that listeners may have missed broadcasts.
    redis_emptied: int = 0
    broadcast_gaps: int = 0
    # Logged-in connections, of any protocol but HTTP.
    connections_opened: int = 0
    connections_closed: int = 0
    # By virtual host and name: the sends to each exchange, and the copies that they made. Reports leave these out.
    exchanges: dict[str, dict[str, list[int]]] = {}

    @property
    def unroutable_kept(self) -> int:
        return self.unroutable - self.unroutable_returned

    def count_exchange(self, vhost: str, exchange: str, sends: int, copies: int) -> None:
        counts = self.exchanges.setdefault(vhost, {}).setdefault(exchange, [0, 0])
        counts[0] += sends
        counts[1] += copies
