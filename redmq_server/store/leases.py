"""The table of live brokers."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from redmq_server.model.errors import StartupError
from redmq_server.store import keys, scripts
from redmq_server.store.calls import run_one
from redmq_server.store.redis import Link, ScriptCall


class Lease(Struct, frozen=True):
    """It has no time in it. A broker is alive for as long as others see its `beat` change."""

    machine: str
    pid: int
    beat: int

    @property
    def host(self) -> str:
        return self.machine.partition(" ")[0]


class Renewal(NamedTuple):
    held: bool
    # Redis's clock, in seconds.
    time: float
    version: bytes
    leases: dict[str, Lease]


async def renew(link: Link, node: str, lease: Lease | None, *, join: bool, revoke: Mapping[str, Lease]) -> Renewal:
    """Renew `node`'s lease, or with None give it up. Those in `revoke` end unless they were renewed since."""
    arguments = [node.encode(), msgspec.json.encode(lease) if lease else b"", b"%d" % join, keys.FORMAT]
    for other, seen in revoke.items():
        arguments += [other.encode(), msgspec.json.encode(seen)]
    call = ScriptCall(scripts.RENEW, keys.LEASES, arguments)
    found, held, (seconds, micros), version, table = await run_one(link, call, lane="lease", durable=join)
    if found != keys.FORMAT:
        raise StartupError(
            f"{link.description} holds RedMQ storage format {found.decode()}, and this release reads format "
            f"{keys.FORMAT.decode()}: upgrade RedMQ"
        )
    leases = {
        name.decode(): msgspec.json.decode(value, type=Lease)
        for name, value in zip(table[::2], table[1::2], strict=True)
    }
    return Renewal(bool(held), int(seconds) + int(micros) / 1e6, version, leases)
