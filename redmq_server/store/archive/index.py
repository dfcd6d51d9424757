"""What Redis knows of the archive: each queue's segments, and the group's control record."""

from collections.abc import Sequence
from typing import NamedTuple

from redmq_server.store import scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.redis import Link, ScriptCall

CONTROL = b"redmq:archive:{%control}"
PAGE = 500
LANE = "archive index"
# The starts of the control record's other fields. Each goes on with the name of a backup, a segment or an archive.
BACKUP, GIVE_UP, WRITTEN = "backup:", "give up:", "written:"
# What a request to give up a segment is set to, and what the answer starts with if that was done.
ASKED, GIVEN_UP = "asked", "given up: "

_LIST = scripts.load("list_segments")
_GROUP = scripts.load("archive_group")


def segments_key(tag: bytes) -> bytes:
    return b"redmq:segments:" + tag


class Control(NamedTuple):
    # Redis's time, in milliseconds.
    now: int
    fields: dict[str, str]

    @property
    def holds(self) -> list[str]:
        """The fields by which backups keep segments from being deleted, each until a time."""
        return [name for name in self.fields if name.startswith(BACKUP)]

    @property
    def backup_under_way(self) -> bool:
        return any(int(self.fields[name]) > self.now for name in self.holds)

    @property
    def to_give_up(self) -> list[str]:
        asked = (name for name, value in self.fields.items() if name.startswith(GIVE_UP) and value == ASKED)
        return [name.removeprefix(GIVE_UP) for name in asked]


async def control(link: Link, *, offer: dict[str, str] | None = None, put: dict[str, str] | None = None) -> Control:
    """Set the fields in `offer` that are not set, and all those in `put`, where "" removes one."""
    fields = {**(offer or {}), **{f"={name}": value for name, value in (put or {}).items()}}
    arguments = [word.encode() for pair in fields.items() for word in pair]
    now, *words = await run_one(link, ScriptCall(_GROUP, [CONTROL], arguments), lane=LANE, durable=True)
    return Control(now, {name.decode(): value.decode() for name, value in zip(words[::2], words[1::2], strict=True)})


async def read_segments(link: Link, tags: Sequence[bytes]) -> dict[bytes, dict[str, int]]:
    """For each queue that has any, the size of each segment, or minus the time of its claim.

    One may be passed over if the queue changes meanwhile.
    """
    found: dict[bytes, dict[str, int]] = {}
    for at in range(0, len(tags), PAGE):
        unfinished, first = tags[at : at + PAGE], 0
        while unfinished:
            calls = [_call(tag, b"page", [str(first), str(PAGE)]) for tag in unfinished]
            pages = dict(zip(unfinished, await run_all(link, calls, lane=LANE), strict=True))
            for tag, page in pages.items():
                for name, score in zip(page[::2], page[1::2], strict=True):
                    found.setdefault(tag, {})[name.decode()] = int(float(score))
            unfinished, first = [tag for tag, page in pages.items() if len(page) == 2 * PAGE], first + PAGE
    return found


async def look_up(link: Link, tag: bytes, names: Sequence[str], *, cancel_claims: bool = False) -> dict[str, int]:
    """As `read_segments`, with 0 for a name that is not needed. No failover undoes the answer."""
    scores: list[int] = []
    for at in range(0, len(names), PAGE):
        call = _call(tag, b"cancel" if cancel_claims else b"sizes", names[at : at + PAGE])
        scores += await run_one(link, call, lane=LANE, durable=True)
    return dict(zip(names, scores, strict=True))


def _call(tag: bytes, verb: bytes, words: Sequence[str]) -> ScriptCall:
    return ScriptCall(_LIST, [segments_key(tag)], [verb, *(word.encode() for word in words)])
