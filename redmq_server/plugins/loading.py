"""The set of plugins that one broker runs."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.interfaces import ICommand, IRoute, IRouteHooks
from redmq_server.model.errors import StartupError
from redmq_server.plugins.decorators import traits
from redmq_server.plugins.discovery import installed_plugins, plugins_under

_PACKAGE = Path(__file__).parent.parent
# The built-in handlers are plugins too, so they are found at run time, and this package needs nothing of routing.
_BUILT_IN = "redmq_server.routing.handlers:BUILT_IN"


@dataclass
class Plugins:
    """Handlers by class name, and commands by class name in upper case."""

    routes: dict[str, type] = field(default_factory=dict)
    commands: dict[str, type] = field(default_factory=dict)


def load_plugins(paths: Sequence[str], extra: Sequence[type] = ()) -> Plugins:
    """The built-in handlers, the `extra` classes, and what twisted/plugins and `paths` hold."""
    built_in = resolve_name(_BUILT_IN)
    plugins = Plugins()
    for cls in [*built_in, *extra, *installed_plugins(), *(cls for path in paths for cls in plugins_under(str(path)))]:
        kinds = [kind for kind in (IRoute, ICommand) if kind.providedBy(cls) or kind.implementedBy(cls)]
        kinds = kinds or [ICommand if hasattr(cls, "run") and not hasattr(cls, "route") else IRoute]
        if IRoute in kinds:
            _check_handler(cls)
            _add(plugins.routes, "handler", cls.__name__, cls)
        if ICommand in kinds:
            if not callable(getattr(cls, "run", None)):
                raise unfit(cls, "it has no method run(self, connection, *args)")
            _add(plugins.commands, "command", cls.__name__.upper(), cls)
    return plugins


def source(cls: type) -> str:
    """Where a plugin comes from: its file, or "built-in"."""
    file = traits(cls).file
    return "built-in" if Path(file).is_relative_to(_PACKAGE) else file


def unfit(cls: type, cause: str) -> StartupError:
    return StartupError(f"the plugin {cls.__name__} ({_place(cls)}) cannot be used: {cause}")


def _place(cls: type) -> str:
    where, line = source(cls), traits(cls).line
    return f"{where}, line {line}" if line and where != "built-in" else where


def _add(table: dict[str, type], what: str, name: str, cls: type) -> None:
    first = table.setdefault(name, cls)
    if first is not cls and _definition(first) != _definition(cls):
        raise StartupError(f"two {what}s are named {name}: one is {_place(first)}; the other is {_place(cls)}")


def _definition(cls: type) -> tuple[Path, int, str]:
    """What stays the same when a file runs twice, as one does that is reached by two paths."""
    return Path(traits(cls).file).resolve(), traits(cls).line, cls.__name__


def _check_handler(cls: type) -> None:
    try:
        check_name(cls.__name__, "name")
    except Invalid as error:
        raise unfit(cls, str(error)) from None
    route = getattr(cls, "route", None)
    if not callable(route):
        raise unfit(cls, "it has no method route(self, address, message)")
    if inspect.isfunction(inspect.getattr_static(cls, "route")):
        try:
            inspect.signature(route, follow_wrapped=False).bind("self", "address", "message")
        except TypeError:
            raise unfit(cls, "its route must take (self, address, message)") from None
    if traits(cls).pure and inspect.iscoroutinefunction(route):
        raise unfit(cls, "a pure or cached route runs inline, so it cannot be async")
    for hook in IRouteHooks.names():
        method = getattr(cls, hook, None)
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise unfit(cls, f"its {hook} runs inline, so it cannot be async")
