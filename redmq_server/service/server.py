"""The whole server: sockets, then Redis, then one node or several workers. It stops in the reverse order."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator
from dataclasses import replace
from importlib.metadata import version

from redmq_server.clock import Clock
from redmq_server.service import machine, tls
from redmq_server.service.hangups import keep_hangups
from redmq_server.service.private_redis import private_redis
from redmq_server.service.reactor import ContextService, install_reactor
from redmq_server.service.settings import Settings, Summary
from redmq_server.service.sockets import Listener, open_listeners

log = logging.getLogger(__name__)

LABELS = {"native": "Native", "amqp": "AMQP", "http": "Console"}


def make_service(settings: Settings) -> ContextService[list[tuple[str, str]]]:
    """Take the ports now, and do the rest when the service starts. Both steps raise StartupError."""
    keep_hangups()
    if settings.node.certificates:
        tls.check(settings.node.certificates)
    groups = open_listeners(settings.host, settings.endpoints, settings.workers)
    return ContextService(_serving(settings, groups, Clock()), _announce)


@contextlib.asynccontextmanager
async def _serving(
    settings: Settings, groups: list[list[Listener]], clock: Clock
) -> AsyncIterator[list[tuple[str, str]]]:
    """Gives the rows of the banner."""
    rows = [(LABELS[listener.endpoint.front_end], listener.url) for listener in groups[0]]
    exposed = [listener.url for listener in groups[0] if not listener.loopback and not listener.endpoint.tls]
    limits = settings.node.limits
    limits = replace(limits, max_connections=machine.make_room_for_connections(limits.max_connections))
    settings = replace(settings, node=replace(settings.node, limits=limits))

    async with contextlib.AsyncExitStack() as stack:
        # Redis may fork to rewrite its file, which can double its use of memory.
        max_memory = settings.redis_max_memory or machine.memory_bytes() // 4
        if (redis_url := settings.redis_url) is None:
            redis_url = await stack.enter_async_context(private_redis(settings, max_memory, clock))
        summary = await stack.enter_async_context(_brokers(settings, groups, redis_url, clock))
        private = f"private, up to {max_memory / 2**20:,.0f} MiB, with its data in {settings.data_dir}"
        rows += [("Redis", summary.redis if settings.redis_url else private), ("Handlers", ", ".join(summary.handlers))]
        if settings.workers > 1:
            rows.append(("Workers", str(settings.workers)))
        if exposed:
            log.warning("Without --tls-cert, the network can read passwords and messages on %s", ", ".join(exposed))
        if settings.node.certificates:
            tls.warn_if_expired(settings.node.certificates)
        yield rows
        machine.tell_systemd("STOPPING=1")
        log.info("Stopping")
    log.info("RedMQ has stopped")


def _brokers(
    settings: Settings, groups: list[list[Listener]], redis_url: str, clock: Clock
) -> contextlib.AbstractAsyncContextManager[Summary]:
    # Imported here, so that a parent of workers does not carry a broker's code in memory.
    if settings.workers > 1:
        from redmq_server.service.workers import workers

        return workers(settings, groups, redis_url, clock)
    from redmq_server.service.node import node_on_redis
    from redmq_server.service.reloading import freeze_imports

    freeze_imports()
    return node_on_redis(install_reactor(), settings, groups[0], redis_url, clock, alone=settings.redis_url is None)


def _announce(rows: list[tuple[str, str]]) -> None:
    for label, text in rows:
        log.info("%-9s %s", label, text)
    log.info("RedMQ is ready (version %s, process %d)", version("redmq"), os.getpid())
    machine.tell_systemd("READY=1")
