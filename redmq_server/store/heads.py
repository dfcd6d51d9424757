"""The message at the head of each of many channels, for listings."""

from collections.abc import Sequence

from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all
from redmq_server.store.redis import Link, ScriptCall

MAX_BYTES = 16 * 2**10


async def read_heads(link: Link, tags: Sequence[bytes]) -> list[bytes]:
    """For a page of channels, the oldest ready element with an empty body. Empty if there is none, or it is large."""
    by_slot: dict[int, list[bytes]] = {}
    for tag in tags:
        by_slot.setdefault(link.slot(tag), []).append(tag)
    calls = [
        ScriptCall(scripts.HEADS, [key for tag in group for key in keys.channel_keys(tag)], [b"%d" % MAX_BYTES])
        for group in by_slot.values()
    ]
    found: dict[bytes, bytes] = {}
    for group, reply in zip(by_slot.values(), await run_all(link, calls, lane="browse"), strict=True):
        found.update(zip(group, reply, strict=True))
    return [found[tag] for tag in tags]
