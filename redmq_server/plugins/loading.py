"""The set of plugins that one broker runs."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.interfaces import ICommand, IRoute, IRouteHooks
from redmq_server.model.errors import StartupError
from redmq_server.plugins.decorators import traits
from redmq_server.plugins.discovery import installed_plugins, plugins_under
from redmq_server.plugins.errors import what_happened, where_raised
from redmq_server.plugins.sources import Sources

_PACKAGE = Path(__file__).parent.parent
# No plugin can have these. It takes the place of any other built-in, so that a new one never breaks a user's.
_RESERVED = {
    "handler": frozenset({"channel", "broadcast", "direct", "fanout", "topic", "headers", "hash"}),
    "command": frozenset(
        """ACK ADDUSER ADDVHOST AUTH BIND BINDINGS CHANNELS CLIENT COMMAND DECLARE DELETE DELEXCHANGE DELUSER DELVHOST
        DISCARD ECHO EXCHANGE EXCHANGES EXEC EXPLAIN EXPORT GRANT HANDLERS HELLO IMPORT INFO MULTI MUX MUXCALL MUXCLOSE
        MUXGET MUXLISTEN MUXPEEK MUXPING MUXREAD MUXREPORT MUXSEND MUXSTOP MUXUNLISTEN PASSWD PEEK PING PURGE QUIT
        RECEIVE REJECT RELEASE REPLAY RETRY REVOKE SELECT SEND SUBSCRIBE UNBIND UNSUBSCRIBE USERS VHOST
        VHOSTS""".split()  # noqa: SIM905
    ),
}
BUILT_IN = "built-in"


@dataclass
class Plugins:
    """One load: handlers by class name, and commands by class name in upper case."""

    paths: Sequence[str]
    extra: Sequence[type]
    sources: Sources
    routes: dict[str, type] = field(default_factory=dict)
    commands: dict[str, type] = field(default_factory=dict)
    # A digest of each plugin's source, or for a built-in, RedMQ's version.
    versions: dict[type, str] = field(default_factory=dict)

    def unload(self) -> None:
        """Let go of its code, since whoever made the first load holds on to this object for good."""
        self.sources.release()
        self.routes, self.commands, self.versions = {}, {}, {}


def load_plugins(paths: Sequence[str], extra: Sequence[type] = (), sources: Sources | None = None) -> Plugins:
    """What twisted/plugins holds, which includes the built-ins, then the `extra` classes, and what `paths` hold."""
    plugins = Plugins(paths, extra, sources := sources or Sources())
    found = [*installed_plugins(sources), *extra]
    for cls in found + [cls for path in paths for cls in plugins_under(str(path), sources)]:
        kinds = [kind for kind in (IRoute, ICommand) if kind.providedBy(cls) or kind.implementedBy(cls)]
        kinds = kinds or [ICommand if hasattr(cls, "run") and not hasattr(cls, "route") else IRoute]
        if IRoute in kinds:
            _check_handler(cls)
            _add(plugins.routes, "handler", cls.__name__, cls)
        if ICommand in kinds:
            if not callable(getattr(cls, "run", None)):
                raise unfit(cls, "it has no method run(self, connection, *args)")
            _add(plugins.commands, "command", cls.__name__.upper(), cls)
    if not _RESERVED["handler"] <= plugins.routes.keys():
        raise StartupError("twisted/plugins/redmq_handlers.py is not on Python's path: install RedMQ again with pip")
    release = version("redmq")
    for cls in (*plugins.routes.values(), *plugins.commands.values()):
        plugins.versions[cls] = release if source(cls) == BUILT_IN else sources.version(Path(traits(cls).file))
    return plugins


def source(cls: type) -> str:
    """Where a plugin comes from: its file, or "built-in"."""
    file = traits(cls).file
    return BUILT_IN if Path(file).is_relative_to(_PACKAGE) else file


def unfit(cls: type, cause: str) -> StartupError:
    return StartupError(f"the plugin {cls.__name__} ({_place(cls)}) cannot be used: {cause}")


def failed_in(cls: type, hook: str, error: BaseException) -> StartupError:
    return unfit(cls, f"its {hook} {what_happened(error)}{where_raised(error, traits(cls).file)}")


def _place(cls: type) -> str:
    where, line = source(cls), traits(cls).line
    return f"{where}, line {line}" if line and where != BUILT_IN else where


def _add(table: dict[str, type], what: str, name: str, cls: type) -> None:
    first = table.setdefault(name, cls)
    if first is cls or _definition(first) == _definition(cls):
        return
    users = [each for each in (first, cls) if source(each) != BUILT_IN]
    if len(users) != 1 or name in _RESERVED[what]:
        raise StartupError(f"two {what}s are named {name}: one is {_place(first)}; the other is {_place(cls)}")
    table[name] = users[0]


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
