"""A broker's routers, one for each virtual host, and the version of the plugins that they share."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.model.limits import Limits
from redmq_server.plugins.errors import PluginFault, what_happened
from redmq_server.plugins.executor import Mode, run_once
from redmq_server.plugins.instances import Clients, Instance
from redmq_server.plugins.loading import Plugins, load_plugins
from redmq_server.plugins.sources import Sources
from redmq_server.plugins.watchdog import Watchdog
from redmq_server.routing.readiness import make_instances, make_ready, require_unused
from redmq_server.routing.router import VhostRouter
from redmq_server.routing.version import Version
from redmq_server.tasks import Signal, Tasks

LOAD_SECONDS = 30.0
# A reload waits this long for the old version's calls and `stop` hooks, and then leaves them to finish.
RETIRE_SECONDS = 6.0


class Routers:
    """`redis` and `async_redis` make the plugins' clients, and are called when a plugin first wants one."""

    def __init__(
        self,
        plugins: Plugins,
        limits: Limits,
        redis: Callable[[], Any],
        async_redis: Callable[[], Any],
        clock: Clock,
    ) -> None:
        self._limits = limits
        self.clock = clock
        self._clients: Clients = {"redis": cache(redis), "async_redis": cache(async_redis)}
        self._watchdog = Watchdog(limits.route_seconds, self.clock)
        self._version = Version(plugins, None, limits.route_seconds, self._watchdog, self.clock)
        self._incoming: Version | None = None
        self._routers: dict[str, VhostRouter] = {}
        self._reloading = asyncio.Lock()
        self._tasks = Tasks()
        self._retiring: set[asyncio.Task[None]] = set()
        # Just after a new version has begun to serve.
        self.reloaded: Signal[*tuple[()]] = Signal()
        # A plugin that cannot be made should stop start-up, not the first send to it.
        make_instances(self.router("/").code, None)

    @property
    def plugins(self) -> Plugins:
        return self._version.plugins

    def router(self, vhost: str) -> VhostRouter:
        if vhost not in self._routers:
            router = self._routers[vhost] = VhostRouter(vhost, self._version, self._clients, self._limits)
            if self._incoming:
                router.receive(self._incoming)
        return self._routers[vhost]

    def drop(self, vhost: str) -> None:
        if router := self._routers.pop(vhost, None):
            instances = [*router.code, *(router.incoming or ())]
            if any(hasattr(instance.cls, "stop") for instance in instances):
                self._retire(None, instances)

    def statistics(self) -> list[dict[str, Any]]:
        """For each handler: its name, mode, source and version, and the fields of `Tally`."""
        return [handler.statistics() for handler in self._version.handlers.values()]

    async def run_command(self, vhost: str, name: str, call: Callable[[Callable[..., Any], Mode], Any]) -> Any:
        """Run a user's command, by having `call` called with its `run` method and the way in which that runs."""
        version = self._version
        if name not in version.users_commands:
            raise PluginFault("has just been removed")
        instance, executor = self.router(vhost).code.command(version.users_commands[name]), version.executors[name]
        with version.in_use():
            await instance.prepare()
            if not instance.ready:
                raise PluginFault(f"could not start: it {what_happened(instance.failure or PluginFault('stopped'))}")
            work = partial(call, instance.plugin.run, executor.mode)
            if executor.mode == "inline":
                work = partial(self._watchdog.run, f"the command {name}", work)
            return await executor.run(work)

    async def start(self) -> None:
        """Run the `start` hooks. Raises `StartupError`."""
        if self._version.has_users_code:
            self._watchdog.start()
        await make_ready(lambda: [(self.router("/").code, None)])

    async def reload(self) -> None:
        """Load the plugins again, and serve with them. After a `StartupError`, the old ones go on as before."""
        async with self._reloading:
            old, sources = self._version, Sources(self.plugins.sources)
            sources.displace(old.plugins.sources)
            try:
                self._incoming = new = await self._load(sources)
                await self._make_ready(new)
            except BaseException:
                sources.abandon()
                incoming = [router.incoming for router in self._routers.values() if router.incoming]
                for router in self._routers.values():
                    router.incoming = None
                if self._incoming:
                    self._retire(self._incoming, [instance for code in incoming for instance in code])
                self._incoming = None
                raise
            sources.keep()
            replaced = [instance for router in self._routers.values() for instance in router.switch()]
            self._version, self._incoming = new, None
            self._watchdog.forgive()
            self.reloaded.emit()
            kept = {instance for router in self._routers.values() for instance in router.code}
            retiring = self._retire(old, [instance for instance in replaced if instance not in kept])
            await self.clock.wait(retiring, RETIRE_SECONDS)

    async def stop(self) -> None:
        """Run the `stop` hooks, and then close."""
        self._retire(None, [instance for router in self._routers.values() for instance in router.code])
        await self.clock.wait(asyncio.gather(*self._retiring, return_exceptions=True), RETIRE_SECONDS)
        await self._tasks.cancel()
        self.close()

    def close(self) -> None:
        self._watchdog.close()
        self._version.close()
        self.plugins.sources.release()

    async def _load(self, sources: Sources) -> Version:
        """In a thread, since an import can take seconds."""
        load = partial(load_plugins, self.plugins.paths, self.plugins.extra, sources)
        plugins, error = await run_once("load-plugins", load, LOAD_SECONDS, self.clock)
        if error:
            raise error if isinstance(error, StartupError) else StartupError(f"loading them {what_happened(error)}")
        return Version(plugins, self._version, self._limits.route_seconds, self._watchdog, self.clock)

    async def _make_ready(self, new: Version) -> None:
        """It returns with no wait after its last check, so the caller switches to what was checked."""
        require_unused(self._routers.values(), new)
        if new.has_users_code:
            self._watchdog.start()
        for router in list(self._routers.values()):
            if router.incoming is None:
                make_instances(router.receive(new), None if router.vhost == "/" else router.code)
                await asyncio.sleep(0)
        await make_ready(lambda: [(each.incoming, each.code) for each in self._routers.values() if each.incoming])
        require_unused(self._routers.values(), new)

    def _retire(self, version: Version | None, instances: Iterable[Instance]) -> asyncio.Task[None]:
        async def retire() -> None:
            try:
                if version:
                    await version.wait_until_unused()
                await asyncio.gather(*(instance.stop() for instance in instances))
            finally:
                if version:
                    version.close(self._version)
                    version.plugins.unload()

        self._retiring.add(task := self._tasks.spawn(retire()))
        task.add_done_callback(self._retiring.discard)
        return task
