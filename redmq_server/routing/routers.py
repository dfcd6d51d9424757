"""A broker's routers, one for each virtual host, and the handlers that they share."""

from collections.abc import Callable
from functools import cache
from typing import Any

from redmq_server.clock import Clock
from redmq_server.model.limits import Limits
from redmq_server.plugins.errors import describe
from redmq_server.plugins.instances import Clients
from redmq_server.plugins.loading import Plugins, unfit
from redmq_server.routing.loaded_handler import LoadedHandler
from redmq_server.routing.router import VhostRouter


class Routers:
    """`redis` and `async_redis` make the plugins' clients, and are called when a plugin first wants one."""

    def __init__(
        self,
        plugins: Plugins,
        limits: Limits,
        redis: Callable[[], Any],
        async_redis: Callable[[], Any],
        clock: Clock | None = None,
    ) -> None:
        self._limits = limits
        self.clock = clock or Clock()
        self._clients: Clients = {"redis": cache(redis), "async_redis": cache(async_redis)}
        self._handlers = {
            name: LoadedHandler(name, cls, limits.route_seconds, self.clock) for name, cls in plugins.routes.items()
        }
        self._routers: dict[str, VhostRouter] = {}
        # A handler that cannot be made should stop start-up, not the first send to it.
        for handler in self._handlers.values():
            try:
                self.router("/").make_plugin(handler)
            except BaseException as error:
                raise unfit(handler.cls, f"its __init__ raised {describe(error)}") from error

    def router(self, vhost: str) -> VhostRouter:
        if vhost not in self._routers:
            self._routers[vhost] = VhostRouter(vhost, self._handlers, self._clients, self._limits, self.clock)
        return self._routers[vhost]

    def drop(self, vhost: str) -> None:
        self._routers.pop(vhost, None)

    def statistics(self) -> list[dict[str, Any]]:
        """For each handler: name, mode, source, calls, errors, seconds and last_error."""
        return [handler.statistics() for handler in self._handlers.values()]

    def close(self) -> None:
        for handler in self._handlers.values():
            handler.executor.close()
