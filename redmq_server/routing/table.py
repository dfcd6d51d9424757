"""The exchanges and bindings of one virtual host, and the plugin instances that are told of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any

from zope.interface import implementer

from redmq_client.protocol.errors import Conflict, Invalid, RouteError, UnknownExchange, UnknownHandler
from redmq_server.clock import Clock
from redmq_server.interfaces import IRouter
from redmq_server.model.destinations import Binding, read_only
from redmq_server.model.records import BindingRecord, ExchangeRecord
from redmq_server.plugins.errors import error_text
from redmq_server.plugins.instances import Clients, instantiate
from redmq_server.routing.bindings import BindingIndex
from redmq_server.routing.cache import RouteCache
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.hints import HintLimiter
from redmq_server.routing.loaded_handler import LoadedHandler

AMQP_EXCHANGES = {
    "": "channel",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}
MAX_NAMES_COMPARED = 200


@implementer(IRouter)
class RouterView:
    """A plugin's `self.router`. One that is `watching` shows the taps in place of the bindings."""

    def __init__(
        self,
        vhost: str,
        states: Mapping[str, ExchangeState],
        handler: LoadedHandler | None = None,
        watching: bool = False,
    ) -> None:
        self.vhost = vhost
        self._states = states
        self._handler = handler
        self._watching = watching

    def bindings(self, exchange: str) -> Sequence[Binding]:
        if self._handler and self._handler.binding_use is None:
            self._handler.binding_use = "each"
        state = self._states.get(exchange)
        return (state.taps if self._watching else state.bindings).snapshot() if state else ()

    def arguments(self, exchange: str) -> Mapping[str, Any]:
        state = self._states.get(exchange)
        return state.arguments if state else read_only({})


class RoutingTable:
    """Changes arrive as records that are already stored, so applying one never raises."""

    def __init__(self, vhost: str, handlers: dict[str, LoadedHandler], clients: Clients, clock: Clock) -> None:
        self.vhost = vhost
        self.handlers = handlers
        self.states: dict[str, ExchangeState] = {}
        self.index = BindingIndex()
        self.cache = RouteCache()
        self.has_channel: Callable[[str], bool] = lambda name: False
        self._hints = HintLimiter(clock)
        self._clients = clients
        self._plugins: dict[tuple[str, bool], Any] = {}
        self._commands: dict[type, Any] = {}
        implicit = {name: name for name in handlers} | AMQP_EXCHANGES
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

    def handler(self, record: ExchangeRecord) -> LoadedHandler:
        if handler := self.handlers.get(record.handler):
            return handler
        raise UnknownHandler(
            f"the exchange {record.name!r} needs the handler {record.handler!r}, which this broker has not loaded"
            + _suggest(record.handler, self.handlers)
        )

    def plugin(self, handler: LoadedHandler, watching: bool = False) -> Any:
        """The handler's instance for this virtual host, or the one for its taps."""
        plugin = self._plugins.get((handler.name, watching))
        if plugin is None:
            try:
                plugin = self.make_plugin(handler, watching)
            except BaseException as error:
                raise handler.report(error, "__init__") from error
        return plugin

    def make_plugin(self, handler: LoadedHandler, watching: bool = False) -> Any:
        plugin = instantiate(handler.cls, RouterView(self.vhost, self.states, handler, watching), self._clients)
        self._plugins[handler.name, watching] = plugin
        return plugin

    def command(self, cls: type) -> Any:
        """The command's instance for this virtual host."""
        if cls not in self._commands:
            self._commands[cls] = instantiate(cls, RouterView(self.vhost, self.states), self._clients)
        return self._commands[cls]

    def check_exchange(self, record: ExchangeRecord) -> None:
        handler = self.handler(record)
        if record.name in self.handlers and record.name != record.handler:
            raise Conflict(f"the exchange {record.name!r} belongs to the handler of that name, not {record.handler!r}")
        arguments = read_only(record.declared.arguments if record.declared else {})
        self._check(handler, "check_exchange", f"the exchange {record.name!r}", record.name, arguments)

    def check_binding(self, record: BindingRecord, exchange: ExchangeRecord | None = None) -> None:
        """`exchange` stands in for one that is about to be declared."""
        handler = self.handler(exchange or self.require_exchange(record.exchange))
        if handler.binding_use == "none" and not record.owner:
            raise Invalid(
                f"the exchange {record.exchange!r} takes no bindings, since the handler {handler.name!r} names "
                "its destinations itself; bind to an exchange such as 'direct' or 'topic'"
            )
        if handler.binding_use == "each" or not record.owner:
            self._check(handler, "check_binding", f"the binding to {record.exchange!r}", Binding.of(record))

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
            self._tell(state, "binding_added", binding)

    def remove_binding(self, record: BindingRecord) -> None:
        if binding := self.index.remove(record):
            state = self.states[record.exchange]
            self.cache.clear()
            self._tell(state, "binding_removed", binding)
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
        same_handler = state.record and record and state.record.handler == record.handler
        moved = () if same_handler else (*state.bindings.snapshot(), *state.taps.snapshot())
        for binding in moved:
            self._tell(state, "binding_removed", binding)
        state.describe(record)
        for binding in moved:
            self._tell(state, "binding_added", binding)

    def _tell(self, state: ExchangeState, hook: str, binding: Binding) -> None:
        handler = self.handlers.get(state.record.handler) if state.record else None
        watching = binding.destination.record.owner is not None
        broken = (state.taps if watching else state.bindings).broken
        if broken.pop(binding, None) or not handler or not hasattr(handler.cls, hook):
            return
        if watching and handler.binding_use != "each":
            return
        try:
            getattr(self.plugin(handler, watching), hook)(binding)
        except BaseException as error:
            failure = error if isinstance(error, RouteError) else handler.report(error, hook)
            if hook == "binding_added":
                broken[binding] = f"{failure}; remove the binding with the key {binding.key!r} or mend the handler"

    def _check(self, handler: LoadedHandler, hook: str, subject: str, *arguments: Any) -> None:
        if hasattr(handler.cls, hook):
            plugin = self.plugin(handler)
            try:
                getattr(plugin, hook)(*arguments)
            except ValueError as error:
                raise Invalid(f"the handler {handler.name!r} refuses {subject}: {error_text(error)}") from None
            except BaseException as error:
                raise handler.report(error, hook) from None


def _suggest(name: str, names: Iterable[str]) -> str:
    by_lower = {other.lower()[:40]: other for other in names}
    near = [repr(by_lower[match]) for match in get_close_matches(name.lower()[:40], by_lower)]
    return f"; did you mean {' or '.join(near)}?" if near else ""
