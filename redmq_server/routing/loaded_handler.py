"""A loaded handler: how it is run, and how it has fared. All virtual hosts share it."""

import logging
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from msgspec import Struct, structs

from redmq_client.protocol.errors import RouteError
from redmq_client.protocol.wording import counted
from redmq_server.clock import Clock
from redmq_server.plugins.decorators import traits
from redmq_server.plugins.errors import Overran, PluginFault, what_happened
from redmq_server.plugins.executor import Executor, mode_of
from redmq_server.plugins.loading import source
from redmq_server.plugins.threads import Interrupted
from redmq_server.plugins.watchdog import LOOK_SECONDS, Watchdog
from redmq_server.routing.calls import RouteCall

log = logging.getLogger(__name__)

# A handler that fails for every message must not flood the log.
LOG_EVERY_SECONDS = 10.0
BINDING_HOOKS = ("check_binding", "binding_added", "binding_removed")


class Tally(Struct):
    """What has happened to real sends. Each version of a handler goes on from the last one's."""

    calls: int = 0
    errors: int = 0
    rejected: int = 0
    seconds: float = 0.0
    last_error: str | None = None
    last_error_time: float | None = None


class LoadedHandler:
    def __init__(self, cls: type, version: str, tally: Tally, seconds: float, watchdog: Watchdog, clock: Clock) -> None:
        self.name = cls.__name__
        self.title = f"the handler {self.name!r}"
        self.cls = cls
        self.version = version
        self.tally = tally
        promised = traits(cls)
        self.cache = promised.cache
        # Whether AMQP's further keys each get a call. One that picks a single binding would pick another for each.
        self.each_key = not promised.ignores_key and promised.bindings != "one"
        # None until the handler shows, by asking for bindings, that it uses them.
        self.binding_use = promised.bindings or ("each" if any(hasattr(cls, hook) for hook in BINDING_HOOKS) else None)
        mode = mode_of(cls.route, promised.pure)  # type: ignore[attr-defined]
        self.executor = Executor(f"route-{self.name}", mode, seconds, clock, interrupts=True)
        # Whether its calls may follow each other with no turn of the reactor, which ends when one has to be stopped.
        self.inline = mode == "inline"
        self.watchdog = watchdog
        self._clock = clock
        self._next_log = 0.0

    def run_inline(self, call: RouteCall, tally: Tally) -> None:
        watchdog = self.watchdog
        watchdog.plugin, watchdog.call = self.title, call
        started = perf_counter()
        try:
            call.run()
            watchdog.call = None
        except Interrupted:
            watchdog.call = None
        tally.seconds += perf_counter() - started
        tally.calls += 1
        if call.error is not None and isinstance(call.error, Overran):
            self.inline = False

    async def run_batch(self, calls: list[RouteCall], tally: Tally) -> None:
        if self.executor.mode != "inline":
            for call in calls if self.executor.mode == "async" else ():
                call.route = partial(self._watched, call.route)
            await self.executor.run_batch(calls)
            tally.calls += len(calls)
            tally.seconds += sum([call.seconds for call in calls])
            return
        for call in calls:
            self.run_inline(call, tally)
            if isinstance(call.error, Overran):
                # Many such sends in a row must still leave the reactor time for everyone else.
                await self._clock.sleep(LOOK_SECONDS)
        self.inline = not self.watchdog.suspects(self.title)

    def _watched(self, route: Callable[..., Any], *arguments: Any) -> Any:
        return self.watchdog.run_async(self.title, route(*arguments))

    def failure(self, error: BaseException, hook: str = "") -> RouteError:
        """The error for the sender."""
        return RouteError(f"{self.title}{f', in {hook},' if hook else ''} {what_happened(error)}")

    def report(self, error: BaseException, hook: str = "") -> RouteError:
        """Count and log a failure, and return the error for the sender."""
        failure, tally = self.failure(error, hook), self.tally
        tally.errors += 1
        tally.last_error, tally.last_error_time = str(failure), self._clock.time()
        if (now := self._clock.monotonic()) >= self._next_log:
            self._next_log = now + LOG_EVERY_SECONDS
            cause = None if isinstance(error, PluginFault) else error
            log.error("%s (%s so far)", failure, counted(tally.errors, "error"), exc_info=cause)
        return failure

    def statistics(self) -> dict[str, Any]:
        about = {"name": self.name, "mode": self.executor.mode, "source": source(self.cls), "version": self.version}
        return about | structs.asdict(self.tally)
