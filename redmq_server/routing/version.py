"""One version of the plugins, from its load until the last call in it has ended."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from redmq_server.clock import Clock
from redmq_server.plugins.executor import Executor, mode_of
from redmq_server.plugins.loading import BUILT_IN, Plugins, source
from redmq_server.plugins.watchdog import Watchdog
from redmq_server.routing.loaded_handler import LoadedHandler, Tally

COMMAND_SECONDS = 60.0


class Version:
    """A built-in handler never changes, so it is the same object as in the `earlier` version, and is not restarted."""

    def __init__(
        self, plugins: Plugins, earlier: "Version | None", seconds: float, watchdog: Watchdog, clock: Clock
    ) -> None:
        self.plugins = plugins
        self.watchdog = watchdog
        self.clock = clock
        self.handlers: dict[str, LoadedHandler] = {}
        # Those that this version brings.
        self.new_handlers: dict[str, LoadedHandler] = {}
        for name, cls in plugins.routes.items():
            handler = earlier.handlers.get(name) if earlier else None
            if not (handler and handler.cls is cls and source(cls) == BUILT_IN):
                tally = handler.tally if handler else Tally()
                handler = LoadedHandler(cls, plugins.versions[cls], tally, seconds, watchdog, clock)
                self.new_handlers[name] = handler
            self.handlers[name] = handler
        self.users_commands = {name: cls for name, cls in plugins.commands.items() if source(cls) != BUILT_IN}
        # A command changes things, so its thread is left to finish.
        self.executors = {
            name: Executor(
                f"command-{name}",
                mode_of(cls.run, getattr(cls, "pure", False)),  # type: ignore[attr-defined]
                COMMAND_SECONDS,
                clock,
                interrupts=False,
            )
            for name, cls in self.users_commands.items()
        }
        self._users = 0
        self._unused = asyncio.Event()
        self._unused.set()

    @property
    def has_users_code(self) -> bool:
        return bool(self.users_commands) or any(source(cls) != BUILT_IN for cls in self.plugins.routes.values())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        self._unused.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()

    async def wait_until_unused(self) -> None:
        """Every call has a time limit, so this ends."""
        await self._unused.wait()

    def close(self, survivor: "Version | None" = None) -> None:
        """End its threads and tasks, but for those that it shares with the `survivor`."""
        for name, handler in self.handlers.items():
            if survivor is None or survivor.handlers.get(name) is not handler:
                handler.executor.close()
        for executor in self.executors.values():
            executor.close()
