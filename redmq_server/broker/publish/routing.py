"""Giving each send of a batch a route or a refusal: asking handlers, checking permissions, and creating channels."""

import asyncio
import logging
from typing import cast

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Invalid, RedMQError, Unroutable
from redmq_client.protocol.names import join_address
from redmq_server.broker.publish.batch import BROKEN, KEEP, MAX_REROUTES, NOWHERE, Batch
from redmq_server.broker.publish.copies import take_copies
from redmq_server.broker.publish.merging import Merger
from redmq_server.clock import Clock
from redmq_server.model.records import UNROUTABLE, Change, ChannelRecord
from redmq_server.model.sending import Route
from redmq_server.topology.sync import Topology

log = logging.getLogger(__name__)

_KEPT = Route((KEEP,))

# The channels that must be created, each with the first send that reaches it.
Missing = dict[str, int]


class BatchRouter:
    def __init__(self, topology: Topology, wait_seconds: float, clock: Clock) -> None:
        self._topology = topology
        self._wait_seconds = wait_seconds
        self._clock = clock
        self.route_with_others = Merger(topology).add

    @property
    def epoch(self) -> int:
        return self._topology.epoch

    def route(self, batch: Batch) -> bool:
        """Route what can be routed without waiting. If that is not all, call `route_slowly` next."""
        if batch.deletions is not None and not batch.outcomes:
            return False
        try:
            self._find(batch)
            return _accept_plain(batch) or (None not in batch.found and not accept(batch))
        except Exception as fault:
            _refuse_all(batch, fault)
            return True

    async def route_slowly(self, batch: Batch) -> None:
        """Wait for deletions, run the handlers that may block, and create the channels that are missing."""
        try:
            if batch.deletions is not None and not batch.outcomes:
                await self._wait_for_deletions(batch)
                self._find(batch)
            if None in batch.found:
                await batch.find_other_routes()
            while missing := not _accept_plain(batch) and accept(batch):
                await self._create(batch, missing)
        except Exception as fault:
            _refuse_all(batch, fault)

    def _find(self, batch: Batch) -> None:
        batch.forget_routes(self._topology.epoch)
        batch.found = batch.find_routes()

    async def _wait_for_deletions(self, batch: Batch) -> None:
        deletions, batch.deletions = batch.deletions or [], None
        await self._clock.wait(asyncio.gather(*deletions, return_exceptions=True), self._wait_seconds / MAX_REROUTES)
        await asyncio.shield(self._topology.request_sync())

    async def _create(self, batch: Batch, missing: Missing) -> None:
        vhost = batch.vhost
        made: list[str] = []

        def decide() -> Change | None:
            self._topology.cache.require_current(vhost)
            made[:] = [name for name in missing if name not in vhost.channels]
            vhost.require_room(made)
            return Change(put=[ChannelRecord(vhost.name, name) for name in made]) if made else None

        try:
            await self._topology.change(decide, patient=True)
        except RedMQError as error:
            for at, route in enumerate(batch.found):
                if isinstance(route, Route) and any(target.name in missing for target in route.targets or (KEEP,)):
                    batch.found[at] = error
            return
        for name in made:
            if name != UNROUTABLE:
                batch.created[missing[name]] = (*batch.created.get(missing[name], ()), name)


def _refuse_all(batch: Batch, fault: Exception) -> None:
    log.error("Sends could not be routed", exc_info=fault)
    batch.routes = [NOWHERE] * len(batch.sends)
    batch.decided = {at: batch.earlier.get(at, BROKEN) for at in range(len(batch.sends))}


def _accept_plain(batch: Batch) -> bool:
    """Accept the routes if they all lead to one channel that exists, and there is nothing more to check."""
    found, route = batch.found, batch.found[0]
    if not isinstance(route, Route) or len(route.targets) != 1 or route.taps or found.count(route) != len(found):
        return False
    name, live, _, _, address, copy = route.targets[0]
    if live or address or batch.has_options or batch.dead_letters or batch.created or name not in batch.vhost.channels:
        return False
    if batch.permissions and not batch.permissions.sends_anywhere:
        return False
    batch.routes, batch.decided, batch.only_channel = cast(list[Route], found), {}, name
    if copy:
        batch.only_copies = [changed.copies[copy - 1] for changed in batch.changed.values()]
    return True


def accept(batch: Batch) -> Missing:
    """Turn what handlers found into routes and refusals, unless channels must be created first."""
    return {} if take_copies(batch) and _accept_plain(batch) else _accept_routes(batch)


def _accept_routes(batch: Batch) -> Missing:
    restricted = batch.permissions is not None and not batch.permissions.sends_anywhere
    distinct = dict.fromkeys(batch.found)
    batch.decided = {}
    if restricted or batch.has_options or not all(isinstance(route, Route) and route.targets for route in distinct):
        misses: dict[tuple[str, str], Unroutable] = {}
        routes = [_accept(batch, at, restricted, misses) for at in range(len(batch.found))]
        batch.decided |= batch.earlier
        distinct = dict.fromkeys(routes)
    else:
        routes = cast(list[Route], batch.found)
    channels, missing = batch.vhost.channels, {}
    for route in cast(dict[Route, None], distinct):
        batch.width = max(batch.width, len(route.targets) + len(route.taps))
        for target in route.targets:
            if target.create and not target.live and target.name not in channels:
                missing[target.name] = len(routes)
    if not missing:
        batch.routes = routes
        return missing
    # A new channel goes on the receipt of the first send that reaches it.
    for at, route in enumerate(routes):
        for target in route.targets:
            if not target.live and missing.get(target.name, 0) > at:
                missing[target.name] = at
    return missing


def _accept(batch: Batch, at: int, restricted: bool, misses: dict[tuple[str, str], Unroutable]) -> Route:
    send, found = batch.sends[at], batch.found[at]
    try:
        if not isinstance(found, Route):
            raise found if isinstance(found, RedMQError) else BROKEN
        if restricted and batch.permissions:
            batch.permissions.require_route(found, send.exchange)
        if send.extras and (send.extras.delay or send.extras.at) and any(target.live for target in found.targets):
            raise Invalid("a message for a broadcast cannot be delayed, since a broadcast stores nothing")
    except RedMQError as error:
        batch.decided[at] = error.with_traceback(None)
        return NOWHERE
    if found.targets:
        return found
    if send.extras and not send.extras.mandatory:
        return Route((KEEP,), found.taps) if found.taps else _KEPT
    address = (send.exchange, send.key)
    if address not in misses:
        misses[address] = _unroutable(batch, send)
    batch.decided[at] = misses[address]
    return found


def _unroutable(batch: Batch, send: Send) -> Unroutable:
    permissions, miss = batch.permissions, None
    # The nearest binding can be anyone's.
    if permissions and permissions.may("read", send.exchange) and permissions.sees_everything:
        miss = batch.vhost.router.nearest_miss(send, permissions.user)
    text = f"{join_address(send.exchange, send.key)!r} has no destination"
    return Unroutable(f"{text}: {miss}" if miss else text)
