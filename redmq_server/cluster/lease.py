"""This broker's lease, and its watch on the others'.

Time is counted in this broker's own prompt renewals, never on a clock. So while Redis is paused or away no lease
runs down, and nobody's messages are taken from them.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

from redmq_client.protocol.errors import RedMQError
from redmq_server.store import leases
from redmq_server.store.leases import Lease, Renewal
from redmq_server.store.redis import Link

log = logging.getLogger(__name__)

BEATS_PER_LEASE = 8


class LeaseKeeper:
    def __init__(self, link: Link, node: str, lease_seconds: float) -> None:
        self._link = link
        self._node = node
        self.interval = lease_seconds / BEATS_PER_LEASE
        self._machine = _machine()
        self._beat = 0
        self._silent_beats: dict[str, int] = {}
        self._clock_offset = 0.0
        self._last_stamp = 0
        self.leases: dict[str, Lease] = {}
        # When Redis last answered, on the monotonic clock.
        self.heard = time.monotonic()

    def stamp(self) -> int:
        """Redis's time in milliseconds. It never goes back."""
        self._last_stamp = max(self._last_stamp, int((time.time() + self._clock_offset) * 1000))
        return self._last_stamp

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

    async def leave(self) -> None:
        await leases.renew(self._link, self._node, None, join=False, revoke={})

    async def is_dead(self, nodes: set[str]) -> set[str]:
        """Those of `nodes` that hold no lease. One may have joined a moment ago, so this asks Redis."""
        if nodes - self.leases.keys():
            await self._renew()
        return nodes - self.leases.keys()

    async def keep(self, on_beat: Callable[[Renewal, bool], None]) -> None:
        """Renew for ever. `on_beat` also gets whether a broker has gone since the last beat."""
        before, last = dict(self.leases), time.monotonic()
        while True:
            await asyncio.sleep(self.interval)
            silent = {node: before[node] for node, beats in self._silent_beats.items() if beats >= BEATS_PER_LEASE}
            try:
                renewal = await self._renew(revoke=silent)
                if not renewal.held:
                    await self._renew(join=True)
            except RedMQError as error:
                log.warning("Could not renew this broker's lease: %s", error)
                continue
            prompt = self.heard - last < 2 * self.interval
            self._silent_beats = {
                node: self._silent_beats.get(node, 0) + 1 if prompt and before.get(node) == lease else 0
                for node, lease in self.leases.items()
            }
            departed = bool(before.keys() - self.leases.keys())
            before, last = dict(self.leases), self.heard
            on_beat(renewal, departed)

    async def _renew(self, *, join: bool = False, revoke: dict[str, Lease] | None = None) -> Renewal:
        self._beat += 1
        asked = time.monotonic()
        lease = Lease(self._machine, os.getpid(), self._beat)
        renewal = await leases.renew(self._link, self._node, lease, join=join, revoke=revoke or {})
        self.leases, self.heard = renewal.leases, time.monotonic()
        # Redis read its clock somewhere in the round trip. The offset moves only as far as that proves it must.
        least = renewal.time - time.time()
        self._clock_offset = min(max(self._clock_offset, least), least + self.heard - asked)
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
