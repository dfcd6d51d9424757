"""The bounds on the routes that one virtual host remembers.

There are two memories, both kept on each exchange. `by_key` skips the handler, for one that promised `cache`.
`by_choice` skips what follows the handler, and lets sends that go to the same places share one `Route`.
"""

from redmq_server.model.sending import Route
from redmq_server.routing.calls import Choice
from redmq_server.routing.exchanges import ExchangeState

MAX_KEYS = 16_384
# In targets, where a route's own bulk counts as a few.
MAX_WEIGHT = 131_072
ROUTE_WEIGHT = 4


class Memo:
    """A full memory starts afresh, which costs a hit nothing, as keeping the order of use would."""

    def __init__(self) -> None:
        # Goes up at each `forget`, so that a route worked out across a change is not kept.
        self.generation = 0
        # Whether any route here depends on which channels exist.
        self.knows_channels = False
        self._keys = 0
        self._weight = 0
        self._holders: set[ExchangeState] = set()

    def keep_key(self, exchange: ExchangeState, key: str, route: Route) -> None:
        if self._keys >= MAX_KEYS:
            self._keys = 0
            for holder in self._holders:
                holder.by_key.clear()
        self._keys += 1
        exchange.by_key[key] = route

    def keep_route(self, exchange: ExchangeState, route: Route, choice: Choice | None) -> None:
        """Account for a new route, before any `keep_key`. A `choice` is one that always leads to it."""
        if self._weight > MAX_WEIGHT:
            self.forget()
        self._weight += ROUTE_WEIGHT + len(route.targets) + len(route.taps) + len(choice or ())
        self._holders.add(exchange)
        if choice is not None:
            exchange.by_choice[choice] = route

    def forget(self) -> None:
        """This touches only what was kept since the last time, however large the topology is."""
        self.generation += 1
        self.knows_channels = False
        self._keys = self._weight = 0
        for holder in self._holders:
            holder.by_key.clear()
            holder.by_choice.clear()
        self._holders.clear()
