"""The table of commands, and how one is started."""

import asyncio
import inspect
import logging
import sys
from collections.abc import Awaitable, Sequence
from types import CoroutineType
from typing import Any, Literal, Protocol, TypeGuard, get_args

from redmq_client.protocol.errors import Invalid, RedMQError, Unavailable
from redmq_server.plugins.errors import PluginFault
from redmq_server.plugins.loading import source, unfit
from redmq_server.routing import Routers

log = logging.getLogger(__name__)

Needs = Literal["nothing", "login", "session"]

PLUGIN_SECONDS = 60.0


class PluginHost(Protocol):
    @property
    def routers(self) -> Routers: ...


class PluginConnection(Protocol):
    """What a plugin may use of its `connection`."""

    @property
    def user(self) -> str: ...
    @property
    def vhost(self) -> str: ...
    @property
    def address(self) -> str: ...
    async def call(self, name: str, *arguments: object) -> Any: ...


class UnknownCommand(RedMQError):
    """Its code is ERR, and its words are Redis's, since Redis clients look for them as they connect."""


class Command:
    """One ICommand. Besides `pure` and `binary`, its class may set these:

    `needs`: what must have happened on the connection first.
    `pipelined`: it acts at once and only its reply waits, so the next such command need not.
    """

    def __init__(self, name: str, cls: type, routers: Routers) -> None:
        self.name = name
        self._routers = routers
        self.built_in = source(cls) == "built-in"
        needs: Any = getattr(cls, "needs", None)
        self.needs: Needs = needs if needs in get_args(Needs) else "session"
        self.pipelined = getattr(cls, "pipelined", False) is True
        self._binary: bool = getattr(cls, "binary", False)
        try:
            # Built-in commands use nothing but their connection, so this instance serves every virtual host.
            self._run = routers.router("/").command(cls).run
            parameters = list(inspect.signature(self._run).parameters.values())[1:]
        except (Exception, SystemExit) as error:
            raise unfit(cls, f"making one raised {error!r}") from None
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.least = sum(each.default is each.empty for each in positional)
        self.most = sys.maxsize if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(positional)
        self.summary = (cls.__doc__ or "").strip().partition("\n")[0]

    def start(self, client: PluginConnection, words: Sequence[bytes]) -> Any:
        """The reply, or an awaitable of it."""
        if not self.least <= len(words) <= self.most:
            usage = f": {self.summary}" if self.built_in else ""
            raise Invalid(f"wrong number of arguments for {self.name}{usage}")
        arguments = words if self._binary else [text(word) for word in words]
        if self.built_in:
            return self._run(client, *arguments)
        return self._run_plugin(client, arguments)

    def explain(self, error: BaseException) -> RedMQError:
        """What to tell the client. An unexpected error's text might hold anything, so it goes to the log alone."""
        if isinstance(error, RedMQError):
            return error
        log.error("the command %s failed", self.name, exc_info=error)
        return RedMQError(f"the command {self.name} failed with {type(error).__name__}; see the broker's log")

    async def _run_plugin(self, client: PluginConnection, arguments: Sequence[Any]) -> Any:
        blocking = BlockingConnection(client)
        try:
            return await self._routers.run_command(
                client.vhost, self.name, lambda run, mode: run(blocking if mode == "threads" else client, *arguments)
            )
        except PluginFault as fault:
            raise Unavailable(f"the command {self.name} {fault}") from None
        except (SystemExit, KeyboardInterrupt) as error:
            raise self.explain(error) from None


class Commands:
    """A plugin can take the name of a `built_in` command, which is then still found behind `REDMQ.`."""

    def __init__(self, host: PluginHost, built_in: Sequence[type]) -> None:
        names = {cls.__name__.upper(): cls for cls in built_in}
        self._own = {f"REDMQ.{name}".encode(): Command(name, cls, host.routers) for name, cls in names.items()}
        self._routers = host.routers
        self._load()
        host.routers.reloaded.connect(self._load)

    def _load(self) -> None:
        routers = self._routers
        self.all = {name.encode(): Command(name, cls, routers) for name, cls in routers.plugins.commands.items()}

    def find(self, name: bytes) -> Command:
        if command := self.all.get(name):
            return command
        upper = name[:256].decode(errors="replace").upper().encode()
        if command := self.all.get(upper) or self._own.get(upper):
            return command
        raise UnknownCommand(f"unknown command {name[:40].decode(errors='replace')!r}; COMMAND LIST names them all")


class BlockingConnection:
    """The `connection` of a command that runs in a thread."""

    def __init__(self, client: PluginConnection) -> None:
        self.vhost, self.address = client.vhost, client.address
        self._client = client
        self._loop = asyncio.get_running_loop()

    @property
    def user(self) -> str:
        return self._client.user

    def call(self, name: str, *arguments: object) -> Any:
        return asyncio.run_coroutine_threadsafe(self._client.call(name, *arguments), self._loop).result(PLUGIN_SECONDS)


def text(word: bytes) -> str:
    try:
        return word.decode()
    except UnicodeDecodeError:
        raise Invalid("an argument is not valid UTF-8") from None


def is_pending(result: object) -> TypeGuard[Awaitable[Any]]:
    return isinstance(result, asyncio.Future | CoroutineType)
