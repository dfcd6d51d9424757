"""A loaded handler: how it is run, and how it has fared. All virtual hosts share it."""

import logging
from time import perf_counter
from typing import Any

from redmq_client.protocol.errors import RouteError
from redmq_server.clock import Clock
from redmq_server.plugins.decorators import traits
from redmq_server.plugins.errors import PluginFault, describe
from redmq_server.plugins.executor import Executor, mode_of
from redmq_server.plugins.loading import source
from redmq_server.routing.calls import RouteCall

log = logging.getLogger(__name__)

# A handler that fails for every message must not flood the log.
LOG_EVERY_SECONDS = 10.0
BINDING_HOOKS = ("check_binding", "binding_added", "binding_removed")


class LoadedHandler:
    def __init__(self, name: str, cls: type, seconds: float, clock: Clock) -> None:
        self.name = name
        self.cls = cls
        promised = traits(cls)
        self.cache = promised.cache
        # Whether AMQP's further keys each get a call. One that picks a single binding would pick another for each.
        self.each_key = not promised.ignores_key and promised.bindings != "one"
        # None until the handler shows, by asking for bindings, that it uses them.
        self.binding_use = promised.bindings or ("each" if any(hasattr(cls, hook) for hook in BINDING_HOOKS) else None)
        mode = mode_of(cls.route, promised.pure)  # type: ignore[attr-defined]
        self.executor = Executor(f"route-{name}", mode, seconds, clock, interrupts=True)
        self.inline = mode == "inline"
        self._clock = clock
        self.calls = 0
        self.errors = 0
        self.seconds = 0.0
        self.last_error: str | None = None
        self._next_log = 0.0

    def run_inline(self, call: RouteCall) -> None:
        started = perf_counter()
        call.run()
        self.seconds += perf_counter() - started
        self.calls += 1

    async def run_pooled(self, calls: list[RouteCall]) -> None:
        await self.executor.run_batch(calls)
        self.calls += len(calls)
        self.seconds += sum([call.seconds for call in calls])

    def report(self, error: BaseException, hook: str = "") -> RouteError:
        """Count and log a failure, and return the error for the sender."""
        broke_rule = isinstance(error, PluginFault)
        what = str(error) if broke_rule else f"raised {describe(error)}"
        text = f"the handler {self.name!r}{f', in {hook},' if hook else ''} {what}"
        self.errors += 1
        self.last_error = text
        if (now := self._clock.monotonic()) >= self._next_log:
            self._next_log = now + LOG_EVERY_SECONDS
            log.error("%s (%d errors so far)", text, self.errors, exc_info=None if broke_rule else error)
        return RouteError(text)

    def statistics(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "mode": self.executor.mode,
            "source": source(self.cls),
            "calls": self.calls,
            "errors": self.errors,
            "seconds": self.seconds,
            "last_error": self.last_error,
        }
