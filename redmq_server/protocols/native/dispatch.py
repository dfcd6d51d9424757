"""The table of commands, and how each kind of plugin is run."""

import asyncio
import contextlib
import inspect
import logging
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from queue import SimpleQueue
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

from redmq_client.protocol.errors import Invalid, RedMQError, Unavailable
from redmq_server.broker import Broker
from redmq_server.plugins.loading import source, unfit

if TYPE_CHECKING:
    from redmq_server.protocols.native.caller import Caller

log = logging.getLogger(__name__)

Needs = Literal["nothing", "login", "session"]

PLUGIN_SECONDS = 60.0
_THREADS = 16


class UnknownCommand(RedMQError):
    """Its code is ERR, and its words are Redis's, since Redis clients look for them as they connect."""


class Command:
    """One ICommand. Besides `pure` and `binary`, a built-in class may set these:

    `needs`: what must have happened on the connection first.
    `pipelined`: it acts at once and only its reply waits, so the next such command need not.
    """

    def __init__(self, name: str, cls: type, broker: Broker) -> None:
        self.name = name
        self.built_in = source(cls) == "built-in"
        self.needs: Needs = getattr(cls, "needs", "session") if self.built_in else "session"
        self.pipelined: bool = self.built_in and getattr(cls, "pipelined", False)
        self._binary: bool = getattr(cls, "binary", False)
        try:
            self._run = broker.routers.instantiate(cls, "/").run
            parameters = list(inspect.signature(self._run).parameters.values())[1:]
        except (Exception, SystemExit) as error:
            raise unfit(cls, f"making one raised {error!r}") from None
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.least = sum(each.default is each.empty for each in positional)
        self.most = sys.maxsize if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(positional)
        self.summary = (cls.__doc__ or "").strip().partition("\n")[0]
        inline = getattr(cls, "pure", False) or inspect.iscoroutinefunction(self._run)
        self._threads = None if inline else _Threads(name)

    def start(self, caller: "Caller", words: Sequence[bytes]) -> Any:
        """The reply, or an awaitable of it."""
        if not self.least <= len(words) <= self.most:
            usage = f": {self.summary}" if self.built_in else ""
            raise Invalid(f"wrong number of arguments for {self.name}{usage}")
        arguments = words if self._binary else [text(word) for word in words]
        if self.built_in:
            return self._run(caller, *arguments)
        return self._run_plugin(caller, arguments)

    def explain(self, error: BaseException) -> RedMQError:
        """What to tell the client. An unexpected error's text might hold anything, so it goes to the log alone."""
        if isinstance(error, RedMQError):
            return error
        log.error("the command %s failed", self.name, exc_info=error)
        return RedMQError(f"the command {self.name} failed with {type(error).__name__}; see the broker's log")

    async def _run_plugin(self, caller: "Caller", arguments: Sequence[Any]) -> Any:
        try:
            async with asyncio.timeout(PLUGIN_SECONDS) as limit:
                if self._threads:
                    blocking = BlockingCaller(caller)
                    result = await self._threads.run(lambda: self._run(blocking, *arguments))
                else:
                    result = self._run(caller, *arguments)
                return await result if inspect.isawaitable(result) else result
        except TimeoutError:
            if limit.expired():
                raise Unavailable(f"the command {self.name} took over {PLUGIN_SECONDS:g} s") from None
            raise
        except (SystemExit, KeyboardInterrupt) as error:
            raise self.explain(error) from None


class Commands:
    def __init__(self, broker: Broker) -> None:
        self.all = {name.encode(): Command(name, cls, broker) for name, cls in broker.plugins.commands.items()}

    def find(self, name: bytes) -> Command:
        if command := self.all.get(name) or self.all.get(name[:256].decode(errors="replace").upper().encode()):
            return command
        raise UnknownCommand(f"unknown command {name[:40].decode(errors='replace')!r}; COMMAND LIST names them all")


class BlockingCaller:
    """The `connection` of a command that runs in a thread."""

    def __init__(self, caller: "Caller") -> None:
        self.user, self.vhost, self.address = caller.user, caller.vhost, caller.address
        self._caller = caller
        self._loop = asyncio.get_running_loop()

    def call(self, name: str, *arguments: object) -> Any:
        return asyncio.run_coroutine_threadsafe(self._caller.call(name, *arguments), self._loop).result(PLUGIN_SECONDS)


class _Threads:
    """One command's own pool. Its threads are daemons, so that a stuck call cannot hold up the server's exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        self._started = 0
        self._free = asyncio.Semaphore(_THREADS)
        self._busy = 0

    async def run(self, job: Callable[[], Any]) -> Any:
        await self._free.acquire()
        self._busy += 1
        if self._busy > self._started:
            self._started += 1
            threading.Thread(target=self._work, name=f"command-{self._name}", daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((job, future))
        result, error = await future
        if error:
            raise error
        return result

    def _work(self) -> None:
        while True:
            job, future = self._jobs.get()
            try:
                outcome: tuple[Any, BaseException | None] = job(), None
            except BaseException as error:
                outcome = None, error
            # The loop may have closed meanwhile.
            with contextlib.suppress(RuntimeError):
                future.get_loop().call_soon_threadsafe(self._finish, future, outcome)

    def _finish(self, future: asyncio.Future[Any], outcome: object) -> None:
        self._busy -= 1
        self._free.release()
        if not future.done():
            future.set_result(outcome)


def text(word: bytes) -> str:
    try:
        return word.decode()
    except UnicodeDecodeError:
        raise Invalid("an argument is not valid UTF-8") from None


def is_pending(result: object) -> TypeGuard[Awaitable[Any]]:
    return isinstance(result, asyncio.Future | CoroutineType)
