"""Routing the small batches of many connections as one, so that they share the fixed cost of a batch.

This takes only what is sure: sends that are valid, have no options, and whose cached route is one channel. Any other
batch is left as it came, and its sender routes it alone.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable

from redmq_server.broker.publish.batch import Batch
from redmq_server.broker.publish.validation import ValidatedSends
from redmq_server.model.sending import is_amqp
from redmq_server.topology.sync import Topology

# A larger batch has repaid its fixed cost by itself.
MOST_SENDS = 8


class Merger:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._waiting: list[tuple[Batch, Callable[[Batch], None]]] = []

    def add(self, batch: Batch, then: Callable[[Batch], None]) -> None:
        """Once the sockets that are ready have been read, route it if that is simple. In any case call `then`."""
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._route)
        self._waiting.append((batch, then))

    def _route(self) -> None:
        waiting, self._waiting = self._waiting, []
        alike: defaultdict[object, list[Batch]] = defaultdict(list)
        for batch, _ in waiting:
            if batch.permissions and batch.epoch < 0:
                alike[batch.vhost, batch.permissions.user, is_amqp(batch.sends[0])].append(batch)
        for batches in alike.values():
            if len(batches) > 1:
                # A fault comes up again when each is routed alone, and is answered then.
                with contextlib.suppress(Exception):
                    self._route_together(batches)
        for batch, then in waiting:
            then(batch)

    def _route_together(self, batches: list[Batch]) -> None:
        vhost, permissions, epoch = batches[0].vhost, batches[0].permissions, self._topology.epoch
        if not (permissions and permissions.sends_anywhere):
            return
        validated = ValidatedSends(
            [send for batch in batches for send in batch.sends], vhost, permissions, vhost.router.limits
        )
        if validated.refusals or validated.has_options or validated.grouped:
            return
        found = vhost.router.cached_routes(validated.sends)
        channels = {route: route.only_channel for route in set(found) if route}
        stop = 0
        for batch in batches:
            start, stop = stop, stop + len(batch.sends)
            route = found[start]
            if route and channels[route] in vhost.channels and found[start:stop].count(route) == stop - start:
                batch.found, batch.routes = [route] * (stop - start), [route] * (stop - start)
                batch.epoch, batch.only_channel = epoch, channels[route]
