"""How far each schedule has come. Its definition is in the topology, under the same field."""

from collections.abc import Sequence

from redmq_server.model.records import ScheduleRecord
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_all, run_one
from redmq_server.store.records import record_field
from redmq_server.store.redis import Link, ScriptCall

KEYS = [keys.TOPOLOGY[1], b"redmq:schedules:{%control}"]
PAGE = 500

_SWAP = scripts.load("swap_ticks")


async def swap(link: Link, record: ScheduleRecord, seen: bytes = b"", new: bytes = b"") -> bytes | None:
    """Store `new` if the state is still `seen`. Returns the state, or None if the schedule has been removed."""
    call = ScriptCall(_SWAP, KEYS, [record_field(record), seen, new])
    # Even a read, since a broker may go on to send what another has only just pinned.
    state: bytes | None = await run_one(link, call, lane="schedules", durable=True)
    return state


async def read(link: Link, records: Sequence[ScheduleRecord]) -> list[bytes | None]:
    """The states of a page of schedules, for a listing."""
    return await run_all(link, [ScriptCall(_SWAP, KEYS, [record_field(r), b"", b""]) for r in records], lane="browse")
