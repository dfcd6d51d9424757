"""A loaded handler: how it is run, and how it has fared. All virtual hosts share it."""

import inspect
import logging
from collections.abc import Callable
from time import monotonic, perf_counter
from typing import Any

from redmq_client.protocol.errors import RouteError
from redmq_server.plugins.decorators import traits
from redmq_server.plugins.loading import source
from redmq_server.routing.calls import Call, Fault
from redmq_server.routing.tasks import TaskPool
from redmq_server.routing.threads import ThreadPool
from redmq_server.routing.wording import describe

log = logging.getLogger(__name__)

# A handler that fails for every message must not flood the log.
LOG_EVERY_SECONDS = 10.0
BINDING_HOOKS = ("check_binding", "binding_added", "binding_removed")


class _Supplied:
    """An attribute that is fetched when first used, so that a plugin that needs no Redis client gets none."""

    def __init__(self, name: str, fetch: Callable[[], Any]) -> None:
        self._name = name
        self._fetch = fetch

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._fetch())


def instantiate(cls: type, router: object, clients: dict[str, Callable[[], Any]]) -> Any:
    """Make a plugin that has `self.router` and the Redis clients already within its `__init__`."""
    supplied = {name: _Supplied(name, fetch) for name, fetch in clients.items() if getattr(cls, name, None) is None}
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "router": router, **supplied}
    return type(cls)(cls.__name__, (cls,), names)()


class Handler:
    def __init__(self, name: str, cls: type, seconds: float) -> None:
        self.name = name
        self.cls = cls
        promised = traits(cls)
        self.cache = promised.cache
        # Whether AMQP's further keys each get a call. One that picks a single binding would pick another for each.
        self.each_key = not promised.ignores_key and promised.bindings != "one"
        # None until the handler shows, by asking for bindings, that it uses them.
        self.binding_use = promised.bindings or ("each" if any(hasattr(cls, hook) for hook in BINDING_HOOKS) else None)
        self.pool: ThreadPool | TaskPool | None
        if promised.pure:
            self.mode, self.pool = "inline", None
        elif inspect.iscoroutinefunction(cls.route):  # type: ignore[attr-defined]
            self.mode, self.pool = "async", TaskPool(seconds)
        else:
            self.mode, self.pool = "threads", ThreadPool(name, seconds)
        self.calls = 0
        self.errors = 0
        self.seconds = 0.0
        self.last_error: str | None = None
        self._next_log = 0.0

    def run_inline(self, call: Call) -> None:
        started = perf_counter()
        call.run()
        self.seconds += perf_counter() - started
        self.calls += 1

    async def run_pooled(self, calls: list[Call]) -> None:
        assert self.pool
        await self.pool.run(calls)
        self.calls += len(calls)
        self.seconds += sum([call.seconds for call in calls])

    def blame(self, error: BaseException, hook: str = "") -> RouteError:
        """Count and log a failure, and return the error for the sender."""
        broke_rule = isinstance(error, Fault)
        what = str(error) if broke_rule else f"raised {describe(error)}"
        text = f"the handler {self.name!r}{f', in {hook},' if hook else ''} {what}"
        self.errors += 1
        self.last_error = text
        if (now := monotonic()) >= self._next_log:
            self._next_log = now + LOG_EVERY_SECONDS
            log.error("%s (%d errors so far)", text, self.errors, exc_info=None if broke_rule else error)
        return RouteError(text)

    def statistics(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "mode": self.mode,
            "source": source(self.cls),
            "calls": self.calls,
            "errors": self.errors,
            "seconds": self.seconds,
            "last_error": self.last_error,
        }
