"""Routing the sends of one virtual host.

Each send stops at the first of three stages that can answer: its key is cached; its handler's decision is cached; or
a `Traversal` works the route out. The traversal holds the rules, and the caches repeat what it finds.
"""

from collections.abc import Callable
from typing import Any

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError
from redmq_server.model.limits import Limits
from redmq_server.model.message import Message
from redmq_server.model.sending import AmqpExtras, Changed, Route, Target, is_amqp
from redmq_server.plugins.instances import Clients
from redmq_server.routing.calls import Decision, RouteCall
from redmq_server.routing.driver import Batches, Driver, complete, run_batches
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.explain import Explanation, explanation, nearest_miss
from redmq_server.routing.instances import Instances
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.table import RoutingTable
from redmq_server.routing.traversal import Traversal, keys_of
from redmq_server.routing.version import Version

Routed = Route | Changed | RedMQError | None

NO_ORIGIN = bytes(8)


class VhostRouter(RoutingTable):
    """The caller has checked that each send's exchange and keys are good names. A batch is all AMQP's, or none is."""

    def __init__(self, vhost: str, version: Version, clients: Clients, limits: Limits) -> None:
        super().__init__(vhost, version, clients)
        self.limits = limits

    def route(self, sends: list[Send], user: str, origin: bytes, first: int) -> list[Routed]:
        """Route what needs no I/O. None is left where a blocking or async handler is on the way."""
        routes: list[Routed] = []
        name, extras, one_key = None, None, True
        for send in sends:
            if send.exchange != name:
                try:
                    exchange, handler, decide = self._open(send, self.code)
                except RedMQError as error:
                    routes.append(error.with_traceback(None))
                    continue
                name, by_key, address = send.exchange, exchange.by_key, None
            key = send.key
            if send.extras is not extras:
                extras = send.extras
                one_key = not (type(extras) is AmqpExtras and (extras.cc or extras.bcc))
            route: Routed = by_key.get(key) if one_key else None
            if route is None and decide and handler.inline:
                number = first + len(routes)
                message = Message(send, user, origin, number)
                if address is None or address.key != key:
                    address = exchange.address(key)
                call = RouteCall(decide, address, message)
                handler.run_inline(call, handler.tally)
                if one_key and call.error is None:
                    route = exchange.by_decision.get(call.decision) or self._bound_route(exchange, call.decision)
                if route is None:
                    driver = self._driver(self.code, exchange, message, call)
                    route = None if driver.advance() else self._finish(driver)
                elif call.copies:
                    route = Changed(route, call.copies)
                elif handler.cache and not message._seen:
                    self.cache.put_key(exchange, key, route)
            routes.append(route)
        return routes

    def cached_routes(self, sends: list[Send]) -> list[Route | None]:
        """The routes that `route` would give with no call of a handler."""
        routes, name = [], None
        for send in sends:
            if send.exchange != name:
                name, by_key = send.exchange, self._open(send, self.code)[0].by_key
            routes.append(by_key.get(send.key) if send.extras is None or len(keys_of(send)) == 1 else None)
        return routes

    async def route_rest(self, sends: list[Send], user: str, origin: bytes, first: int, routes: list[Routed]) -> None:
        """Fill in each None that `route` left. Each send starts again, so one version routes it all the way."""
        code, generation = self.code, self.cache.generation
        begun: list[tuple[int, ExchangeState, Message, RouteCall | None]] = []
        batches: Batches = {}
        name = None
        for index, send in enumerate(sends):
            if routes[index] is not None:
                continue
            if send.exchange != name:
                try:
                    exchange, handler, decide = self._open(send, code)
                except RedMQError as error:
                    routes[index] = error.with_traceback(None)
                    continue
                name, batch = send.exchange, batches.setdefault(handler, []) if decide else []
                address = exchange.address(send.key)
            if address.key != send.key:
                address = exchange.address(send.key)
            message = Message(send, user, origin, first + index)
            if call := RouteCall(decide, address, message) if decide else None:
                batch.append(call)
            begun.append((index, exchange, message, call))

        with code.version.in_use():
            await run_batches(batches)
            unfinished: dict[int, Driver] = {}
            for index, exchange, message, call in begun:
                send = sends[index]
                simple = call and call.error is None and (send.extras is None or len(keys_of(send)) == 1)
                if call and simple and (route := exchange.by_decision.get(call.decision)):
                    routes[index] = Changed(route, call.copies) if call.copies else route
                elif (driver := self._driver(code, exchange, message, call)).advance():
                    unfinished[index] = driver
                else:
                    routes[index] = self._finish(driver, keep=generation == self.cache.generation)
            await complete(list(unfinished.values()))
        for index, driver in unfinished.items():
            routes[index] = self._finish(driver, keep=False)

    async def trace(self, send: Send, user: str) -> tuple[Route | Changed | RedMQError, Explanation]:
        """Route it with the real handlers, counting nothing, and tell how. Raises only if it has no exchange."""
        driver = self._trace(send, user)
        with self.code.version.in_use():
            if driver.advance():
                await complete([driver], counted=False)
            return self._finish(driver, keep=False), explanation(self, driver.traversal, driver.error)

    def nearest_miss(self, send: Send, user: str = "") -> str | None:
        """Why an unroutable send went nowhere, as far as can be told with no I/O."""

        def find() -> str | None:
            driver = self._trace(send, user)
            driver.advance()
            return nearest_miss(driver.traversal)

        return self._hints.hint(find) if self.exchange(send.exchange) else None

    def _open(self, send: Send, code: Instances) -> tuple[ExchangeState, LoadedHandler, Callable[..., Any] | None]:
        """The send's exchange, its handler, and the handler's `route` unless that has yet to start."""
        state = self.states.get(send.exchange)
        if state is None or state.record is None or self.set_aside:
            state = self.state(send.exchange, amqp=is_amqp(send))
        handler = code.handlers.get(state.handler) or self.handler(state.handler, state.name)
        instance = code.made.get((state.handler, False)) or self._instance(handler)
        if instance.broken:
            instance.require_whole(state.name)
        return state, handler, instance.plugin.route if instance.ready else None

    def _driver(self, code: Instances, start: ExchangeState, message: Message, first: RouteCall | None) -> Driver:
        identity = (message._user, message._origin, message._number)
        return Driver(Traversal(self, code, self.limits, message._send, *identity), start, first)

    def _bound_route(self, exchange: ExchangeState, decision: Decision) -> Route | None:
        """The route, if bindings alone give it. With very many bindings, most decisions are new and of this kind."""
        if not decision or exchange.taps.members:
            return None
        targets = {}
        for kind, name, naming, _, address, copy in decision:
            if naming != "bound" or kind == "exchange" or address:
                return None
            if (kind, name) not in targets:
                targets[kind, name] = Target(name, kind == "broadcast", copy=copy)
        route = Route(tuple(targets.values()))
        self.cache.put_route(exchange, route, decision)
        return route

    def _trace(self, send: Send, user: str) -> Driver:
        start = self.state(send.exchange, amqp=is_amqp(send))
        return Driver(Traversal(self, self.code, self.limits, send, user, NO_ORIGIN, 0, trace=True), start)

    def _finish(self, driver: Driver, keep: bool = True) -> Route | Changed | RedMQError:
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
        return Changed(route, tuple(traversal.copies)) if traversal.copies else route
