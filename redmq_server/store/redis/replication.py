"""What servers say of their replication."""

from collections.abc import Collection
from typing import Any, NamedTuple

from redmq_server.store.redis.connection import parse_fields, parse_info
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.url import Address

INFO = ("INFO", "replication")


class Replication(NamedTuple):
    """A server's own account of its replication."""

    primary: bool
    # The replication id. Offsets can be compared only within one.
    history: str
    offset: int
    # The offset that each connected replica has acknowledged, or -1 until it has been sent its first copy.
    acknowledged: dict[Address, int]

    @classmethod
    def parse(cls, reply: Any) -> "Replication":
        info = parse_info(reply)
        entries = (parse_fields(info.get(f"slave{index}", "")) for index in range(int(info.get("connected_slaves", 0))))
        acknowledged = {
            Address(entry["ip"], int(entry["port"])): int(entry["offset"]) if entry.get("state") == "online" else -1
            for entry in entries
            # A backup, such as `redis-cli --rdb`, poses as a replica that listens on no port.
            if entry.get("port", "0") != "0"
        }
        return cls(
            info.get("role", "master") == "master",
            info.get("master_replid", ""),
            int(info.get("master_repl_offset", 0)),
            acknowledged,
        )

    def holders(self, offset: int) -> set[Address]:
        """The replicas that have acknowledged `offset`."""
        return {address for address, reached in self.acknowledged.items() if reached >= offset}

    def follows(self, primary: "Replication") -> bool:
        """Whether this is a replica with all that `primary` had."""
        return not self.primary and self.history == primary.history and self.offset >= primary.offset


async def caught_up(servers: ProbePool, primary: Address, replicas: Collection[Address]) -> set[Address] | None:
    """Those of `replicas` that have on disk all that `primary` had when this began, or None if it does not answer."""
    [reply] = (await servers.ask([primary], INFO)).get(primary, [None])
    if not isinstance(reply, bytes) or not (start := Replication.parse(reply)).primary:
        return None
    answers = await servers.ask({primary, *replicas}, INFO, ("INFO", "persistence"))
    states = {address: Replication.parse(info) for address, (info, _) in answers.items()}
    found = {address for address, state in states.items() if state.follows(start)}
    if primary in states and states[primary].history == start.history:
        found |= states[primary].holders(start.offset)
    # A replica that has just been sent a full copy has no usable append-only file until it has rewritten it.
    rewriting = {address for address, (_, info) in answers.items() if is_rewriting(parse_info(info))}
    return found.intersection(replicas) - rewriting


def is_rewriting(info: dict[str, str]) -> bool:
    return "1" in (info.get("aof_rewrite_in_progress"), info.get("aof_rewrite_scheduled"))
