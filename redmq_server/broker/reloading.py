"""Reloading the plugins, on this broker or on all of them."""

import asyncio
import gc
import logging
import os
import socket

from msgspec import Struct

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker.admin import Admin
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.cluster.rpc import BrokerGone, Method, Rpc
from redmq_server.model.errors import StartupError
from redmq_server.plugins.loading import Plugins
from redmq_server.routing import Routers
from redmq_server.tasks import Tasks
from redmq_server.topology.cache import TopologyCache

log = logging.getLogger(__name__)


class ReloadReport(Struct):
    """With an `error`, the broker goes on with the plugins that it had. Commands are named in upper case."""

    node: str
    host: str
    pid: int
    error: str | None = None
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []


# Longer than loading, starting and stopping may take together.
RELOAD = Method("reload", type(None), ReloadReport, seconds=80.0)
THREADS_END_SECONDS = 0.1


class Reloader:
    def __init__(
        self, node: str, routers: Routers, cache: TopologyCache, rpc: Rpc, lease: LeaseKeeper, tasks: Tasks
    ) -> None:
        self._node = node
        self._routers = routers
        self._cache = cache
        self._rpc = rpc
        self._lease = lease
        self._tasks = tasks
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[ReloadReport] | None = None
        rpc.serve(RELOAD, lambda _: asyncio.shield(self.request()))
        routers.reloaded.connect(self._apply_policies)

    @property
    def plugins(self) -> Plugins:
        return self._routers.plugins

    def request(self) -> asyncio.Task[ReloadReport]:
        """Reload this broker. Requests that come while one is running share the next, so none may cancel it."""
        if self._next is None:
            self._next = self._tasks.spawn(self._reload())
        return self._next

    async def everywhere(self, admin: Admin) -> list[ReloadReport]:
        """Each broker reloads for itself, so some may succeed and others not."""
        await admin.topology()
        # One may have joined since this broker last renewed its lease, and asking after a stranger renews it.
        await self._lease.find_dead({""})
        reports = await asyncio.gather(*map(self._ask, sorted({self._node, *self._lease.leases})))
        return [report for report in reports if report]

    async def _ask(self, node: str) -> ReloadReport | None:
        lease = self._lease.leases.get(node)
        answer = self._tasks.spawn(self._rpc.call(node, RELOAD, None))
        try:
            while not await self._routers.clock.wait(answer, 0.5):
                if node != self._node and node not in self._lease.leases:
                    return None
            return answer.result()
        except BrokerGone:
            return None
        except RedMQError as error:
            host, pid = (lease.machine.partition(" ")[0], lease.pid) if lease else ("", 0)
            return ReloadReport(node, host, pid, f"{error}, so it is not known which plugins it runs")
        finally:
            answer.cancel()

    async def _reload(self) -> ReloadReport:
        async with self._turn:
            self._next = None
            report, before = ReloadReport(self._node, socket.gethostname(), os.getpid()), _versions(self.plugins)
            try:
                await self._routers.reload()
            except StartupError as error:
                log.error("The plugins were not reloaded, and the old ones go on: %s", error)
                report.error = str(error)
                return report
            finally:
                # Classes and modules are in cycles, so a busy plugin's data could otherwise outlast many reloads.
                self._routers.clock.call_later(THREADS_END_SECONDS, gc.collect)
            after = _versions(self.plugins)
        report.added, report.removed = sorted(after.keys() - before.keys()), sorted(before.keys() - after.keys())
        report.changed = sorted(name for name in before.keys() & after.keys() if before[name] != after[name])
        changes = {"added": report.added, "changed": report.changed, "removed": report.removed}
        summary = "; ".join(f"{what} {', '.join(names)}" for what, names in changes.items() if names)
        log.info("Reloaded the plugins: %s", summary or "none has changed")
        return report

    def _apply_policies(self) -> None:
        """A new handler brings an exchange of its own name, which a policy may match."""
        for vhost in self._cache.vhosts.values():
            if vhost.policies:
                vhost.apply_policies()


def _versions(plugins: Plugins) -> dict[str, str]:
    return {name: plugins.versions[cls] for name, cls in (plugins.commands | plugins.routes).items()}
