"""Keeps sentinels from promoting a replica that lacks confirmed writes.

A sentinel cannot be told to pass over one replica, so automatic failover is paused instead, by a quorum that cannot
be met. Its last three digits are the real quorum, and the rest say which replicas are stale. The sentinels keep that
number on disk, so it outlasts the brokers, and any broker can take it back: when those replicas have caught up, or
when the primary is down and the sentinels would choose another.

A sentinel that cannot be reached keeps its quorum, and the others would still vote for it. While there is one, they
also get a `down-after-milliseconds` that never passes, so that it finds too few to agree that the primary is down.
"""

import asyncio
import functools
import itertools
import logging
import operator
import zlib
from collections.abc import Collection, Iterable, Set

from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.probes import ProbePool
from redmq_server.store.redis.replicas import STRAGGLER_SECONDS
from redmq_server.store.redis.replication import Replication, caught_up
from redmq_server.store.redis.sentinels import Sentinels, View, newest
from redmq_server.store.redis.url import Address

log = logging.getLogger(__name__)

QUORUM_STEP = 1000
# A replica's mark is three bits of the 21 that fit in a quorum, which is a 32-bit integer.
MARKS = list(itertools.combinations(range(21), 3))
NEVER_MILLISECONDS = 10**12
# Sentinel promotes no replica that has left its pings unanswered for this long.
SILENT_MILLISECONDS = 5000


class SentinelFence:
    def __init__(self, sentinels: Sentinels, servers: ProbePool) -> None:
        self._sentinels = sentinels
        self._servers = servers
        self._turn = asyncio.Lock()
        # The marks of the replicas that this broker knows to be stale. It puts them back after a failover, or if
        # another broker has taken them away too early.
        self._stale = 0
        self._stale_since_review = 0

    async def exclude(self, primary: Address, state: Replication, missing: Set[Address]) -> None:
        async with self._turn:
            views = await self._sentinels.views()
            _check_undisputed(views.values(), primary)
            stale = _marks(missing - _never_promoted(views.values()))
            if stale and not _fenced(views.values(), stale):
                heard = sum(view.silent_milliseconds < STRAGGLER_SECONDS * 1000 for view in views.values())
                if 2 * heard < newest(views.values()).group_size:
                    raise LinkError(f"{primary}: a replica is missing, and the sentinels have lost touch with it")
                await self._set(views, stale | _recorded(views.values()))
                # A failover may have begun just before.
                views = await self._sentinels.views()
                _check_undisputed(views.values(), primary)
                if not _fenced(views.values(), stale):
                    raise LinkError(f"{primary}: a replica is missing, and its failover cannot be paused")
            self._stale |= stale
            self._stale_since_review |= stale

    async def review(self, attached: Set[Address]) -> None:
        """Lower the fence as far as is safe, and extend it to the sentinels that have come back."""
        self._stale_since_review = 0
        views = await self._sentinels.views()
        if not (before := self._stale | _recorded(views.values())):
            return
        stale, primary = before, newest(views.values()).primary
        replicas = (candidates(views.values(), primary) | attached) - _never_promoted(views.values())
        if (whole := await caught_up(self._servers, primary, replicas)) is not None:
            stale = _marks(each for each in replicas - whole if _is_marked(each, before))
        async with self._turn:
            views = await self._sentinels.views()
            self._stale = stale | self._stale_since_review | (_recorded(views.values()) & ~before)
            may_fail_over = all(_is_down(view) and _would_choose_well(view, self._stale) for view in views.values())
            await self._set(views, 0 if may_fail_over else self._stale)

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
        paused = _recorded(views.values())
        if stale and not paused:
            log.warning(
                "A replica of %r is stale, so the sentinels now fail over only when RedMQ lets them",
                self._sentinels.name,
            )
        elif paused and not stale:
            log.info("The sentinels are free to fail over %r again", self._sentinels.name)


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
    if any(stale & ~_recorded([view]) for view in views):
        return False
    away = max(view.group_size for view in views) - len(views)
    could_agree = away + sum(int(view.state["down-after-milliseconds"]) < NEVER_MILLISECONDS for view in views)
    return away <= 0 or could_agree < min(map(_quorum, views))


def _would_choose_well(view: View, stale: int) -> bool:
    """Whether the replica that this sentinel ranks first has every confirmed write."""
    ranks = {
        address: (int(each["slave-priority"]), -int(each["slave-repl-offset"]))
        for address, each in view.replicas.items()
        if each["flags"] == "slave"
        and each["slave-priority"] != "0"
        and int(each["last-ok-ping-reply"]) < SILENT_MILLISECONDS
    }
    # One that has no offset has not copied this primary since it started.
    whole = [rank for address, rank in ranks.items() if -rank[1] > 1 and not _is_marked(address, stale)]
    return bool(whole) and min(whole) == min(ranks.values())


def _marks(replicas: Iterable[Address]) -> int:
    """A Bloom filter of these replicas. Its rare errors make a sound replica look stale, and never the reverse."""
    places = (place for each in replicas for place in MARKS[zlib.crc32(str(each).encode()) % len(MARKS)])
    return sum(1 << place for place in set(places))


def _is_marked(replica: Address, marks: int) -> bool:
    return not _marks([replica]) & ~marks


def _recorded(views: Iterable[View]) -> int:
    return functools.reduce(operator.or_, (int(view.state["quorum"]) // QUORUM_STEP for view in views))


def _quorum(view: View) -> int:
    return int(view.state["quorum"]) % QUORUM_STEP


def _down_after(view: View) -> int:
    return int(view.state["down-after-milliseconds"]) % NEVER_MILLISECONDS


def _is_down(view: View) -> bool:
    # The flag is no guide while `down-after-milliseconds` is raised. Pings are up to a second apart.
    return view.silent_milliseconds > _down_after(view) + 1000
