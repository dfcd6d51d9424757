"""This broker's lease, and its watch on the others'.

Time is counted in this broker's own prompt renewals, never on a clock. So while Redis is paused or away no lease
runs down, and nobody's messages are taken from them.
"""

import logging
import math
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from redmq_client.protocol.errors import RedMQError
from redmq_server.clock import Clock
from redmq_server.store import keys, leases
from redmq_server.store.leases import Lease, Renewal
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal

log = logging.getLogger(__name__)

BEATS_PER_LEASE = 8
# A broker that is alive has connected again long before this many beats.
BEATS_DISCONNECTED = 2


@dataclass
class Silence:
    """How long another broker's lease has stayed the same."""

    lease: Lease
    # It was renewed after this time, on the monotonic clock.
    after: float = -math.inf
    beats: int = 0
    # Of those, the latest in a row in which Redis had no connection from it.
    disconnected: int = 0

    @property
    def is_fatal(self) -> bool:
        return self.beats >= BEATS_PER_LEASE or self.disconnected >= BEATS_DISCONNECTED


class LeaseKeeper:
    def __init__(
        self, link: Link, node: str, seconds: float, timeout: RedisTimeout, redis_clock: RedisClock, clock: Clock
    ) -> None:
        self._link = link
        self._node = node
        self._interval = seconds / BEATS_PER_LEASE
        self._timeout = timeout
        self._redis_clock = redis_clock
        self._clock = clock
        self._machine = _machine()
        self._beat = 0
        self._silences: dict[str, Silence] = {}
        self.leases: dict[str, Lease] = {}
        # At each beat, with the topology's version.
        self.renewed: Signal[bytes] = Signal()
        # This broker's own lease had ended, and it has taken a new one.
        self.lapsed: Signal[*tuple[()]] = Signal()
        # Another broker's lease has ended.
        self.departed: Signal[*tuple[()]] = Signal()

    async def join(self, *, alone: bool) -> None:
        """Take a lease, and end those of brokers that are known to be dead: with `alone`, all the others."""
        await self._renew(join=True)
        dead = {
            node: lease
            for node, lease in self.leases.items()
            if node != self._node and (alone or (lease.machine == self._machine and _has_exited(lease.pid)))
        }
        if dead:
            await self._renew(revoke=dead)
        self._redis_clock.interrupt()

    async def leave(self) -> None:
        await leases.renew(self._link, self._node, None, join=False, revoke={})

    async def find_dead(self, nodes: set[str]) -> set[str]:
        """Those of `nodes` that hold no lease. One may have joined a moment ago, so this asks Redis."""
        if nodes - self.leases.keys():
            await self._renew()
        return nodes - self.leases.keys()

    async def keep(self) -> None:
        """Renew for ever."""
        self._silences = {node: Silence(lease) for node, lease in self.leases.items()}
        last = self._clock.monotonic()
        while True:
            await self._clock.sleep(self._interval)
            try:
                renewal = await self._renew()
                if not renewal.held:
                    await self._renew(join=True)
                before, last = last, self._timeout.heard
                prompt = last - before < 2 * self._interval
                known = set(self._silences)
                await self._watch_others(prompt, before)
            except RedMQError as error:
                log.warning("Could not renew this broker's lease: %s", error)
                continue
            if not renewal.held:
                self.lapsed.emit()
            if known - self.leases.keys():
                self.departed.emit()
            self.renewed.emit(renewal.version)

    async def _watch_others(self, prompt: bool, last_beat: float) -> None:
        before, self._silences = self._silences, {}
        for node, lease in list(self.leases.items()):
            unchanged = node in before and before[node].lease == lease
            silence = self._silences[node] = before[node] if unchanged else Silence(lease, last_beat)
            if unchanged and prompt:
                silence.beats += 1
                silence.disconnected = silence.disconnected + 1 if await self._is_disconnected(node, silence) else 0
            else:
                # Redis was slow or away, which is nobody's fault, and may have closed everyone's connections.
                silence.disconnected = 0
        if dead := {node: silence.lease for node, silence in self._silences.items() if silence.is_fatal}:
            await self._renew(revoke=dead)
            self._silences = {node: silence for node, silence in self._silences.items() if node in self.leases}

    async def _is_disconnected(self, node: str, silence: Silence) -> bool:
        inbox = keys.inbox(self._link.database, node).encode()
        return await self._link.count_subscribers(inbox, self._clock.monotonic() - silence.after) == 0

    async def _renew(self, *, join: bool = False, revoke: dict[str, Lease] | None = None) -> Renewal:
        self._beat += 1
        asked = self._clock.monotonic()
        lease = Lease(self._machine, os.getpid(), self._beat)
        renewal = await leases.renew(self._link, self._node, lease, join=join, revoke=revoke or {})
        # First, while this renewal still counts as late if it was.
        self._redis_clock.observe(renewal.time, self._clock.monotonic() - asked)
        self.leases, self._timeout.heard = renewal.leases, self._clock.monotonic()
        return renewal


def _machine() -> str:
    """Names the space in which this process's id means something."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _has_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
