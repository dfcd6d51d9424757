"""The topology in Redis: its records, its version, and a log of recent changes for brokers to catch up from.

A version is `<number>:<random>`, so that a restored or emptied Redis cannot pass for the one that a broker knew.

A change is given out only once no failover can undo it, since brokers wipe channels and confirm sends on its word.
"""

import secrets

import msgspec
from msgspec import Struct

from redmq_server.model.records import Change, Record
from redmq_server.store import keys, notices, scripts
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall

LOG_ENTRIES = 1000

_encode = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Record).decode


class Entry(Struct, array_like=True, gc=False):
    previous: bytes
    version: bytes
    change: Change


def version_number(version: bytes) -> int:
    return int(version.partition(b":")[0] or 0)


def record_field(record: Record) -> bytes:
    return _encode((record.__struct_config__.tag, *record.identity()))


def next_entry(version: bytes, change: Change) -> Entry:
    return Entry(version, f"{version_number(version) + 1}:{secrets.token_hex(6)}".encode(), change)


async def amend(link: Link, entry: Entry, node: str) -> bool:
    """Returns False, having changed nothing, if the topology is no longer at `entry.previous`."""
    arguments = [entry.previous, entry.version, b"%d" % version_number(entry.version), _encode(entry)]
    notice = notices.encode(notices.Changed(node))
    arguments += [b"%d" % LOG_ENTRIES, keys.inbox(link.database, "").encode(), notice]
    for record in entry.change.remove:
        arguments += [record_field(record), b""]
    for record in entry.change.put:
        arguments += [record_field(record), _encode(record)]
    return bool(await run_one(link, ScriptCall(scripts.AMEND, keys.TOPOLOGY, arguments), lane="control", durable=True))


async def read_log(link: Link, version: bytes) -> tuple[bytes, list[Entry] | None]:
    """The current version, and the next changes after `version`: None if the log no longer leads on from it."""
    call = ScriptCall(scripts.READ_LOG, keys.TOPOLOGY, [b"%d" % (version_number(version) + 1)])
    current, *encoded = await run_one(link, call, lane="control")
    # Most reads find nothing new, and need not wait for the replicas.
    if current != version:
        current, *encoded = await run_one(link, call, lane="control", durable=True)
    entries = [msgspec.msgpack.decode(entry, type=Entry) for entry in encoded]
    continues = entries[0].previous == version if entries else current == version
    return current, entries if continues else None


async def read_all(link: Link) -> tuple[bytes, dict[bytes, Record]]:
    """A version, and every record at that version by its field."""
    while True:
        version, records = await _scan(link)
        # The scan may have seen some later changes and missed others. Replaying them all makes it whole.
        while (entries := (await read_log(link, version))[1]) is not None:
            if not entries:
                return version, records
            for entry in entries:
                for record in entry.change.remove:
                    records.pop(record_field(record), None)
                records.update((record_field(record), record) for record in entry.change.put)
                version = entry.version


async def _scan(link: Link) -> tuple[bytes, dict[bytes, Record]]:
    cursor = b"0"
    versions: list[bytes] = []
    records: dict[bytes, Record] = {}
    while not versions or cursor != b"0":
        version, cursor, page = await run_one(
            link, ScriptCall(scripts.READ_RECORDS, keys.TOPOLOGY, [cursor]), lane="control", durable=True
        )
        versions.append(version)
        records.update(zip(page[::2], map(_decode_record, page[1::2]), strict=True))
    return versions[0], records
