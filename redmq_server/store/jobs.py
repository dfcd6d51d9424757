"""Looking at the messages that are held, delayed or behind their groups, a bounded page at a time."""

from collections.abc import Sequence

from redmq_server.model.jobs import Delayed, HeldUpGroup
from redmq_server.store import keys, scripts
from redmq_server.store.browse import PAGE_BYTES, PAGE_MESSAGES
from redmq_server.store.calls import run_one
from redmq_server.store.ops import ALL_LISTS
from redmq_server.store.redis import Link, ScriptCall

_PEEK_HELD, _PEEK_DELAYED, _PEEK_GROUPS = map(scripts.load, ("peek_held", "peek_delayed", "peek_groups"))


async def peek_held(link: Link, tag: bytes, wanted: Sequence[tuple[str, int]]) -> list[tuple[int, bytes]]:
    """Each is wanted by its reader and its place among that one's unsettled messages.

    Returns the reader's fencing token and the element, which is empty if it has gone, for as many as fit a page.
    """
    declared, places, arguments = [keys.part(tag, b"readers")], dict[str, int](), [b"%d" % PAGE_BYTES]
    for reader, place in wanted:
        if reader not in places:
            places[reader] = len(declared) + 1
            declared += keys.held(tag, reader, len(ALL_LISTS))
        arguments += (reader.encode(), b"%d" % places[reader], b"%d" % place)
    page = await run_one(link, ScriptCall(_PEEK_HELD, declared, arguments), lane="browse")
    return [(token, element) for token, element in page]


async def peek_delayed(link: Link, tag: bytes, start: int, count: int) -> list[Delayed]:
    bounds = [b"%d" % number for number in (start, min(count, PAGE_MESSAGES), PAGE_BYTES)]
    page = await run_one(link, ScriptCall(_PEEK_DELAYED, keys.channel_keys(tag), bounds), lane="browse")
    return [Delayed(element, due / 1000) for element, due in page]


async def peek_groups(link: Link, tag: bytes, count: int) -> list[HeldUpGroup]:
    call = ScriptCall(_PEEK_GROUPS, keys.channel_keys(tag), [b"%d" % min(count, PAGE_MESSAGES)])
    groups = [
        HeldUpGroup(name.decode(errors="replace"), blocked, age / 1000, bool(in_flight))
        for name, blocked, age, in_flight in await run_one(link, call, lane="browse")
    ]
    return sorted(groups, key=lambda group: -group.age)
