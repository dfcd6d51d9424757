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

from redmq_server.store.redis.connection import Command, Connection, LinkError, parse_info
from redmq_server.store.redis.slots import absent_key
from redmq_server.store.redis.url import Address

log = logging.getLogger(__name__)

# How long confirms wait for a replica that is connected but silent. Sentinel never promotes one silent for longer.
STRAGGLER_SECONDS = 5.0
# A replica that was left behind is waited for again once it is about this close. Unasked, it reports each second.
IN_STEP_SECONDS = 2.0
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

    async def vouch_for(self, primary: Address, history: str) -> bool:
        """Whether, at some time after this call began, it was the primary and no failover had begun.

        `history` is its replication id, which tells it from another server at the same address.
        """

    async def could_promote(self, primary: Address) -> bool:
        """Whether they see any replica of it alive."""


class Replication(NamedTuple):
    """A server's own account of its replication."""

    primary: bool
    history: str
    offset: int
    # How many replicas are connected, and how far each has acknowledged once it has been sent its first copy.
    attached: int
    acknowledged: dict[Address, int]

    @classmethod
    def parse(cls, reply: Any) -> "Replication":
        info = parse_info(reply)
        lines = (info.get(f"slave{index}", "") for index in range(int(info.get("connected_slaves", 0))))
        entries = (dict(field.partition("=")[::2] for field in line.split(",")) for line in lines)
        # A backup, such as `redis-cli --rdb`, poses as a replica that listens on no port.
        replicas = [entry for entry in entries if entry.get("port", "0") != "0"]
        return cls(
            info.get("role", "master") == "master",
            info.get("master_replid", ""),
            int(info.get("master_repl_offset", 0)),
            len(replicas),
            {Address(r["ip"], int(r["port"])): int(r.get("offset", 0)) for r in replicas if r.get("state") == "online"},
        )


class Pace:
    """The offset that a replica must have reached to be worth waiting for: about what was confirmed a moment ago."""

    def __init__(self, history: str) -> None:
        self.history = history
        self.offset = 0
        self._next_offset = 0
        self._next_time = 0.0

    def confirmed(self, offset: int) -> None:
        if (now := time.monotonic()) >= self._next_time:
            self.offset = max(self.offset, self._next_offset)
            self._next_offset, self._next_time = offset, now + IN_STEP_SECONDS


class Replicas:
    """The replicas of one primary."""

    def __init__(self, primary: Address, supervisors: Supervisors) -> None:
        # How many the supervisors know of, dead or alive.
        self.known = 0
        # False spares each commit the look for replicas, where there are none and the topology keeps watch for one.
        self.possible = True
        self._primary = primary
        self._supervisors = supervisors
        self._last_holding: int | None = None
        self._pace = Pace("")
        self._alone_since: float | None = None

    @property
    def _in_step(self) -> int:
        return self.known if self._last_holding is None else self._last_holding

    def commands(self, key: bytes) -> list[Command]:
        """What to send after the writes, in their pipeline. `secure` takes the replies."""
        return [INFO, ("EVAL", NUDGE, 1, absent_key(key)), ("WAIT", self._in_step, WAIT_MILLISECONDS)]

    async def secure(self, connection: Connection, info: Any, nudged: Any, count: Any) -> None:
        """Return once the writes are safe. `LinkError` means that they may be on a deposed primary."""
        if not isinstance(info, bytes):
            raise LinkError(f"{self._primary}: cannot see its replicas ({info})")
        written = Replication.parse(info)
        if written.history != self._pace.history:
            self._pace = Pace(written.history)
        holding = max(self.known, len(written.acknowledged))
        if not (written.primary and nudged == 1 and isinstance(count, int) and count >= holding):
            holding = await self._secure_slowly(connection, written)
        self._pace.confirmed(written.offset)
        self._note(holding)

    async def _secure_slowly(self, connection: Connection, written: Replication) -> int:
        deadline = time.monotonic() + STRAGGLER_SECONDS
        while True:
            now = Replication.parse(await connection.ask(*INFO))
            if not now.primary or now.history != written.history:
                raise LinkError(f"{self._primary}: it is no longer the primary")
            if time.monotonic() > deadline:
                self._pace.offset = max(self._pace.offset, written.offset)
            offsets = now.acknowledged.values()
            holding = sum(offset >= written.offset for offset in offsets)
            awaited = any(self._pace.offset <= offset < written.offset for offset in offsets)
            if not awaited and await self._enough(holding, max(self.known, len(offsets))):
                return holding
            await asyncio.sleep(POLL_SECONDS)

    async def _enough(self, holding: int, everyone: int) -> bool:
        if holding >= everyone:
            return True
        if not await self._supervisors.vouch_for(self._primary, self._pace.history):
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

    def _note(self, holding: int) -> None:
        if holding < self._in_step:
            risk = "" if holding else "; until one is back, confirmed messages are on that server alone"
            log.warning("Replicas in step with Redis at %s: %d%s", self._primary, holding, risk)
        elif holding > self._in_step:
            log.info("Replicas in step with Redis at %s: %d", self._primary, holding)
        self._last_holding = holding
        if holding:
            self._alone_since = None
