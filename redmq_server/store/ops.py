"""What a commit asks of each queue. These cross to lua/commit.lua as JSON.

Times are whole milliseconds. Lua sees a field that has its default as nil.
"""

import math
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from redmq_server.model.options import DEAD_SUFFIX, FAILED, Options
from redmq_server.model.records import UNROUTABLE, ChannelRecord

# Every digit that a held list can have.
ALL_LISTS = "01234567"

Action = Literal["retry", "reject", "return", "fail", "postpone"]


class MessageOptions(Struct, frozen=True, omit_defaults=True, gc=False):
    delay: int = 0
    ttl: int | None = None
    dedupe: str | None = None
    # A delay as a moment. One that has passed is no delay.
    at: int = 0


class Append(Struct, omit_defaults=True, gc=False):
    """One sender's messages for one queue, out of a batch whose other messages may go elsewhere."""

    count: int
    # The sender's numbers for the first message of the batch and the last of the append.
    base: int
    last: int
    # The sender has seen the outcome of every number below this.
    answered: int
    bytes: int
    largest: int
    # The field of the sender's idempotency record. Absent for a sender that never repeats itself.
    sender: str | None = None
    # The append's places in the batch, as a JSON list, unless it has them all.
    picks: str | None = None
    # For each message, if any has options or a priority.
    options: list[MessageOptions] | None = None
    # Some of its elements have a group, so the script must look at each.
    grouped: bool = False
    # For each message of a `BroadcastOp`, the pubsub channel to publish it on.
    broadcasts: list[str] | None = None
    # The sender is an outbox. What the channel does with each number is final, a refusal too.
    dead_letters: bool = False
    # The sender may repeat them days later, and can fill no gap: a channel that refuses one refuses those behind it.
    gapless: bool = False
    # The sender keeps what is refused, so a channel that made a dead letter of that would make a second copy.
    keeps_refused: bool = False
    # The sender puts elsewhere what is not stored, so one that a full channel made a dead letter of counts as stored.
    hands_over: bool = False
    # Store them even in a full channel.
    force: bool = False
    # The place of its first element among the script's arguments, unless they were pushed.
    first: int = 0


class Settlement(Struct, omit_defaults=True, gc=False):
    """How a held message is settled, other than by an ack.

    "fail" is a "return" that costs an attempt, and "postpone" is a "retry" that costs none.
    """

    action: Action
    at: int = -1
    error: str | None = None
    delay: int | None = None
    jitter: float | None = None
    traceback: str | None = None


class Position(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a ready message waits: at an `index` of the list, under a `ref` if ranked, or a `field` if blocked."""

    index: int
    digest: str
    ref: str | None = None
    field: str | None = None


class ReaderOp(Struct, omit_defaults=True, gc=False):
    """One reader's part in a `ChannelOp`. Positions are those of its held list before the op."""

    id: str
    # The fencing token, which counts the changes to its held list.
    token: int
    priority: int
    key: int = 0
    # The digits of the held lists that it may be using.
    lists: str = "0"
    join: bool = False
    consumer: bool = False
    exclusive: bool = False
    # What is settled now: a number of acks, and the others.
    acked: int = 0
    settlements: list[Settlement] | None = None
    # The groups of the acked messages.
    finished: list[str] | None = None
    # What leaves the list: the first `trim` messages, and those at `holes`.
    trim: int = 0
    holes: list[int] | None = None
    # If anything is settled now, a "1" for each settled message that then remains in the list.
    mask: str | None = None
    # More is about to be returned, so nobody should be served yet.
    returning: bool = False
    # How many of the next messages it takes, or the one that it takes out of turn.
    want: int = 0
    pick: Position | None = None
    # It takes them whatever the channel's pause and rate.
    unpaced: bool = False
    # An unused held list for a take in bulk, and how much of that list the broker reads behind the script.
    spare: int | None = None
    fetch: int = 0
    stop: bool = False
    leave: bool = False
    # Positions, after the settling above, of the messages that a leaving reader was working on.
    failed: list[int] | None = None
    # Leave whatever its token: its broker is gone.
    evict: bool = False
    # Stay in Redis, with this mirror, for the client `owner`; or, having done so, pass everything to the reader `heir`.
    suspend: str | None = None
    heir: str | None = None
    owner: str | None = None


class Use(Struct, tag="use", gc=False):
    """Count as a use of the channel, for its `expires`."""


class Purge(Struct, tag="purge", gc=False):
    """Remove every message that waits."""


class Close(Struct, tag="close", omit_defaults=True, gc=False):
    """Begin the channel's deletion, if it meets the conditions."""

    if_unused: bool = False
    if_empty: bool = False


class Pin(Struct, tag="pin", gc=False):
    """Fix the routes of the dead letters from number `first` on, unless they are fixed already."""

    first: int
    routes: str


class Forget(Struct, tag="forget", omit_defaults=True, gc=False):
    """Remove `count` dead letters from number `first` on, but for those at `keep`, for which `routes` are pinned."""

    first: int
    count: int
    keep: list[int] | None = None
    routes: str | None = None


class Pause(Struct, tag="pause", gc=False):
    """Stop deliveries, or let them go on."""

    paused: bool


class EndDelay(Struct, tag="end_delay", gc=False):
    """Make the delayed message with this id, in hexadecimal, due now, or `cancel` it."""

    id: str
    cancel: bool


Request = Use | Purge | Close | Pin | Forget | Pause | EndDelay


class ChannelOp(Struct, tag="channel", tag_field="kind", omit_defaults=True, gc=False):
    """All that one commit does to one plain channel."""

    generation: int
    options: Raw
    # The notice that wakes another broker for this channel.
    wake: str
    # How many of this broker's readers have credit, and their top priority.
    with_credit: int
    priority: int
    appends: list[Append] | None = None
    readers: list[ReaderOp] | None = None
    requests: list[Request] | None = None
    # Leave no share for other brokers.
    insist: bool = False
    # Whether it stores every plain message, so that they may be pushed ahead of the script, and how many were.
    takes_pushes: bool = False
    pushed: int = 0
    # The broker believes the channel to be split, so pushes go to its back.
    pushes_back: bool = False
    # How many messages the broker believes to be ready.
    ready_before: int = 0
    # What the last op's estimate of the bytes that it took was out by.
    bytes_correction: int = 0
    # The channel's extra keys follow its others.
    wide: bool = False
    key: int = 0


class BroadcastOp(Struct, tag="broadcast", tag_field="kind", gc=False):
    appends: list[Append]
    key: int = 0


class WipeOp(Struct, tag="wipe", tag_field="kind", omit_defaults=True, gc=False):
    """Remove the keys of a deleted channel, and the held lists of these readers."""

    generation: int
    readers: list[ReaderOp] | None = None
    key: int = 0


QueueOp = ChannelOp | BroadcastOp | WipeOp


def milliseconds(seconds: float) -> int:
    return math.ceil(round(seconds * 1000, 3))


def encode_options(record: ChannelRecord, options: Options) -> Raw:
    times = {name: getattr(options, name) for name in ("backoff", "ttl", "dedupe_window", "expires")}
    limited = options.max_length is not None or options.max_bytes is not None
    fields = {
        **{name: milliseconds(seconds) for name, seconds in times.items() if seconds is not None},
        **{name: getattr(options, name) for name in ("max_attempts", "max_length", "max_bytes", "max_priority")},
        "overflow": options.overflow if options.refuses else None,
        "refuses": options.refuses or None,
        "drops_oldest": (options.overflow == "drop-oldest" and limited) or None,
        "rate": options.rate,
        # These hold messages for people to look at and replay, any of them in any order.
        "ignores_groups": record.name.endswith(DEAD_SUFFIX) or record.name in (FAILED, UNROUTABLE) or None,
        "single_active": options.single_active or None,
        "drops": options.dead_letter is False or None,
        "auto_delete": record.auto_delete or None,
        # RabbitMQ's exchange holds a delayed message, so there it never pushes another out of a queue.
        "ignores_delayed": (record.amqp and options.overflow == "drop-oldest") or None,
    }
    return Raw(msgspec.json.encode({name: value for name, value in fields.items() if value is not None}))
