"""One message's way through the exchanges. It runs no handler itself: it yields each call for its driver to run."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Literal

from msgspec import Struct

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Invalid, Rejected, RouteError, UnknownExchange, UnknownHandler
from redmq_client.protocol.names import PRIVATE_PREFIX, check_name
from redmq_server.model.destinations import DestinationSpec
from redmq_server.model.limits import Limits
from redmq_server.model.message import Message, Reject
from redmq_server.model.records import BindingRecord
from redmq_server.model.sending import AmqpExtras, Copy, Route, Target
from redmq_server.plugins.errors import PluginFault, error_text, timed_out
from redmq_server.routing.calls import Decision, RouteCall
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.instances import HandlerInstance, Instances
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.table import RoutingTable

# Addresses that handlers may make up for one message. Those that bindings give are bounded by the topology.
MAX_INVENTED = 1000
# What a message's further keys may cost, counted in destinations found.
MAX_WORK = 1_000_000
CALL_WORK = 20
# The broker gives out these names, so a late send must not bring one back.
NEVER_CREATED = (PRIVATE_PREFIX, "amq.")

Via = Literal["send", "binding", "handler", "alternate"]
# A call to run, or an instance to wait for, since it has not started yet.
Pending = tuple[LoadedHandler, RouteCall] | HandlerInstance
Steps = Generator[Pending, None, None]


class Visit(Struct, eq=False):
    """The message at one exchange. `shown` is the address for receivers, where that is not the send's own."""

    exchange: ExchangeState
    keys: tuple[str, ...]
    shown: tuple[str, str] | None = None
    via: Via = "send"
    source: "Visit | None" = None
    depth: int = 1
    # The number of the changed copy that came here in place of the send.
    copy: int = 0


class Trace(Struct):
    """What happened at one visit, which only explaining asks for."""

    matched: list[BindingRecord] = []
    reached: list[tuple[str, bool]] = []
    remarks: list[str] = []
    routed: bool = False


def keys_of(send: Send) -> tuple[str, ...]:
    extras = send.extras
    if type(extras) is AmqpExtras and (extras.cc or extras.bcc):
        return tuple(dict.fromkeys((send.key, *extras.cc, *extras.bcc)))
    return (send.key,)


class Traversal:
    """Breadth first, so that the shortest way to a destination gives its address."""

    def __init__(
        self,
        table: RoutingTable,
        code: Instances,
        limits: Limits,
        send: Send,
        user: str,
        origin: bytes,
        number: int,
        trace: bool = False,
    ) -> None:
        self._table = table
        # One version routes the whole way, whatever is reloaded meanwhile.
        self.code = code
        self._limits = limits
        self.send = send
        self._identity = (user, origin, number)
        self.traces: dict[Visit, Trace] | None = {} if trace else None
        self.targets: dict[tuple[str, bool], Target] = {}
        self.copies: list[Copy] = []
        # What the handler raised, if that is why the send fails.
        self.fault: BaseException | None = None
        self._taps: dict[str, Target] = {}
        self._named_exchanges: dict[str, None] = {}
        self._waiting: deque[Visit] = deque()
        self._visited: set[tuple[ExchangeState, str, int, int]] = set()
        self._invented = 0
        self._work = 0
        self._spent: dict[LoadedHandler, float] = {}
        # Whether the same key always leads here, whether the same first decision does, and whether channels had a say.
        self.follows_key = True
        self.follows_decision = True
        self.knows_channels = False

    def message(self, visit: Visit) -> Message:
        return Message(self.send, *self._identity, self.copies[visit.copy - 1] if visit.copy else None)

    def route(self) -> Route:
        return Route(tuple(self.targets.values()), tuple(self._taps.values()), tuple(self._named_exchanges))

    def steps(self, start: ExchangeState, first: RouteCall | None = None) -> Steps:
        """Raises a `RedMQError` if the send fails. `first` is the first call, if the driver has run it already."""
        keys = keys_of(self.send)
        self.follows_key = self.follows_decision = len(keys) == 1
        self._enter(Visit(start, keys))
        while self._waiting:
            visit = self._waiting.popleft()
            exchange = visit.exchange
            trace = None if self.traces is None else self.traces.setdefault(visit, Trace())
            record = exchange.record or self._table.require_exchange(exchange.name)
            handler = self._table.handler(record.handler, record.name, self.code)
            if not (instance := self._instance(handler)).ready:
                yield from self._wait_for(instance)
            if instance.broken:
                instance.require_whole(exchange.name)
            routed, previous = False, None
            for key in self._keys(visit, handler):
                call, first = first, None
                if call is None:
                    matched = trace.matched if trace else None
                    call = RouteCall(instance.plugin.route, exchange.address(key), self.message(visit), matched)
                    yield handler, call
                self._note(handler, call)
                try:
                    decision = self._decision(handler, call)
                    if decision != previous:
                        earlier = len(self.copies)
                        self.copies += call.copies
                        for spec in decision:
                            routed |= self._follow(visit, key, spec, spec[5] + earlier if spec[5] else 0, trace)
                    previous = decision
                except Rejected:
                    raise
                except Invalid as error:
                    raise self._failure(handler, PluginFault(f"returned a bad name: {error}")) from None
                except PluginFault as fault:
                    raise self._failure(handler, fault) from None
            if exchange.taps.members and trace is None and self._table.set_aside.get(record.name, exchange) is exchange:
                yield from self._watch(visit, handler)
            if trace:
                trace.routed = routed
            if not routed and record.alternate is not None:
                self._take_alternate(visit, record.alternate, record.declared is not None, trace)

    def _instance(self, handler: LoadedHandler, watching: bool = False) -> HandlerInstance:
        try:
            return self.code.of(handler, watching)
        except BaseException as error:
            raise self._failure(handler, error, "__init__") from None

    def _wait_for(self, instance: HandlerInstance) -> Steps:
        yield instance
        if not instance.ready:
            raise self._failure(instance.handler, instance.failure or PluginFault("has been stopped"), "start")

    def _failure(self, handler: LoadedHandler, error: BaseException, hook: str = "") -> RouteError:
        """A traced traversal sends nothing, so it counts nothing against the handler."""
        self.fault = error
        return handler.report(error, hook) if self.traces is None else handler.failure(error, hook)

    def _keys(self, visit: Visit, handler: LoadedHandler) -> Iterator[str]:
        """The keys to ask the handler about, for as long as the message may cost any more."""
        yield visit.keys[0]
        for key in visit.keys[1:] if handler.each_key else ():
            if self._work > MAX_WORK:
                raise RouteError(f"the message's {len(visit.keys):,} routing keys match too much to route together")
            yield key

    def _note(self, handler: LoadedHandler, call: RouteCall) -> None:
        self._work += CALL_WORK + len(call.decision)
        if not handler.cache or call.message._seen or call.copies or call.error is not None:
            self.follows_key = False

    def _decision(self, handler: LoadedHandler, call: RouteCall) -> Decision:
        if isinstance(call.error, Reject):
            handler.tally.rejected += self.traces is None
            raise Rejected(error_text(call.error) or f"{handler.title} rejected the message")
        if call.error is not None:
            raise self._failure(handler, call.error)
        if call.seconds:
            self._spent[handler] = spent = self._spent.get(handler, 0.0) + call.seconds
            if spent > self._limits.route_seconds:
                raise timed_out(self._limits.route_seconds)
        return call.decision

    def _follow(self, visit: Visit, key: str, spec: DestinationSpec, copy: int, trace: Trace | None) -> bool:
        """Take up one destination, with the number of any changed copy, and say whether it counts as one."""
        kind, name, naming, next_key, address, _ = spec
        named = naming != "bound"
        shown = self._shown(visit, address)
        if kind == "exchange":
            if next_key is None:
                next_key = address[1] if address else key
            if named or copy or next_key != key:
                self._invent(next_key)
            # As in RabbitMQ, a message goes on with all of its keys, whichever of them matched.
            keys = visit.keys if next_key == key else (next_key,)
            via: Via = "handler" if named else "binding"
            onward = Visit(
                self._next_exchange(name, named), keys, shown, via, visit, visit.depth + 1, copy or visit.copy
            )
            if self._enter(onward, trace) and named:
                self._named_exchanges[name] = None
            return True
        live, create = kind == "broadcast", False
        if named:
            name = check_name(name.removeprefix(visit.exchange.prefix) if naming == "loose" else name, f"{kind} name")
            create = not live and visit.exchange.name != "" and not name.startswith(NEVER_CREATED)
            if not live and not create:
                self.knows_channels = True
                if not self._table.has_channel(name):
                    if trace:
                        trace.remarks.append(f"no channel is named {name!r}, and a send here does not create it")
                    return False
        earlier = self.targets.get((name, live))
        if earlier is None:
            self.targets[name, live] = Target(name, live, named, create, shown, copy or visit.copy)
            if trace:
                trace.reached.append((name, live))
        elif earlier.named and not named:
            self.targets[name, live] = Target(name, live, False, False, earlier.address, earlier.copy)
        return True

    def _shown(self, visit: Visit, address: tuple[str, str] | None) -> tuple[str, str] | None:
        if address is None:
            return visit.shown
        return None if address == (self.send.exchange, self.send.key) else address

    def _invent(self, key: str) -> None:
        check_name(key, "key", may_be_empty=True)
        self._invented += 1
        if self._invented > MAX_INVENTED:
            raise PluginFault(f"routed one message on to over {MAX_INVENTED:,} addresses")

    def _next_exchange(self, name: str, named: bool) -> ExchangeState:
        try:
            self._table.require_exchange(name)
        except UnknownExchange as error:
            if named:
                raise PluginFault(f"routed on, but {error}") from None
            # Deleting an exchange deletes the bindings to it, so this is a handler's own, known to other brokers.
            raise UnknownHandler(f"a binding leads to the handler {name!r}, which this broker has not loaded") from None
        return self._table.state(name, amqp=not named)

    def _enter(self, visit: Visit, trace: Trace | None = None) -> bool:
        """Queue the visit unless the message has been there with the same keys, which is what cuts loops."""
        name, source = visit.exchange.name, visit.source
        self.follows_decision &= source is None
        # The keys travel together, so the first stands for them all.
        place = (visit.exchange, visit.keys[0], len(visit.keys), visit.copy)
        if place in self._visited or (visit.copy and _is_loop(visit)):
            if trace:
                trace.remarks.append(f"the message has been to {name!r} already, and does not go there again")
            return False
        if source and visit.depth > self._limits.max_hops:
            record = source.exchange.record
            raise RouteError(
                f"the message crossed {self._limits.max_hops} exchanges in a row, which is the limit; the last was "
                f"{source.exchange.name!r}, with the handler {record.handler if record else None!r}"
            )
        self._visited.add(place)
        self._waiting.append(visit)
        return True

    def _take_alternate(self, visit: Visit, name: str, amqp: bool, trace: Trace | None) -> None:
        if self._table.exchange(name):
            state = self._table.state(name, amqp=amqp)
            self._enter(Visit(state, visit.keys, visit.shown, "alternate", visit, visit.depth + 1, visit.copy), trace)
        elif trace:
            trace.remarks.append(f"the alternate exchange {name!r} does not exist")

    def _watch(self, visit: Visit, handler: LoadedHandler) -> Steps:
        """Find the taps that see the message. Nothing that goes wrong here fails the send."""
        self.follows_decision = False
        taps = visit.exchange.taps
        if handler.binding_use == "one":
            self._tap(visit, [tap.destination.spec for tap in taps.snapshot()])
        elif handler.binding_use != "each":
            self._tap(visit, [tap.destination.spec for key in (*visit.keys, "#") for tap in taps.by_key.get(key, ())])
        else:
            try:
                if not (instance := self._instance(handler, watching=True)).ready:
                    yield from self._wait_for(instance)
            except RouteError:
                self.follows_key = False
                return
            for key in self._keys(visit, handler):
                call = RouteCall(instance.plugin.route, visit.exchange.address(key), self.message(visit))
                yield handler, call
                self._note(handler, call)
                if call.error is not None:
                    if not isinstance(call.error, Reject):
                        handler.report(call.error, "a call for taps")
                    return
                self._tap(visit, call.decision, call.copies)

    def _tap(self, visit: Visit, specs: Iterable[DestinationSpec], copies: tuple[Copy, ...] = ()) -> None:
        """A tap gets the copy that a binding in its place would."""
        earlier = len(self.copies)
        self.copies += copies
        for kind, name, naming, _, address, copy in specs:
            if kind == "broadcast" and naming == "bound" and name not in self._taps:
                number = earlier + copy if copy else visit.copy
                self._taps[name] = Target(name, live=True, address=self._shown(visit, address), copy=number)


def _is_loop(visit: Visit) -> bool:
    """Different copies may each cross an exchange, but changing a message does not let it come round again."""
    before = visit.source
    while before and (before.exchange, before.keys) != (visit.exchange, visit.keys):
        before = before.source
    return before is not None
