"""One broker and its listeners: what a single server, each worker and the in-memory broker all run."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from twisted.internet.asyncioreactor import AsyncioSelectorReactor
from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IListeningPort, IProtocolFactory

from redmq_client.protocol.errors import RedMQError
from redmq_server.broker import Broker
from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.plugins.loading import load_plugins
from redmq_server.protocols import amqp, http, native
from redmq_server.service import tls
from redmq_server.service.data_folder import DataFolder
from redmq_server.service.disk_space import DiskSpace
from redmq_server.service.first_contents import add_first_contents
from redmq_server.service.machine import keep_buffers_in_the_heap
from redmq_server.service.reloading import reloading
from redmq_server.service.settings import FrontEnd, NodeSettings, Settings, Summary
from redmq_server.service.sockets import Listener
from redmq_server.service.transport import PromptTransport
from redmq_server.store.archive import Folder, Storage, open_storage
from redmq_server.store.redis import Link, connect
from redmq_server.store.redis.control import RedisControl

FLUSH_SECONDS = 1.0


@contextlib.asynccontextmanager
async def node_on_redis(
    reactor: AsyncioSelectorReactor,
    settings: Settings,
    listeners: Sequence[Listener],
    redis_url: str,
    clock: Clock,
    *,
    alone: bool,
) -> AsyncIterator[Summary]:
    async with contextlib.AsyncExitStack() as stack:
        disk_room, storage = None, open_storage(settings.archive) if settings.archive else None
        if settings.redis_url is None:
            control = RedisControl(redis_url, clock)
            stack.push_async_callback(control.close)
            disk_room = DiskSpace(settings, control).room_for_messages
            storage = storage or Folder(DataFolder(settings.data_dir).archive, private=True)
        link = await connect(redis_url, allow_volatile=settings.allow_volatile_redis)
        broker = await stack.enter_async_context(
            node(reactor, settings.node, listeners, link, alone=alone, disk_room=disk_room, storage=storage)
        )
        await stack.enter_async_context(reloading(broker.reloader, watch=settings.node.watch))
        yield Summary(link.description, list(broker.plugins.routes))


@contextlib.asynccontextmanager
async def node(
    reactor: AsyncioSelectorReactor,
    settings: NodeSettings,
    listeners: Sequence[Listener],
    link: Link,
    plugin_classes: Sequence[type] = (),
    *,
    alone: bool = False,
    disk_room: Callable[[], Awaitable[int]] | None = None,
    message_clock: Clock | None = None,
    storage: Storage | None = None,
) -> AsyncIterator[Broker]:
    """Serve until the block ends. The node takes over the listeners' sockets and the link, and closes them.

    `alone` says that no other broker is alive on this Redis, so whatever others held can return at once.
    `disk_room` gives the bytes of messages that a private Redis's disk can still take.
    `message_clock` times delays and expiry, in place of the machine's.
    `storage` is where the archive is, if there is one.
    """
    keep_buffers_in_the_heap()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(link.close)
        plugins = load_plugins(settings.plugins, extra=plugin_classes)
        broker = Broker(
            link,
            plugins,
            settings.limits,
            settings.administrator,
            disk_room,
            message_clock=message_clock,
            storage=storage,
        )
        stack.push_async_callback(_flush_connections, reactor)
        stack.push_async_callback(broker.stop)
        try:
            await broker.start(alone=alone)
        except RedMQError as error:
            raise StartupError(f"Cannot start on Redis at {link.description}: {error}") from None

        await add_first_contents(broker, settings)

        factories: dict[FrontEnd, IProtocolFactory] = {
            "native": native.factory(broker),
            "amqp": amqp.factory(broker),
            "http": http.factory(broker, settings.host_names, _ports(settings, listeners)),
        }
        for endpoint, listening in listeners:
            factory = factories[endpoint.front_end]
            if settings.certificates and endpoint.tls:
                factory = tls.secure(factory, settings.certificates, reactor, settings.limits.login_seconds)
            with listening:
                port = reactor.adoptStreamPort(listening.fileno(), listening.family, factory)
            port.transport = PromptTransport
            stack.push_async_callback(_stop_listening, port)
        yield broker


def _ports(settings: NodeSettings, listeners: Sequence[Listener]) -> list[http.Port]:
    chain = settings.certificates.chain if settings.certificates else None
    return [
        http.Port(
            endpoint.front_end, listening.getsockname()[0], listening.getsockname()[1], chain if endpoint.tls else None
        )
        for endpoint, listening in listeners
    ]


async def _stop_listening(port: IListeningPort) -> None:
    await maybeDeferred(port.stopListening).asFuture(asyncio.get_running_loop())


async def _flush_connections(reactor: AsyncioSelectorReactor) -> None:
    """Let the last confirms leave, which Twisted would discard on stopping."""
    deadline = reactor.seconds() + FLUSH_SECONDS
    while reactor.seconds() < deadline:
        # Also before the first look, because TLS gathers its writes until the reactor's next turn.
        await asyncio.sleep(0.01)
        if not reactor.getWriters():
            return
