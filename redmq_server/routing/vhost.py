"""Routing the sends of one virtual host.

Each send stops at the first of three stages that can answer: its key is remembered; its handler's choice is
remembered; or a `Walk` works the route out. The walk holds the rules, and the others repeat what it finds.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError
from redmq_server.model.limits import Limits
from redmq_server.model.message import Message
from redmq_server.model.records import ExchangeRecord
from redmq_server.model.sending import Route, Target
from redmq_server.routing.calls import Call, Choice
from redmq_server.routing.exchanges import ExchangeState
from redmq_server.routing.explanation import Explanation, explanation, nearest_miss
from redmq_server.routing.handler import Handler
from redmq_server.routing.topology import Topology
from redmq_server.routing.walk import Ask, Walk, keys_of

Routed = Route | RedMQError | None

NO_ORIGIN = bytes(8)


class _Journey:
    """A walk under way. It has stopped at `ask` while that is set, and has failed if `error` is."""

    def __init__(self, walk: Walk, start: ExchangeState, first: Call | None = None) -> None:
        self.walk = walk
        self.start = start
        self.first = first
        self.ask: Ask | None = None
        self.error: RedMQError | None = None
        self._steps = walk.steps(start, first)

    def advance(self) -> bool:
        """Go as far as inline handlers take it, and say whether it now waits for a pool."""
        try:
            for handler, call in self._steps:
                if handler.pool:
                    self.ask = (handler, call)
                    return True
                handler.run_inline(call)
        except RedMQError as error:
            self.error = error.with_traceback(None)
        self.ask = None
        return False


async def _run(batches: dict[Handler, list[Call]]) -> None:
    if len(batches) == 1:
        # The usual case, and it needs no task.
        [(handler, calls)] = batches.items()
        await handler.run_pooled(calls)
    else:
        await asyncio.gather(*(handler.run_pooled(calls) for handler, calls in batches.items()))


async def _complete(journeys: list[_Journey]) -> None:
    """Take journeys that wait for a pool to their ends, in step, so that each handler gets a batch at a time."""
    while journeys:
        batches: dict[Handler, list[Call]] = {}
        for journey in journeys:
            assert journey.ask
            batches.setdefault(journey.ask[0], []).append(journey.ask[1])
        await _run(batches)
        journeys = [journey for journey in journeys if journey.advance()]


class VhostRouter(Topology):
    """The caller has checked that each send's exchange and keys are good names."""

    def __init__(
        self, vhost: str, handlers: dict[str, Handler], clients: dict[str, Callable[[], Any]], limits: Limits
    ) -> None:
        super().__init__(vhost, handlers, clients)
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
            if route is None and handler.pool is None:
                number = first + len(routes)
                message = Message(send, user, origin, number)
                call = Call(decide, exchange.address(key), message)
                handler.run_inline(call)
                if one_key and call.error is None:
                    route = exchange.by_choice.get(call.choice) or self._bound_route(exchange, call.choice)
                if route is None:
                    journey = _Journey(Walk(self, self._limits, send, user, origin, number), exchange, call)
                    route = None if journey.advance() else self._finish(journey)
                elif handler.cache and not message._seen:
                    self.memo.keep_key(exchange, key, route)
            routes.append(route)
        return routes

    async def route_rest(self, sends: list[Send], user: str, origin: bytes, first: int, routes: list[Routed]) -> None:
        """Fill in each None that `route` left."""
        generation = self.memo.generation
        begun: list[tuple[int, ExchangeState, Call]] = []
        batches: dict[Handler, list[Call]] = {}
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
                name, batch = send.exchange, batches.setdefault(handler, []) if handler.pool else None
            call = Call(decide, exchange.address(send.key), Message(send, user, origin, first + index))
            begun.append((index, exchange, call))
            if batch is None:
                handler.run_inline(call)
            else:
                batch.append(call)
        await _run(batches)

        unfinished: dict[int, _Journey] = {}
        for index, exchange, call in begun:
            send = sends[index]
            if call.error is None and (send.extras is None or len(keys_of(send)) == 1):
                routes[index] = route = exchange.by_choice.get(call.choice)
                if route is not None:
                    continue
            journey = _Journey(Walk(self, self._limits, send, user, origin, first + index), exchange, call)
            if journey.advance():
                unfinished[index] = journey
            else:
                routes[index] = self._finish(journey, keep=generation == self.memo.generation)
        await _complete(list(unfinished.values()))
        for index, journey in unfinished.items():
            routes[index] = self._finish(journey, keep=False)

    async def explain(self, send: Send, user: str) -> Explanation:
        """Run the real handlers, and send nothing. Raises only `UnknownExchange`."""
        journey = self._trace(send, user)
        if journey.advance():
            await _complete([journey])
        return explanation(self, journey.walk, journey.error)

    def nearest_miss(self, send: Send, user: str = "") -> str | None:
        """Why an unroutable send went nowhere, as far as can be told with no I/O."""

        def find() -> str | None:
            journey = self._trace(send, user)
            journey.advance()
            return nearest_miss(self, journey.walk)

        return self._allowance.hint(find) if self.exchange(send.exchange) else None

    def _open(self, name: str) -> tuple[ExchangeState, Handler, Callable[..., Any]]:
        state = self.states.get(name)
        if state and not state.record and state.table.bindings:
            # Only a handler's own exchange has bindings and no stored record.
            self.handler(ExchangeRecord(self.vhost, name, name))
        handler = self.handler(self.require_exchange(name))
        return self.states[name], handler, self.plugin(handler).route

    def _bound_route(self, exchange: ExchangeState, choice: Choice) -> Route | None:
        """The route, if bindings alone give it. With very many bindings, most choices are new and of this kind."""
        if not choice or exchange.taps.bindings or exchange.table.broken:
            return None
        targets = {}
        for kind, name, naming, _, address in choice:
            if naming != "bound" or kind == "exchange" or address:
                return None
            targets[kind, name] = Target(name, kind == "broadcast")
        route = Route(tuple(targets.values()))
        self.memo.keep_route(exchange, route, choice)
        return route

    def _trace(self, send: Send, user: str) -> _Journey:
        self.require_exchange(send.exchange)
        return _Journey(Walk(self, self._limits, send, user, NO_ORIGIN, 0, trace=True), self.states[send.exchange])

    def _finish(self, journey: _Journey, keep: bool = True) -> Route | RedMQError:
        """The outcome. It is remembered if `keep` says that the topology stood still meanwhile."""
        if journey.error:
            return journey.error
        walk = journey.walk
        route = walk.route()
        if keep and journey.first and (walk.follows_choice or walk.follows_key):
            self.memo.keep_route(journey.start, route, journey.first.choice if walk.follows_choice else None)
            self.memo.knows_channels |= walk.knows_channels
            if walk.follows_key:
                self.memo.keep_key(journey.start, walk.send.key, route)
        return route
