"""Looking into channels without changing them, a bounded page at a time."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from redmq_client.protocol.envelope import Element, Reason
from redmq_server.model.elements import decode_element
from redmq_server.model.stats import QueueStats
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.ops import ALL_LISTS, Position
from redmq_server.store.redis import Link, ScriptCall

STATS_PAGE = 200
PAGE_MESSAGES = 500
PAGE_BYTES = 4 * 2**20
# Of a channel's held lists, so many are measured and stand for the rest.
MEASURED_READERS = 16


class Cause(Struct, gc=False):
    reason: Reason
    time: int
    error: str | None = None
    traceback: str | None = None


class DeadLetter(NamedTuple):
    cause: Cause
    element: Element


class OutboxPage(NamedTuple):
    # The number of the first letter, and the routes that are pinned from there on, if any.
    first: int
    routes: str
    # How many letters wait in all.
    waiting: int
    letters: list[DeadLetter]


class Match(NamedTuple):
    """A ready message that was looked for."""

    position: Position
    id: str
    # The channel that it last died in, if any.
    died_in: str | None


async def read_stats(link: Link, tags: Sequence[bytes], *, readers: bool = False) -> list[QueueStats]:
    """Count up to `STATS_PAGE` channels."""
    by_slot: dict[int, list[bytes]] = {}
    for tag in tags:
        by_slot.setdefault(link.slot(tag), []).append(tag)
    calls = [
        ScriptCall(scripts.INSPECT, [key for tag in group for key in keys.channel_keys(tag)], [b"%d" % readers])
        for group in by_slot.values()
    ]
    found: dict[bytes, bytes] = {}
    for group, reply in zip(by_slot.values(), await run_all(link, calls, lane="browse"), strict=True):
        found.update(zip(group, reply, strict=True))
    return [msgspec.json.decode(found[tag], type=QueueStats) for tag in tags]


async def measure(link: Link, tags: Sequence[bytes]) -> list[int]:
    """The bytes of Redis's memory that each of up to `STATS_PAGE` channels takes."""
    calls, shares, sizes = [], [], [0] * len(tags)
    for at, (tag, stats) in enumerate(zip(tags, await read_stats(link, tags, readers=True), strict=True)):
        if stats.ready or stats.timed or stats.outbox:
            calls.append(ScriptCall(scripts.MEASURE, [*keys.channel_keys(tag), keys.part(tag, b"stream")], []))
            shares.append((at, 1.0, stats.bytes - stats.archived_bytes))
        if stats.in_flight and (sample := stats.readers[:MEASURED_READERS]):
            calls.append(
                ScriptCall(
                    scripts.MEASURE, [key for reader in sample for key in keys.held(tag, reader, len(ALL_LISTS))], []
                )
            )
            shares.append((at, len(stats.readers) / len(sample), 0))
    replies = await link.run(calls, lane="browse", durable=False) if calls else []
    for (at, factor, bodies), reply in zip(shares, replies, strict=True):
        # Redis estimates from a list's first few items, and some hosts forbid the question.
        sizes[at] += max(bodies, int(reply * factor) if isinstance(reply, int) else 0)
    return sizes


async def peek(link: Link, tag: bytes, start: int, count: int) -> list[bytes] | None:
    """None if the page may reach into the archive."""
    bounds = [b"%d" % number for number in (start, min(count, PAGE_MESSAGES), PAGE_BYTES)]
    page = await run_one(link, ScriptCall(scripts.PEEK, keys.channel_keys(tag), bounds), lane="browse")
    return page if isinstance(page, list) else None


async def find(link: Link, tag: bytes, ids: Collection[bytes], part: bytes) -> list[Match]:
    """The messages with these ids in one of the parts that lua/find.lua knows, in order."""
    found: dict[tuple[str, str | None], Match] = {}
    stop = -1
    while stop:
        arguments = [part, b"%d" % stop, b"%d" % PAGE_BYTES, b"".join(ids)]
        stop, *rows = await run_one(link, ScriptCall(scripts.FIND, keys.channel_keys(tag), arguments), lane="browse")
        for index, ref, stored in reversed(rows):
            seen = match(index, ref, stored, blocked=part == b"blocked")
            # One that moved up meanwhile is seen twice, and the later sight of it counts.
            found.pop((seen.position.digest, seen.died_in), None)
            found[seen.position.digest, seen.died_in] = seen
    return list(reversed(found.values()))


def match(index: int, ref: bytes, stored: bytes, *, blocked: bool = False) -> Match:
    """`ref` is a ranked message's reference, a blocked one's field, or empty."""
    element, digest = decode_element(stored), hashlib.sha1(stored, usedforsecurity=False).hexdigest()
    died_in = element.content.deaths[0].channel if element.content.deaths else None
    where = (None, ref.decode()) if blocked else (ref.decode() or None, None)
    return Match(Position(index, digest, *where), element.id.hex(), died_in)


async def read_outbox(link: Link, tag: bytes, count: int, size: int, *, at_least_one: bool = False) -> OutboxPage:
    """The oldest dead letters that wait to be forwarded: up to `count` of them, and up to `size` bytes."""
    call = ScriptCall(
        scripts.READ_OUTBOX, keys.channel_keys(tag), [b"%d" % number for number in (count, size, at_least_one)]
    )
    # Durable, since a letter that a failover took back would leave its number to another.
    first, routes, waiting, *entries = await run_one(link, call, lane="browse", durable=True)
    return OutboxPage(first, routes.decode(), waiting, [_dead_letter(entry) for entry in entries])


def _dead_letter(entry: bytes) -> DeadLetter:
    cause, _, stored = entry.partition(b"\n")
    element = decode_element(stored)
    return DeadLetter(msgspec.json.decode(cause, type=Cause) if cause else Cause("expired", element.expires), element)
