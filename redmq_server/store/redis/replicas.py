"""Decides when a write on a primary would survive a failover.

Sentinel and Cluster promote the best replica that they can reach, which after a split may be any of them, however
stale. So a write is safe only once each replica either has it or is *fenced*: barred from promotion until it has
caught up. That a replica looks dead proves nothing, since it may come back just as the primary fails.
"""

import logging
from collections.abc import Set
from typing import Any, Protocol

from redmq_server.clock import Clock
from redmq_server.store.redis.base import Command
from redmq_server.store.redis.connection import Connection, LinkError
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.replication import INFO, Replication
from redmq_server.store.redis.url import Address

log = logging.getLogger(__name__)

# How long confirms wait for a replica before it is fenced. It is less than the time for which a send waits.
STRAGGLER_SECONDS = 3.0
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


class Fence(Protocol):
    async def exclude(self, primary: Address, state: Replication, missing: Set[Address]) -> None:
        """Make sure that no failover has begun, and that none will choose one of `missing`, or raise `LinkError`.

        A new fence goes up only around a primary that its supervisors have heard from in the last
        `STRAGGLER_SECONDS`. Otherwise it is the primary that is cut off, and the failover should go ahead.
        """


class Pace:
    """The offset that a replica must have reached to be worth waiting for: about what was confirmed a moment ago."""

    def __init__(self, history: str) -> None:
        self.history = history
        self.offset = 0
        self._next_offset = 0
        self._next_time = 0.0

    def confirmed(self, offset: int, now: float) -> None:
        if now >= self._next_time:
            self.offset = max(self.offset, self._next_offset)
            self._next_offset, self._next_time = offset, now + IN_STEP_SECONDS


class Replicas:
    """The replicas of one primary."""

    def __init__(self, primary: Address, fence: Fence, servers: ProbePool, clock: Clock) -> None:
        # Those that could be promoted, dead or alive, and those that the primary last listed as connected.
        self.candidates: Set[Address] = frozenset()
        self.attached: Set[Address] = frozenset()
        # False spares each commit the look for replicas, where there are none and the deployment keeps watch for one.
        self.possible = True
        # The primary's `min-replicas-to-write`. Redis itself counts a replica for ten seconds after it falls silent.
        self.minimum = 0
        self._primary = primary
        self._fence = fence
        self._servers = servers
        self._clock = clock
        self._pace = Pace("")
        self._in_step: int | None = None
        self._missing_since: dict[Address, float] = {}
        self._left_behind: set[Address] = set()
        # The candidates and the connected replicas when the ones were last seen to be the others under other names.
        self._aliases: tuple[Set[Address], Set[Address]] | None = None

    @property
    def addresses(self) -> Set[Address]:
        return self.candidates | self.attached

    def commands(self, spare_key: bytes) -> list[Command]:
        """What to send after the writes, in their pipeline. `secure` takes the replies."""
        awaited = len(self.candidates) if self._in_step is None else self._in_step
        return [INFO, ("EVAL", NUDGE, 1, spare_key), ("WAIT", awaited, WAIT_MILLISECONDS)]

    async def secure(self, connection: Connection, info: Any, nudged: Any, count: Any) -> int:
        """Once the writes are safe, return how many replicas have them. `LinkError` means that they may not be."""
        if not isinstance(info, bytes):
            raise LinkError(f"{self._primary}: cannot see its replicas ({info})")
        written = Replication.parse(info)
        if written.history != self._pace.history:
            self._pace = Pace(written.history)
        attached = written.acknowledged.keys()
        complete = self.candidates <= attached or self._aliases == (self.candidates, attached)
        holding = len(attached)
        if written.primary and complete and nudged == 1 and type(count) is int and count >= max(holding, self.minimum):
            if self._missing_since:
                self._note_missing(set())
        else:
            holding = await self._secure_slowly(connection, written)
        self._pace.confirmed(written.offset, self._clock.monotonic())
        if self._in_step is not None and holding != self._in_step:
            level = logging.WARNING if holding < self._in_step else logging.INFO
            log.log(level, "Replicas in step with Redis at %s: %d", self._primary, holding)
        self._in_step = holding
        return holding

    async def _secure_slowly(self, connection: Connection, written: Replication) -> int:
        while True:
            state = Replication.parse(await connection.ask(*INFO))
            if not state.primary or state.history != written.history:
                raise LinkError(f"{self._primary}: it is no longer the primary")
            holders = state.holders(written.offset)
            missing = await self._missing(written, state, holders)
            for address in self._left_behind & state.holders(self._pace.offset):
                self._left_behind.remove(address)
                del self._missing_since[address]
            self._note_missing(missing)
            now = self._clock.monotonic()
            if all(now - since >= STRAGGLER_SECONDS for since in self._missing_since.values()):
                break
            await self._clock.sleep(POLL_SECONDS)
        if len(holders) < self.minimum:
            raise LinkError(f"{self._primary}: fewer replicas have a write than its `min-replicas-to-write`")
        if missing:
            await self._fence.exclude(self._primary, state, missing)
            if newly := missing - self._left_behind:
                log.warning("Confirms no longer wait for the Redis replica at %s", ", ".join(map(str, sorted(newly))))
                self._pace.offset = max(self._pace.offset, written.offset)
                # Another lane may have heard from one of them meanwhile.
                self._left_behind |= newly & self._missing_since.keys()
        return len(holders)

    async def _missing(self, written: Replication, state: Replication, holders: set[Address]) -> set[Address]:
        candidates, attached = self.candidates, set(state.acknowledged)
        missing = attached.union(candidates) - holders
        # Behind NAT, or with host names, a primary lists a replica under another address than the supervisors do.
        if (unlisted := candidates - attached) and holders - candidates:
            answers = await self._servers.ask(unlisted, INFO)
            missing -= {address for address, [info] in answers.items() if Replication.parse(info).follows(written)}
            if not missing and len(attached) >= len(candidates):
                self._aliases = candidates, attached
        return missing

    def _note_missing(self, missing: set[Address]) -> None:
        now = self._clock.monotonic()
        self._missing_since = {address: self._missing_since.get(address, now) for address in missing}
        self._left_behind &= missing
