"""Keeps sentinels from promoting a replica that lacks confirmed writes.

A sentinel cannot be told to pass over one replica, so automatic failover is paused instead, by a quorum that cannot
be met: the real one plus `QUORUM_STEP` for each stale replica. The sentinels keep that number on disk, so it outlasts
the brokers, and any broker can read it and take it back.

A sentinel that cannot be reached keeps its quorum, and the others would still vote for it. While there is one, they
also get a `down-after-milliseconds` that never passes, so that it finds too few to agree that the primary is down.
"""

import asyncio
import logging
from collections.abc import Collection, Set

from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.replicas import STRAGGLER_SECONDS
from redmq_server.store.redis.replication import Replication, caught_up
from redmq_server.store.redis.sentinels import Sentinels, View, newest
from redmq_server.store.redis.url import Address

log = logging.getLogger(__name__)

QUORUM_STEP = 1000
NEVER_MILLISECONDS = 10**12
# Sentinel promotes no replica that has left its pings unanswered for this long.
SILENT_MILLISECONDS = 5000


class SentinelFence:
    def __init__(self, sentinels: Sentinels, servers: ProbePool) -> None:
        self._sentinels = sentinels
        self._servers = servers
        self._turn = asyncio.Lock()
        # How many replicas this broker has left behind, which it insists on if another lifts the fence too early.
        self._stale = 0
        self._stale_since_review = 0

    async def exclude(self, primary: Address, state: Replication, missing: Set[Address]) -> None:
        async with self._turn:
            views = await self._sentinels.views()
            _check_undisputed(views.values(), primary)
            stale = len(missing - _never_promoted(views.values()))
            if stale and not _fenced(views.values(), stale):
                heard = sum(view.silent_milliseconds < STRAGGLER_SECONDS * 1000 for view in views.values())
                if 2 * heard < newest(views.values()).group_size:
                    raise LinkError(f"{primary}: a replica is missing, and the sentinels have lost touch with it")
                await self._set(views, max(stale, *map(_stale_count, views.values())))
                # A failover may have begun just before.
                views = await self._sentinels.views()
                _check_undisputed(views.values(), primary)
                if not _fenced(views.values(), stale):
                    raise LinkError(f"{primary}: a replica is missing, and its failover cannot be paused")
            self._stale = max(self._stale, stale)
            self._stale_since_review = max(self._stale_since_review, stale)

    async def review(self) -> None:
        """Lower the fence as far as is safe, and extend it to the sentinels that have come back."""
        self._stale_since_review = 0
        views = await self._sentinels.views()
        stale = max(self._stale, *map(_stale_count, views.values()))
        if not stale:
            return
        primary = newest(views.values()).primary
        replicas = candidates(views.values(), primary)
        if (whole := await caught_up(self._servers, primary, replicas)) is not None:
            stale = min(stale, len(replicas - whole))
        if all(_is_down(view) and _would_choose_well(view, stale) for view in views.values()):
            stale = 0
        async with self._turn:
            self._stale = max(min(self._stale, stale), self._stale_since_review)
            await self._set(views, max(stale, self._stale))

    async def _set(self, views: dict[Address, View], stale: int) -> None:
        some_away = len(views) < max(view.group_size for view in views.values())
        changes = []
        for address, view in views.items():
            settings = {
                "quorum": _quorum(view) + stale * QUORUM_STEP,
                "down-after-milliseconds": _down_after(view) + (NEVER_MILLISECONDS if stale and some_away else 0),
            }
            if any(int(view.state[name]) != value for name, value in settings.items()):
                changes.append(self._sentinels.configure(address, settings))
        await asyncio.gather(*changes)
        paused = any(map(_stale_count, views.values()))
        if stale and not paused:
            log.warning("Automatic failover of %r is paused until its replicas have caught up", self._sentinels.name)
        elif paused and not stale:
            log.info("Automatic failover of %r is on again", self._sentinels.name)


def candidates(views: Collection[View], primary: Address) -> set[Address]:
    """Every server that one of these sentinels might promote, now or once it has heard of the last failover."""
    known = {address for view in views for address in (view.primary, *view.replicas)}
    known |= {Address(view.state["ip"], int(view.state["port"])) for view in views}
    return known - {primary} - _never_promoted(views)


def _never_promoted(views: Collection[View]) -> set[Address]:
    ranks = [(address, each["slave-priority"]) for view in views for address, each in view.replicas.items()]
    return {address for address, rank in ranks if rank == "0"} - {address for address, rank in ranks if rank != "0"}


def _check_undisputed(views: Collection[View], primary: Address) -> None:
    latest = newest(views)
    agreeing = [view for view in views if view.primary == primary]
    # Only the sentinel that was given a manual failover knows of it at first, so one voice against is enough.
    if latest.primary != primary or any(view.failing_over for view in agreeing):
        raise LinkError(f"{primary}: a replica is missing, and a failover is under way")
    if 2 * sum(not _is_down(view) for view in agreeing) < latest.group_size:
        raise LinkError(f"{primary}: a replica is missing, and too few sentinels vouch for the primary")


def _fenced(views: Collection[View], stale: int) -> bool:
    if any(_stale_count(view) < stale for view in views):
        return False
    away = max(view.group_size for view in views) - len(views)
    could_agree = away + sum(int(view.state["down-after-milliseconds"]) < NEVER_MILLISECONDS for view in views)
    return away <= 0 or could_agree < min(map(_quorum, views))


def _would_choose_well(view: View, stale: int) -> bool:
    """Among more replicas than are stale, the one that is furthest on has every confirmed write."""
    eligible = [
        (int(each["slave-priority"]), -int(each["slave-repl-offset"]))
        for each in view.replicas.values()
        if each["flags"] == "slave"
        and each["slave-priority"] != "0"
        and max(int(each["last-ok-ping-reply"]), int(each["info-refresh"])) < SILENT_MILLISECONDS
    ]
    # One that has restarted does not know how far it got. It may be the stale one, or the only one that is not.
    offsets = [offset for _, offset in eligible if -offset > 1]
    return len(offsets) > stale and min(eligible)[1] == min(offsets)


def _stale_count(view: View) -> int:
    return int(view.state["quorum"]) // QUORUM_STEP


def _quorum(view: View) -> int:
    return int(view.state["quorum"]) % QUORUM_STEP


def _down_after(view: View) -> int:
    return int(view.state["down-after-milliseconds"]) % NEVER_MILLISECONDS


def _is_down(view: View) -> bool:
    # The flag is no guide while `down-after-milliseconds` is raised. Pings are up to a second apart.
    return view.silent_milliseconds > _down_after(view) + 1000
