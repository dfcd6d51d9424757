"""The routes that one virtual host has worked out before, and their bounds.

There are two caches, both kept on each exchange. `by_key` skips the handler, for one that promised `cache`.
`by_decision` skips what follows the handler, and lets sends that go to the same places share one `Route`.
"""

from redmq_server.model.sending import Route
from redmq_server.routing.calls import Decision
from redmq_server.routing.exchange import ExchangeState

MAX_KEYS = 16_384
# In targets, where a route's own bulk counts as a few.
MAX_WEIGHT = 131_072
ROUTE_WEIGHT = 4


class RouteCache:
    """A full cache starts afresh, which costs a hit nothing, as keeping the order of use would."""

    def __init__(self) -> None:
        # Goes up at each `clear`, so that a route worked out across a change is not kept.
        self.generation = 0
        # Whether any route here depends on which channels exist.
        self.knows_channels = False
        self._keys = 0
        self._weight = 0
        self._holders: set[ExchangeState] = set()

    def put_key(self, exchange: ExchangeState, key: str, route: Route) -> None:
        if self._keys >= MAX_KEYS:
            self._keys = 0
            for holder in self._holders:
                holder.by_key.clear()
        self._keys += 1
        exchange.by_key[key] = route

    def put_route(self, exchange: ExchangeState, route: Route, decision: Decision | None) -> None:
        """Account for a new route, before any `put_key`. A `decision` is one that always leads to it."""
        if self._weight > MAX_WEIGHT:
            self.clear()
        self._weight += ROUTE_WEIGHT + len(route.targets) + len(route.taps) + len(decision or ())
        self._holders.add(exchange)
        if decision is not None:
            exchange.by_decision[decision] = route

    def clear(self) -> None:
        """This touches only what was kept since the last time, however large the topology is."""
        self.generation += 1
        self.knows_channels = False
        self._keys = self._weight = 0
        for holder in self._holders:
            holder.by_key.clear()
            holder.by_decision.clear()
        self._holders.clear()
