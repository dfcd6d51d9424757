"""Routing the sends of one virtual host.

Each send stops at the first of three stages that can answer: its key is cached; its handler's decision is cached; or
a `Traversal` works the route out. The traversal holds the rules, and the caches repeat what it finds.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError
from redmq_server.clock import Clock
from redmq_server.model.limits import Limits
from redmq_server.model.message import Message
from redmq_server.model.records import ExchangeRecord
from redmq_server.model.sending import Route, Target
from redmq_server.plugins.instances import Clients
from redmq_server.routing.calls import Decision, RouteCall
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.explain import Explanation, explanation, nearest_miss
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.table import RoutingTable
from redmq_server.routing.traversal import PendingCall, Traversal, keys_of

Routed = Route | RedMQError | None

NO_ORIGIN = bytes(8)


class _Driver:
    """Runs a traversal's calls. It has stopped at `pending` while that is set, and has failed if `error` is."""

    def __init__(self, traversal: Traversal, start: ExchangeState, first: RouteCall | None = None) -> None:
        self.traversal = traversal
        self.start = start
        self.first = first
        self.pending: PendingCall | None = None
        self.error: RedMQError | None = None
        self._steps = traversal.steps(start, first)

    def advance(self) -> bool:
        """Go as far as inline handlers take it, and say whether it now waits for a pool."""
        try:
            for handler, call in self._steps:
                if not handler.inline:
                    self.pending = (handler, call)
                    return True
                handler.run_inline(call)
        except RedMQError as error:
            self.error = error.with_traceback(None)
        self.pending = None
        return False


async def _run(batches: dict[LoadedHandler, list[RouteCall]]) -> None:
    if len(batches) == 1:
        # The usual case, and it needs no task.
        [(handler, calls)] = batches.items()
        await handler.run_pooled(calls)
    else:
        await asyncio.gather(*(handler.run_pooled(calls) for handler, calls in batches.items()))


async def _complete(drivers: list[_Driver]) -> None:
    """Take drivers that wait for a pool to their ends, in step, so that each handler gets a batch at a time."""
    while drivers:
        batches: dict[LoadedHandler, list[RouteCall]] = {}
        for driver in drivers:
            assert driver.pending
            batches.setdefault(driver.pending[0], []).append(driver.pending[1])
        await _run(batches)
        drivers = [driver for driver in drivers if driver.advance()]


class VhostRouter(RoutingTable):
    """The caller has checked that each send's exchange and keys are good names."""

    def __init__(
        self, vhost: str, handlers: dict[str, LoadedHandler], clients: Clients, limits: Limits, clock: Clock
    ) -> None:
        super().__init__(vhost, handlers, clients, clock)
        self._limits = limits

    def route(self, sends: list[Send], user: str, origin: bytes, first: int) -> list[Routed]:
        """Route what needs no I/O. None is left where a blocking or async handler is on the way."""
        routes: list[Routed] = []
        name = None
        for send in sends:
            if send.exchange != name:
                try:
                    exchange, handler, decide = self._open(send.exchange)
                except RedMQError as error:
                    routes.append(error.with_traceback(None))
                    continue
                name, by_key = send.exchange, exchange.by_key
            key = send.key
            one_key = send.extras is None or len(keys_of(send)) == 1
            route: Routed = by_key.get(key) if one_key else None
            if route is None and handler.inline:
                number = first + len(routes)
                message = Message(send, user, origin, number)
                call = RouteCall(decide, exchange.address(key), message)
                handler.run_inline(call)
                if one_key and call.error is None:
                    route = exchange.by_decision.get(call.decision) or self._bound_route(exchange, call.decision)
                if route is None:
                    driver = _Driver(Traversal(self, self._limits, send, user, origin, number), exchange, call)
                    route = None if driver.advance() else self._finish(driver)
                elif handler.cache and not message._seen:
                    self.cache.put_key(exchange, key, route)
            routes.append(route)
        return routes

    async def route_rest(self, sends: list[Send], user: str, origin: bytes, first: int, routes: list[Routed]) -> None:
        """Fill in each None that `route` left."""
        generation = self.cache.generation
        begun: list[tuple[int, ExchangeState, RouteCall]] = []
        batches: dict[LoadedHandler, list[RouteCall]] = {}
        name = None
        for index, send in enumerate(sends):
            if routes[index] is not None:
                continue
            if send.exchange != name:
                try:
                    exchange, handler, decide = self._open(send.exchange)
                except RedMQError as error:
                    routes[index] = error.with_traceback(None)
                    continue
                name, batch = send.exchange, None if handler.inline else batches.setdefault(handler, [])
            call = RouteCall(decide, exchange.address(send.key), Message(send, user, origin, first + index))
            begun.append((index, exchange, call))
            if batch is None:
                handler.run_inline(call)
            else:
                batch.append(call)
        await _run(batches)

        unfinished: dict[int, _Driver] = {}
        for index, exchange, call in begun:
            send = sends[index]
            if call.error is None and (send.extras is None or len(keys_of(send)) == 1):
                routes[index] = route = exchange.by_decision.get(call.decision)
                if route is not None:
                    continue
            driver = _Driver(Traversal(self, self._limits, send, user, origin, first + index), exchange, call)
            if driver.advance():
                unfinished[index] = driver
            else:
                routes[index] = self._finish(driver, keep=generation == self.cache.generation)
        await _complete(list(unfinished.values()))
        for index, driver in unfinished.items():
            routes[index] = self._finish(driver, keep=False)

    async def explain(self, send: Send, user: str) -> Explanation:
        """Run the real handlers, and send nothing. Raises only `UnknownExchange`."""
        driver = self._trace(send, user)
        if driver.advance():
            await _complete([driver])
        return explanation(self, driver.traversal, driver.error)

    def nearest_miss(self, send: Send, user: str = "") -> str | None:
        """Why an unroutable send went nowhere, as far as can be told with no I/O."""

        def find() -> str | None:
            driver = self._trace(send, user)
            driver.advance()
            return nearest_miss(self, driver.traversal)

        return self._hints.hint(find) if self.exchange(send.exchange) else None

    def _open(self, name: str) -> tuple[ExchangeState, LoadedHandler, Callable[..., Any]]:
        state = self.states.get(name)
        if state and not state.record and state.bindings.members:
            # Only a handler's own exchange has bindings and no stored record.
            self.handler(ExchangeRecord(self.vhost, name, name))
        handler = self.handler(self.require_exchange(name))
        return self.states[name], handler, self.plugin(handler).route

    def _bound_route(self, exchange: ExchangeState, decision: Decision) -> Route | None:
        """The route, if bindings alone give it. With very many bindings, most decisions are new and of this kind."""
        if not decision or exchange.taps.members or exchange.bindings.broken:
            return None
        targets = {}
        for kind, name, naming, _, address in decision:
            if naming != "bound" or kind == "exchange" or address:
                return None
            targets[kind, name] = Target(name, kind == "broadcast")
        route = Route(tuple(targets.values()))
        self.cache.put_route(exchange, route, decision)
        return route

    def _trace(self, send: Send, user: str) -> _Driver:
        self.require_exchange(send.exchange)
        return _Driver(Traversal(self, self._limits, send, user, NO_ORIGIN, 0, trace=True), self.states[send.exchange])

    def _finish(self, driver: _Driver, keep: bool = True) -> Route | RedMQError:
        """The outcome. It is cached if `keep` says that the topology stood still meanwhile."""
        if driver.error:
            return driver.error
        traversal = driver.traversal
        route = traversal.route()
        if keep and driver.first and (traversal.follows_decision or traversal.follows_key):
            self.cache.put_route(driver.start, route, driver.first.decision if traversal.follows_decision else None)
            self.cache.knows_channels |= traversal.knows_channels
            if traversal.follows_key:
                self.cache.put_key(driver.start, traversal.send.key, route)
        return route
