"""A plugin's instance: making it with the attributes that the broker gives it, and its `start` and `stop` hooks."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable
from typing import Any

from redmq_server.clock import Clock
from redmq_server.plugins.executor import run_once
from redmq_server.plugins.watchdog import Watchdog

log = logging.getLogger(__name__)

# What makes each Redis client, by the name of the attribute that holds it.
Clients = dict[str, Callable[[], Any]]

START_SECONDS = 30.0
STOP_SECONDS = 5.0
# After a failed start, what needs the instance fails at once for this long.
RETRY_SECONDS = 1.0


class _Supplied:
    """An attribute that is fetched when first used, so that a plugin that needs no Redis client gets none."""

    def __init__(self, name: str, fetch: Callable[[], Any]) -> None:
        self._name = name
        self._fetch = fetch

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._name, self._fetch())


def instantiate(cls: type, router: object, clients: Clients) -> Any:
    """Make a plugin that has `self.router` and the Redis clients already within its `__init__`."""
    supplied = {name: _Supplied(name, fetch) for name, fetch in clients.items() if getattr(cls, name, None) is None}
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "router": router, **supplied}
    return type(cls)(cls.__name__, (cls,), names)()


class Instance:
    """It serves only once it is `ready`, which one with no `start` hook is from the first."""

    def __init__(self, cls: type, plugin: Any, watchdog: Watchdog, clock: Clock) -> None:
        self.cls = cls
        self.plugin = plugin
        self._watchdog = watchdog
        self._clock = clock
        self._started = self.ready = not callable(getattr(cls, "start", None))
        # What `start` raised, the last time that it was tried.
        self.failure: BaseException | None = None
        self._failed_at = -math.inf
        self._preparing: asyncio.Task[None] | None = None

    def begin(self) -> None:
        """Set about making it ready."""
        if not (self.ready or self._preparing) and self._clock.monotonic() - self._failed_at > RETRY_SECONDS:
            self._preparing = asyncio.get_running_loop().create_task(self._prepare())

    async def prepare(self) -> None:
        """Return once it is `ready`, or has a `failure`."""
        self.begin()
        if self._preparing:
            await asyncio.shield(self._preparing)

    async def stop(self) -> None:
        if self._preparing and not await self._clock.wait(preparing := self._preparing, STOP_SECONDS):
            preparing.cancel()
        started, self._started, self.ready, self._failed_at = self._started, False, False, math.inf
        if started and callable(getattr(self.cls, "stop", None)):
            error = await self._run_hook("stop", STOP_SECONDS)
            if error:
                log.error("the plugin %s failed to stop", self.cls.__name__, exc_info=error)

    async def _prepare(self) -> None:
        try:
            if not self._started:
                self.failure = await self._run_hook("start", START_SECONDS)
                if self.failure:
                    self._failed_at = self._clock.monotonic()
                    return
                self._started = True
            await self._catch_up()
            self.ready = True
        finally:
            self._preparing = None

    async def _run_hook(self, name: str, seconds: float) -> BaseException | None:
        """Returns what it raised."""
        hook = getattr(self.plugin, name)

        async def watched() -> None:
            await self._watchdog.run_async(f"the {name} of {self.cls.__name__}", hook())

        function = watched if inspect.iscoroutinefunction(hook) else hook
        _, error = await run_once(f"{name}-{self.cls.__name__}", function, seconds, self._clock)
        return error

    async def _catch_up(self) -> None:
        """Whatever must happen between `start` and serving."""
