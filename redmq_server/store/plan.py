"""What a commit asks of each channel, and what Redis answers. These cross to lua/commit.lua as JSON.

Times are whole milliseconds. Lua sees a field that has its default as nil.
"""

import math
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from redmq_server.model.options import Options

Action = Literal["retry", "reject", "return", "fail"]


class Terms(Struct, frozen=True, omit_defaults=True, gc=False):
    delay: int = 0
    ttl: int | None = None
    dedupe: str | None = None


class Parcel(Struct, omit_defaults=True, gc=False):
    """One sender's messages for one channel, out of a block of elements that several parcels may share."""

    block: int
    count: int
    # The sender's numbers for the first message of the block and the last of the parcel.
    base: int
    last: int
    # The sender has seen the outcome of every number below this.
    answered: int
    bytes: int
    largest: int
    # Absent for a sender that never repeats itself.
    sender: str | None = None
    # The parcel's places in the block, as a JSON list, unless it has them all.
    picks: str | None = None
    # The block holds this parcel's elements alone, so `picks` only gives their numbers.
    dense: bool = False
    # For each message, if any has terms or a priority.
    terms: list[Terms] | None = None
    # For each message, the pubsub channel to publish it on instead of storing it.
    broadcasts: list[str] | None = None
    # Store them even in a full channel.
    force: bool = False


class Verdict(Struct, omit_defaults=True, gc=False):
    """How a held message is settled, other than by an ack. "fail" is a "return" that costs an attempt."""

    action: Action
    at: int = -1
    error: str | None = None
    delay: int | None = None
    jitter: float | None = None


class Hand(Struct, omit_defaults=True, gc=False):
    """One reader's part in a step. Positions are those of its held list before the step."""

    id: str
    turn: int
    priority: int
    key: int = 0
    join: bool = False
    consumer: bool = False
    exclusive: bool = False
    # What is settled now: a number of acks, and the verdicts on others.
    acked: int = 0
    verdicts: list[Verdict] | None = None
    # What leaves the list: the first `trim` messages, and those at `holes`.
    trim: int = 0
    holes: list[int] | None = None
    # If anything is settled now, a "1" for each settled message that then remains in the list.
    mask: str | None = None
    # More is about to be returned, so nobody should be served yet.
    returning: bool = False
    want: int = 0
    stop: bool = False
    leave: bool = False
    # Positions, after the settling above, of the messages that a leaving reader was working on.
    failed: list[int] | None = None
    # Leave whatever its turn: its broker is gone.
    evict: bool = False


class Step(Struct, omit_defaults=True, gc=False):
    """All that one commit does to one channel."""

    born: int
    options: Raw
    # The notice that wakes another broker for this channel.
    wake: str
    # How many of this broker's readers want messages, and their top priority.
    hungry: int
    priority: int
    key: int = 0
    parcels: list[Parcel] | None = None
    hands: list[Hand] | None = None
    # Leave no share for other brokers.
    insist: bool = False
    # Count as a use of the channel, for its `expires`.
    use: bool = False
    # The number of the last dead letter that has reached its new address.
    forwarded: int = 0
    purge: bool = False
    wipe: bool = False


class HandReport(Struct, gc=False):
    turn: int = 0
    took: int = 0
    # It could not join, because of an exclusive reader.
    refused: bool = False
    # Its turn was not the one in Redis, so nothing was done for it.
    lost: bool = False
    left: bool = False
    elements: list[bytes] = []


class Result(Struct, gc=False):
    ready: int = 0
    delayed: int = 0
    consumers: int = 0
    hands: list[HandReport] = []
    # For each parcel, a letter for each message (see lua/store.lua). Empty where all were stored.
    verdicts: list[str] = []
    # The topology had moved on, so no parcel was stored.
    stale: bool = False
    # The name belongs to a later channel now.
    gone: bool = False
    # A limit on the work of one step was reached.
    again: bool = False
    # Messages that this broker's readers want were left for another's.
    yielded: bool = False
    # This broker will be woken when a message arrives.
    waiting: bool = False
    due: int | None = None
    active: str | None = None
    outbox: bool = False
    # It is to be deleted, by `auto_delete` or `expires`.
    abandoned: bool = False
    dropped: int = 0
    purged: int = 0
    # After a wipe, the readers whose held lists remain.
    readers: list[str] = []
    error: str | None = None


def milliseconds(seconds: float) -> int:
    return math.ceil(round(seconds * 1000, 3))


def encode_options(options: Options, *, auto_delete: bool = False) -> Raw:
    times = {name: getattr(options, name) for name in ("backoff", "ttl", "dedupe_window", "expires")}
    fields = {
        **{name: milliseconds(seconds) for name, seconds in times.items() if seconds is not None},
        **{name: getattr(options, name) for name in ("max_attempts", "max_length", "max_bytes", "max_priority")},
        "overflow": options.overflow,
        "single_active": options.single_active or None,
        "drops": options.dead_letter is False or None,
        "auto_delete": auto_delete or None,
    }
    return Raw(msgspec.json.encode({name: value for name, value in fields.items() if value is not None}))
