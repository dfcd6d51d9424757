"""Where asyncio code meets Twisted's reactor and its idea of a service."""

import asyncio
import contextlib
import functools
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from twisted.application.service import Service
from twisted.internet.asyncioreactor import AsyncioSelectorReactor
from twisted.internet.defer import Deferred
from twisted.internet.error import ReactorNotRunning
from twisted.internet.main import installReactor

from redmq_server.model.errors import StartupError

T = TypeVar("T")


class _Reactor(AsyncioSelectorReactor):
    def stop(self) -> None:
        """Each SIGINT and SIGTERM calls this, and a second one asks for nothing new."""
        with contextlib.suppress(ReactorNotRunning):
            super().stop()  # type: ignore[no-untyped-call]


@functools.cache
def install_reactor() -> AsyncioSelectorReactor:
    """The process's reactor. On any other than asyncio's, the Redis client would hang with no error."""
    if "twisted.internet.reactor" not in sys.modules:
        installReactor(_Reactor())
    from twisted.internet import reactor

    if not isinstance(reactor, AsyncioSelectorReactor):
        raise StartupError(f"RedMQ needs Twisted's asyncio reactor, not {type(reactor).__name__}: {_advice()}.")
    return reactor


def _advice() -> str:
    """twistd and twist import every Twisted plugin before they read --reactor, so that option cannot help a plugin."""
    reactor = sys.modules["twisted.internet.reactor"]
    for name, module in list(sys.modules.items()):
        twisteds_own = name.startswith("twisted.") and not name.startswith("twisted.plugins.")
        if not twisteds_own and any(value is reactor for value in getattr(module, "__dict__", {}).values()):
            where = getattr(module, "__file__", name)
            return f"{where} imported it too early. Move that import into a function, or use `redmq serve`"
    return "leave out --reactor, or if a Twisted plugin imports the reactor, use `redmq serve`"


class ContextService(Service, Generic[T]):
    """A service that enters an asynchronous context when it starts, and leaves it when it stops."""

    def __init__(self, context: contextlib.AbstractAsyncContextManager[T], ready: Callable[[T], None]) -> None:
        self._context = context
        self._ready = ready
        self._reactor = install_reactor()
        self._loop = self._reactor._asyncioEventloop
        self._stack = contextlib.AsyncExitStack()

    def startService(self) -> None:
        # Start-up runs to its end here, ahead of the reactor, because this call's outcome is all that the command
        # which launched a daemon hears of it.
        asyncio.set_event_loop(self._loop)
        with _ctrl_c_kills():
            value = self._loop.run_until_complete(self._stack.enter_async_context(self._context))
        self.running = True
        # Only then are signals handled, so whoever hears "ready" may send SIGTERM.
        self._reactor.callWhenRunning(self._ready, value)

    def stopService(self) -> Deferred[None]:
        self.running = False
        return Deferred.fromFuture(self._loop.create_task(self._stack.aclose()))

    def run(self) -> None:
        """Do as twistd would: serve until SIGTERM or SIGINT."""
        self.startService()
        self._reactor.addSystemEventTrigger("before", "shutdown", self.stopService)
        self._reactor.run()


@contextlib.contextmanager
def _ctrl_c_kills() -> Iterator[None]:
    """Start-up has no work to finish, and its children end with it. A KeyboardInterrupt could land anywhere."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
