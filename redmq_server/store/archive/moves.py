"""The steps in Redis that move a channel's messages to the archive and back. lua/archived.lua has the layout.

Plain messages pass Lua by in both directions: they are read behind a script, and pushed ahead of one.
"""

import hashlib
import struct
from typing import Literal

import msgspec
from msgspec import Struct

from redmq_server.model.elements import as_elements
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.redis import Command, Link, ScriptCall

# The digits before a ranked message's element.
REF = 35
# As in lua/archive_swap.lua.
MARK_BYTES = 64

_PLAN, _SWAP, _RESTORE, _NOTHING = map(scripts.load, ("archive_plan", "archive_swap", "archive_restore", "nothing"))
_read_times = struct.Struct(">21xQxQ").unpack_from
_encode = msgspec.json.Encoder().encode


class Move(Struct, omit_defaults=True):
    """One segment's messages on their way out."""

    name: str
    source: Literal["list", "back", "ranked"]
    count: int
    # It comes back once fewer messages than this are ahead of it.
    lead: int
    # For plain messages: the index of the first, and the counters that must still stand at the swap.
    first: int | None = None
    at: int | None = None
    edits: int | None = None
    # For ranked ones: the references of the first and the last.
    low: str | None = None
    high: str | None = None
    # The rest is filled in from the messages. `size` is the file's, and `time` is when the first was stored.
    size: int | None = None
    bytes: int | None = None
    time: int | None = None
    ends: str | None = None
    refs: str | None = None
    # The first of their expiries, and the last if all have one.
    soonest: int | None = None
    latest: int | None = None


class Plan(Struct):
    moves: list[Move] = []
    # Another broker is moving this channel's messages.
    busy: bool = False


class Entry(Struct):
    """A segment in a channel's index."""

    key: str
    name: str
    count: int
    # The places in it of messages that have been picked out, which `count` leaves out.
    holes: list[int] = []

    @property
    def is_plain(self) -> bool:
        return self.key.startswith("-")

    def without_holes(self, items: list[bytes]) -> list[bytes]:
        holes = set(self.holes)
        return [item for at, item in enumerate(items) if at not in holes] if holes else items


class Restore(Struct, omit_defaults=True):
    node: str
    # How many of the segments that follow to name, and whether Redis has room only for one that readers have reached.
    ahead: int
    sparing: bool = False
    key: str | None = None
    name: str | None = None
    count: int = 0
    pushed: int = 0
    # Count its messages as dropped.
    give_up: bool = False


class Supply(Struct):
    restored: bool = False
    rejoined: bool = False
    split: bool = False
    # It is split, or has segments.
    archived: bool = False
    # The segment that should return now and those behind it, unless another broker is `busy` with that.
    next: list[Entry] = []
    busy: bool = False
    # One is wanted, but what came back before is still taking up Redis's last room.
    no_room: bool = False


async def plan(link: Link, tag: bytes, generation: int, size: int, names: list[str], node: str, turn: int) -> Plan:
    """Choose messages for segments of `size` bytes, and claim as many of the names as that takes."""
    request = _encode({"generation": generation, "bytes": size, "names": names, "node": node, "turn": turn})
    call = ScriptCall(_PLAN, keys.channel_keys(tag), [request])
    return msgspec.json.decode(await run_one(link, call, lane=_lane(link, tag, "out"), durable=True), type=Plan)


async def read(link: Link, tag: bytes, moves: list[Move]) -> list[list[bytes]]:
    """The messages of each move. They may have changed since the plan, which the swap finds out."""
    key = keys.part(tag, {"list": b"channel", "back": b"back", "ranked": b"ranked"}[moves[0].source])
    reads: list[Command] = [
        (b"ZRANGEBYLEX", key, f"[{move.low}", f"({move.high}".encode() + b"\xff", b"LIMIT", 0, move.count)
        if move.first is None
        else (b"LRANGE", key, move.first, move.first + move.count - 1)
        for move in moves
    ]
    replies = await run_one(link, ScriptCall(_NOTHING, [key], [], after=reads), lane=_lane(link, tag, "out"))
    return [reply if isinstance(reply, list) else [] for reply in replies]


def describe(move: Move, items: list[bytes]) -> bool:
    """Fill in what the swap needs to know of these messages. Returns whether they can be the ones that were planned."""
    if len(items) != move.count:
        return False
    if move.source != "ranked":
        elements, move.bytes = as_elements(items)
        move.time = _read_times(elements[0])[0]
        move.ends = hashlib.sha1(items[0][:MARK_BYTES] + items[-1][:MARK_BYTES], usedforsecurity=False).hexdigest()
        return True
    if any(map(is_stub, items)):
        return False
    heads = [item[REF : REF + MARK_BYTES] for item in items]
    stored, expiries = zip(*map(_read_times, heads), strict=True)
    move.time, move.bytes = stored[0], as_elements(heads)[1]
    move.refs = b"".join([item[:REF] for item in items]).decode()
    move.soonest, move.latest = min(filter(None, expiries), default=None), max(expiries) if all(expiries) else None
    return True


def is_stub(member: bytes) -> bool:
    """A stub has only a time behind its reference, which is shorter than any element."""
    return len(member) == REF + 16


async def swap(link: Link, tag: bytes, moves: list[Move]) -> list[bool]:
    """Whether the channel now has each segment in place of its messages."""
    call = ScriptCall(_SWAP, keys.channel_keys(tag), [_encode(moves)])
    return [bool(each) for each in await run_one(link, call, lane=_lane(link, tag, "out"), durable=True)]


async def restore(
    link: Link, tag: bytes, request: Restore, entry: Entry | None = None, items: list[bytes] | None = None
) -> Supply:
    """Put back the `items` of a segment, or with none give it up. With no `entry`, only ask which is wanted."""
    if entry:
        request = msgspec.structs.replace(request, key=entry.key, name=entry.name, count=entry.count)
        request.give_up = items is None
    declared, items = keys.channel_keys(tag), entry.without_holes(items) if entry and items else []
    call = through_lua = ScriptCall(_RESTORE, declared, [_encode(request), *items])
    # Some releases of Redis count a whole MULTI against the limit on one argument.
    if entry and entry.is_plain and 0 < sum(map(len, items)) < (link.max_argument_bytes or 2**20) / 2:
        arguments = [_encode(msgspec.structs.replace(request, pushed=len(items)))]
        call = ScriptCall(_RESTORE, declared, arguments, [(b"RPUSH", declared[0], *items)], (), lambda: through_lua)
    [[reply]] = await run_all(link, [call], lane=_lane(link, tag, "in"), durable=entry is not None)
    return msgspec.json.decode(reply, type=Supply)


def _lane(link: Link, tag: bytes, direction: str) -> str:
    """One for each shard, so that one that fails holds up only its own channels."""
    return f"archive {direction} {link.shard(link.slot(tag))}"
