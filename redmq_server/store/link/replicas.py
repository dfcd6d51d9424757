"""Decides when a write on a primary would survive a failover.

Any replica may be the one promoted, so the write is safe once *every* replica has it. A count of those now connected
does not show that: in a manual failover the promoted replica simply leaves, while the old primary goes on taking
writes and its other replicas go on acknowledging them. So whenever a replica is missing, the supervisors are asked,
after the write, whether a failover has begun. If none has, a later one starts from replicas that hold the write.
"""

import asyncio
import logging
import time
from typing import Any, NamedTuple, Protocol

from redmq_server.store.link.connection import Command, Connection, LinkError, parse_info
from redmq_server.store.link.slots import absent_key
from redmq_server.store.link.url import Address

log = logging.getLogger(__name__)

# How long confirms wait for a replica that is connected but silent. Sentinel never promotes one silent for longer.
STRAGGLER_SECONDS = 5.0
WAIT_MILLISECONDS = 250
POLL_SECONDS = 0.02

# From Redis 7.2, WAIT covers only what its own connection wrote, and a repeated call may write nothing. This writes
# and leaves no trace. It deletes first because Redis lets a script that has already written go on past maxmemory.
NUDGE = (
    "redis.set_repl(redis.REPL_REPLICA) "
    "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '') return redis.call('DEL', KEYS[1])"
)
INFO = ("INFO", "replication")


class Supervisors(Protocol):
    """Whoever would carry out a failover, or know of one."""

    # How long they may take to notice that a primary is cut off.
    detection_seconds: float

    async def vouch_for(self, primary: Address) -> bool:
        """Whether, at some time after this call began, it was the primary and no failover had begun."""

    async def could_promote(self, primary: Address) -> bool:
        """Whether they see any replica of it alive."""


class Replication(NamedTuple):
    """A server's own account of its replication."""

    primary: bool
    history: str
    offset: int
    # How far each replica has acknowledged, leaving out any that is still taking its first copy.
    acknowledged: dict[Address, int]

    @classmethod
    def parse(cls, reply: Any) -> "Replication":
        info = parse_info(reply)
        acknowledged = {}
        for index in range(int(info.get("connected_slaves", 0))):
            fields = dict(field.partition("=")[::2] for field in info.get(f"slave{index}", "").split(","))
            if fields.get("state") == "online" and int(fields.get("offset", 0)):
                acknowledged[Address(fields["ip"], int(fields["port"]))] = int(fields["offset"])
        offset = int(info.get("master_repl_offset", 0))
        return cls(info.get("role", "master") == "master", info.get("master_replid", ""), offset, acknowledged)


class Replicas:
    """The replicas of one primary."""

    def __init__(self, primary: Address, supervisors: Supervisors) -> None:
        # How many the supervisors know of, dead or alive.
        self.known = 0
        self._primary = primary
        self._supervisors = supervisors
        self._keeping_up: int | None = None
        self._stragglers: set[Address] = set()
        self._secured_offset = 0
        self._alone_since: float | None = None

    def commands(self, key: bytes) -> list[Command]:
        """What to send after the writes, in their pipeline. `secure` takes the replies."""
        count = self.known if self._keeping_up is None else self._keeping_up
        return [("EVAL", NUDGE, 1, absent_key(key)), INFO, ("WAIT", count, WAIT_MILLISECONDS)]

    async def secure(self, connection: Connection, nudged: Any, info: Any, count: Any) -> None:
        """Return once the writes are safe. `LinkError` means that they may be on a deposed primary."""
        written = Replication.parse(info)
        if not isinstance(info, bytes):
            raise LinkError(f"{self._primary}: cannot see its replicas ({info})")
        everyone = max(self.known, len(written.acknowledged))
        if written.primary and nudged == 1 and isinstance(count, int) and count >= everyone:
            self._stragglers.clear()
            self._note(everyone, written.offset)
            return

        deadline = time.monotonic() + STRAGGLER_SECONDS
        while True:
            now = Replication.parse(await connection.ask(*INFO))
            if not now.primary or now.history != written.history:
                raise LinkError(f"{self._primary}: it is no longer the primary")
            holding = self._holding(now.acknowledged, written.offset, deadline)
            if holding is not None and await self._enough(holding, max(self.known, len(now.acknowledged))):
                self._note(holding, written.offset)
                return
            await asyncio.sleep(POLL_SECONDS)

    def _holding(self, acknowledged: dict[Address, int], offset: int, deadline: float) -> int | None:
        """How many replicas have reached `offset`, or None while one that is worth waiting for has not."""
        self._stragglers = {each for each in self._stragglers if acknowledged.get(each, offset) < self._secured_offset}
        behind = {each for each, reached in acknowledged.items() if reached < offset}
        if not behind <= self._stragglers and time.monotonic() < deadline:
            return None
        self._stragglers |= behind
        return len(acknowledged) - len(behind)

    async def _enough(self, holding: int, everyone: int) -> bool:
        if holding >= everyone:
            return True
        if not await self._supervisors.vouch_for(self._primary):
            raise LinkError(f"{self._primary}: a replica is missing, and a failover may be under way")
        if holding:
            return True
        # No replica has the write. One that is alive may be about to attach, or about to be promoted because the
        # primary is the one cut off. Either shows within the supervisors' detection time.
        if self._alone_since is None:
            self._alone_since = time.monotonic()
        if time.monotonic() - self._alone_since > self._supervisors.detection_seconds:
            return True
        return not await self._supervisors.could_promote(self._primary)

    def _note(self, holding: int, offset: int) -> None:
        before = self.known if self._keeping_up is None else self._keeping_up
        if holding < before:
            risk = "" if holding else "; until one is back, confirmed messages are on that server alone"
            log.warning("Redis at %s is down to %d replicas in step%s", self._primary, holding, risk)
        elif holding > before:
            log.info("Redis at %s has %d replicas in step", self._primary, holding)
        self._keeping_up = holding
        self._secured_offset = offset
        if holding:
            self._alone_since = None
