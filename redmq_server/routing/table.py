"""The exchanges and bindings of one virtual host, and the plugin instances that are told of them."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import Any

from redmq_client.protocol.errors import Conflict, Invalid, UnknownExchange, UnknownHandler
from redmq_server.model.destinations import Binding, read_only
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.plugins.errors import error_text
from redmq_server.plugins.instances import Clients
from redmq_server.plugins.loading import BUILT_IN, source
from redmq_server.routing.bindings import BindingIndex
from redmq_server.routing.cache import RouteCache
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.hints import HintLimiter
from redmq_server.routing.instances import HandlerInstance, Instances
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.version import Version

AMQP_EXCHANGES = {
    "": "channel",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}
# AMQP may declare exchanges with these names, and for everyone else they still mean what they always do.
NATIVE_EXCHANGES = ("channel", "broadcast")
MAX_NAMES_COMPARED = 200


class RoutingTable:
    """Changes arrive as records that are already stored, so applying one never raises."""

    def __init__(self, vhost: str, version: Version, clients: Clients) -> None:
        self.vhost = vhost
        self.states: dict[str, ExchangeState] = {}
        # Those of `NATIVE_EXCHANGES` whose place in `states` a declared exchange has taken.
        self.set_aside: dict[str, ExchangeState] = {}
        self.index = BindingIndex()
        self.cache = RouteCache()
        self.has_channel: Callable[[str], bool] = lambda name: False
        self._hints = HintLimiter(version.clock)
        self._clients = clients
        self.code = Instances(vhost, self.states, version, clients)
        # During a reload, the version that is being made ready. It hears of bindings too.
        self.incoming: Instances | None = None
        implicit = {name: name for name in version.handlers} | AMQP_EXCHANGES
        self.built_in = {name: ExchangeRecord(vhost, name, handler) for name, handler in implicit.items()}
        for record in self.built_in.values():
            self.put_exchange(record)
        self.states[""].taps = self.states["channel"].taps

    def exchange(self, name: str) -> ExchangeRecord | None:
        state = self.states.get(name)
        return state.record if state else None

    def exchanges(self) -> Iterable[ExchangeRecord]:
        return [state.record for state in self.states.values() if state.record]

    def require_exchange(self, name: str) -> ExchangeRecord:
        if record := self.exchange(name):
            return record
        hint = self._hints.hint(lambda: _suggest(name, self._names_like(name))) or ""
        raise UnknownExchange(f"no exchange is named {name!r:.300} in virtual host {self.vhost!r}{hint}")

    def state(self, name: str, *, amqp: bool) -> ExchangeState:
        """The exchange that AMQP, or anyone else, means by a name."""
        state = (not amqp and self.set_aside.get(name)) or self.states.get(name)
        if state and state.record:
            return state
        if state and state.bindings.members:
            self.handler(state.handler, name)
        self.require_exchange(name)
        return self.states[name]

    def handler(self, name: str, exchange: str, code: Instances | None = None) -> LoadedHandler:
        handlers = (code or self.code).handlers
        if handler := handlers.get(name):
            return handler
        raise UnknownHandler(
            f"the exchange {exchange!r} needs the handler {name!r}, which this broker has not loaded"
            + _suggest(name, handlers)
        )

    def command(self, cls: type) -> Any:
        """The command's instance for this virtual host."""
        return self.code.command(cls).plugin

    def may_hide(self, record: ExchangeRecord) -> bool:
        """Whether AMQP is declaring an exchange that has a built-in handler's name, which is no name of its own."""
        owner = self.code.handlers.get(record.name)
        is_native = record.name == record.handler and record.name in NATIVE_EXCHANGES
        return bool(owner and record.declared and source(owner.cls) == BUILT_IN and not is_native)

    def check_exchange(self, record: ExchangeRecord) -> None:
        name, handler = record.name, self.handler(record.handler, record.name)
        if name in self.code.handlers and self.states[name].handler == name != record.handler:
            if not self.may_hide(record):
                raise Conflict(f"the exchange {name!r} belongs to the handler of that name, not {record.handler!r}")
            if self.states[name].bindings.members or ("exchange", name) in self.index.by_destination:
                raise Conflict(f"the exchange {name!r} is in use with the handler {name!r}, not {record.handler!r}")
        arguments = read_only(record.declared.arguments if record.declared else {})
        self._check(handler, "check_exchange", f"the exchange {name!r}", name, arguments)

    def check_binding(self, record: BindingRecord, exchange: ExchangeRecord | None = None) -> None:
        """`exchange` stands in for one that is about to be declared."""
        if record.owner and record.exchange in NATIVE_EXCHANGES:
            return
        handler = self.handler((exchange or self.require_exchange(record.exchange)).handler, record.exchange)
        if handler.binding_use == "none" and not record.owner:
            raise Invalid(
                f"the exchange {record.exchange!r} takes no bindings, since the handler {handler.name!r} names "
                "its destinations itself; bind to an exchange such as 'direct' or 'topic'"
            )
        if handler.binding_use == "each" or not record.owner:
            self._check(handler, "check_binding", f"the binding to {record.exchange!r}", Binding.of(record))

    def receive(self, version: Version) -> Instances:
        """Begin to tell a new version of every binding that comes or goes."""
        self.incoming = Instances(self.vhost, self.states, version, self._clients)
        self.incoming.serving = False
        return self.incoming

    def switch(self) -> Instances:
        """Serve with the incoming version. Returns the instances that it replaces."""
        old, new = self.code, self.incoming
        assert new
        self.code, self.incoming = new, None
        new.made |= {place: each for place, each in old.made.items() if new.handlers.get(place[0]) is each.handler}
        new.serving = True
        for instance in new.made.values():
            instance.serving = True
        for name in new.handlers.keys() - self.built_in.keys():
            self.built_in[name] = record = ExchangeRecord(self.vhost, name, name)
            if not self._state(name).record:
                self.states[name].describe(record)
        for name in old.handlers.keys() - new.handlers.keys() - AMQP_EXCHANGES.keys():
            del self.built_in[name]
            if (state := self.states[name]).handler == name:
                state.describe(None)
                self._prune(state)
        self.cache.clear()
        return old

    def users_of(self, handler: str) -> list[str]:
        """The exchanges that need a handler. Its own does once anything was declared on it or leads to it."""
        names = [name for name, state in self.states.items() if state.handler == handler and name != handler]
        own = self.states.get(handler)
        if own and own.handler == handler:
            led_to = ("exchange", handler) in self.index.by_destination
            is_alternate = any(record.alternate == handler for record in self.exchanges())
            if own.bindings.members or led_to or is_alternate or (own.record and own.record.declared):
                names.append(handler)
        return names

    async def start_handler(self, name: str) -> None:
        """So that its checks can use what its `start` opens."""
        if handler := self.code.handlers.get(name):
            await self._instance(handler).prepare()

    def put_exchange(self, record: ExchangeRecord) -> None:
        self._describe(self._state(record.name), record)

    def remove_exchange(self, name: str) -> None:
        if state := self.states.get(name):
            for binding in (*state.bindings.snapshot(), *state.taps.snapshot()):
                self.remove_binding(binding.destination.record)
            self._describe(state, self.built_in.get(name))
            self._prune(state)

    def add_binding(self, record: BindingRecord) -> None:
        state = self._state(record.exchange)
        if binding := self.index.add(record, state.bindings, state.taps):
            self.cache.clear()
            self._tell(state, binding, added=True)

    def remove_binding(self, record: BindingRecord) -> None:
        if binding := self.index.remove(record):
            state = self.states[record.exchange]
            self.cache.clear()
            self._tell(state, binding, added=False)
            self._prune(state)

    def channels_changed(self) -> None:
        if self.cache.knows_channels:
            self.cache.clear()

    def _names_like(self, name: str) -> list[str]:
        start = name[:2].lower()
        alike = (other for other in islice(self.states, 50 * MAX_NAMES_COMPARED) if other[:2].lower() == start)
        names = [*islice(self.states, MAX_NAMES_COMPARED), *islice(alike, MAX_NAMES_COMPARED)]
        return [other for other in names if self.exchange(other)]

    def _state(self, name: str) -> ExchangeState:
        if name not in self.states:
            self.states[name] = ExchangeState(self.vhost, name)
        return self.states[name]

    def _prune(self, state: ExchangeState) -> None:
        if not (state.record or state.bindings.members or state.taps.members):
            self.states.pop(state.name, None)

    def _describe(self, state: ExchangeState, record: ExchangeRecord | None) -> None:
        self.cache.clear()
        same_handler = state.handler == (record.handler if record else state.name)
        moved = () if same_handler else (*state.bindings.snapshot(), *state.taps.snapshot())
        for binding in moved:
            self._tell(state, binding, added=False)
        state.describe(record)
        for binding in moved:
            self._tell(state, binding, added=True)
        if state.name in NATIVE_EXCHANGES and state.handler != state.name:
            native = self.set_aside[state.name] = ExchangeState(self.vhost, state.name)
            native.describe(self.built_in[state.name])
            native.taps = state.taps
        else:
            self.set_aside.pop(state.name, None)

    def _tell(self, state: ExchangeState, binding: Binding, *, added: bool) -> None:
        if binding.destination.record.owner and state.name in NATIVE_EXCHANGES:
            return
        if handler := self.code.handlers.get(state.handler):
            self.code.tell(handler, binding, added=added)
        if self.incoming and (handler := self.incoming.version.new_handlers.get(state.handler)):
            self.incoming.tell(handler, binding, added=added)

    def _check(self, handler: LoadedHandler, hook: str, subject: str, *arguments: Any) -> None:
        if hasattr(handler.cls, hook):
            instance = self._instance(handler)
            try:
                instance.call(hook, *arguments)
            except ValueError as error:
                raise Invalid(f"{handler.title} refuses {subject}: {error_text(error)}") from None
            except BaseException as error:
                raise handler.report(error, hook) from None

    def _instance(self, handler: LoadedHandler) -> HandlerInstance:
        try:
            return self.code.of(handler)
        except BaseException as error:
            raise handler.report(error, "__init__") from error


def _suggest(name: str, names: Iterable[str]) -> str:
    by_lower = {other.lower()[:40]: other for other in names}
    near = [repr(by_lower[match]) for match in get_close_matches(name.lower()[:40], by_lower)]
    return f"; did you mean {' or '.join(near)}?" if near else ""
