"""One version's plugin instances in one virtual host, and telling them of bindings."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from zope.interface import implementer

from redmq_client.protocol.errors import RouteError
from redmq_server.clock import Clock
from redmq_server.interfaces import IRouter
from redmq_server.model.destinations import Binding, read_only
from redmq_server.plugins.instances import Clients, Instance, instantiate
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.version import Version

# Bindings are replayed for this long at a time, and then the reactor has a turn.
SLICE_SECONDS = 0.002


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


class HandlerInstance(Instance):
    def __init__(self, handler: LoadedHandler, plugin: Any, clock: Clock) -> None:
        super().__init__(handler.cls, plugin, handler.watchdog, clock)
        self.handler = handler
        # Whether its failures count as the handler's errors, which those of a reload's trial do not.
        self.serving = True
        self._untold: dict[Binding, None] = {}
        # By exchange, the bindings that it failed to take in. Routing without them would lose messages.
        self.broken: dict[str, dict[Binding, BaseException]] = {}

    def replay(self, bindings: Sequence[Binding]) -> None:
        """It is not ready until it has been told of these."""
        self._untold |= dict.fromkeys(bindings)
        self.ready = False

    def add(self, binding: Binding) -> None:
        if not self.ready:
            self._untold[binding] = None
            self.begin()
        elif error := self._tell("binding_added", binding):
            self.broken.setdefault(binding.exchange, {})[binding] = error

    def remove(self, binding: Binding) -> None:
        if binding in self._untold:
            del self._untold[binding]
        elif self.broken.get(binding.exchange, {}).pop(binding, None) is None:
            self._tell("binding_removed", binding)
        elif not self.broken[binding.exchange]:
            del self.broken[binding.exchange]

    def require_whole(self, exchange: str) -> None:
        for binding, error in self.broken.get(exchange, {}).items():
            failure = self.handler.failure(error, "binding_added")
            raise RouteError(f"{failure}; remove the binding with the key {binding.key!r} or mend the handler")

    def call(self, hook: str, *arguments: Any) -> Any:
        return self.handler.watchdog.run(self.handler.title, partial(getattr(self.plugin, hook), *arguments))

    def _tell(self, hook: str, binding: Binding) -> BaseException | None:
        try:
            if hasattr(self.cls, hook):
                self.call(hook, binding)
        except BaseException as error:
            if self.serving:
                self.handler.report(error, hook)
            return error
        return None

    async def _catch_up(self) -> None:
        until = perf_counter() + SLICE_SECONDS
        while self._untold:
            for binding in list(self._untold):
                if binding in self._untold:
                    del self._untold[binding]
                    if error := self._tell("binding_added", binding):
                        self.broken.setdefault(binding.exchange, {})[binding] = error
                if perf_counter() > until:
                    await asyncio.sleep(0)
                    until = perf_counter() + SLICE_SECONDS


class Instances:
    """Each is made when it is first needed."""

    def __init__(self, vhost: str, states: Mapping[str, ExchangeState], version: Version, clients: Clients) -> None:
        self._vhost = vhost
        self._states = states
        self._clients = clients
        self.version = version
        self.handlers = version.handlers
        self.serving = True
        # By the handler's name, and whether it is the one for taps.
        self.made: dict[tuple[str, bool], HandlerInstance] = {}
        self.commands: dict[type, Instance] = {}
        # Those that could not be made, and so have missed bindings.
        self.unmade: dict[tuple[str, bool], BaseException] = {}

    def __iter__(self) -> Iterator[Instance]:
        return iter([*self.made.values(), *self.commands.values()])

    def of(self, handler: LoadedHandler, watching: bool = False) -> HandlerInstance:
        """Raises what the handler's `__init__` raises."""
        place = (handler.name, watching)
        if (instance := self.made.get(place)) is None:
            view = RouterView(self._vhost, self._states, handler, watching)
            try:
                plugin = self._make(handler.cls, view)
            except BaseException as error:
                self.unmade[place] = error
                raise
            instance = self.made[place] = HandlerInstance(handler, plugin, self.version.clock)
            instance.serving = self.serving
            if self.unmade.pop(place, None) is not None:
                self.replay(handler, watching)
        return instance

    def command(self, cls: type) -> Instance:
        if cls not in self.commands:
            plugin = self._make(cls, RouterView(self._vhost, self._states))
            self.commands[cls] = Instance(cls, plugin, self.version.watchdog, self.version.clock)
        return self.commands[cls]

    def _make(self, cls: type, view: RouterView) -> Any:
        """A reload is refused, where a slow `__init__` would stop a broker that is serving."""
        make = partial(instantiate, cls, view, self._clients)
        return make() if self.serving else self.version.watchdog.run(f"the __init__ of {cls.__name__}", make)

    def replay(self, handler: LoadedHandler, watching: bool) -> None:
        """Give a new instance the bindings that there are already."""
        if _hears(handler, watching):
            for state in self._states.values():
                bindings = (state.taps if watching else state.bindings) if state.handler == handler.name else None
                if bindings and bindings.members:
                    self.of(handler, watching).replay(bindings.snapshot())

    def tell(self, handler: LoadedHandler, binding: Binding, *, added: bool) -> None:
        watching = binding.destination.record.owner is not None
        if not _hears(handler, watching) or (handler.name, watching) in self.unmade:
            return
        try:
            instance = self.of(handler, watching)
        except BaseException as error:
            if self.serving:
                handler.report(error, "__init__")
            return
        (instance.add if added else instance.remove)(binding)


def _hears(handler: LoadedHandler, watching: bool) -> bool:
    has_hook = hasattr(handler.cls, "binding_added") or hasattr(handler.cls, "binding_removed")
    return has_hook and (not watching or handler.binding_use == "each")
