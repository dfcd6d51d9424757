"""Looking into channels without changing them, a bounded page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from redmq_client.protocol.envelope import Element, Reason
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.elements import decode_element
from redmq_server.store.redis import Call, Link

CENSUS_PAGE = 200
PAGE_MESSAGES = 500
PAGE_BYTES = 4 * 2**20


class Census(Struct, gc=False):
    """What a channel holds now, and from `received` on, what has passed through it."""

    ready: int = 0
    in_flight: int = 0
    delayed: int = 0
    bytes: int = 0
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
    readers: list[str] = []


class Cause(Struct, gc=False):
    reason: Reason
    time: int
    error: str | None = None


class DeadLetter(NamedTuple):
    cause: Cause
    element: Element


async def take_census(link: Link, tags: Sequence[bytes], *, readers: bool = False) -> list[Census]:
    """Count up to `CENSUS_PAGE` channels."""
    by_slot: dict[int, list[bytes]] = {}
    for tag in tags:
        by_slot.setdefault(link.slot(tag), []).append(tag)
    calls = [
        Call(scripts.INSPECT, [key for tag in group for key in keys.channel_keys(tag)], [b"%d" % readers])
        for group in by_slot.values()
    ]
    found: dict[bytes, bytes] = {}
    for group, reply in zip(by_slot.values(), await run_all(link, calls, lane="browse"), strict=True):
        found.update(zip(group, reply, strict=True))
    return [msgspec.json.decode(found[tag], type=Census) for tag in tags]


async def peek(link: Link, tag: bytes, start: int, count: int) -> list[bytes]:
    bounds = [b"%d" % number for number in (start, min(count, PAGE_MESSAGES), PAGE_BYTES)]
    page: list[bytes] = await run_one(link, Call(scripts.PEEK, keys.channel_keys(tag), bounds), lane="browse")
    return page


async def read_outbox(link: Link, tag: bytes, count: int = PAGE_MESSAGES) -> tuple[int, list[DeadLetter]]:
    """The oldest dead letters that wait to be forwarded, and the number of the first."""
    call = Call(scripts.READ_OUTBOX, keys.channel_keys(tag), [b"%d" % count, b"%d" % PAGE_BYTES])
    # Durable, since a letter that a failover took back would leave its number to another.
    first, *entries = await run_one(link, call, lane="browse", durable=True)
    parts = (entry.partition(b"\n") for entry in entries)
    return first, [DeadLetter(msgspec.json.decode(cause, type=Cause), decode_element(rest)) for cause, _, rest in parts]
