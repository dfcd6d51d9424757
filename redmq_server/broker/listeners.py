"""Listening to live copies: of a broadcast, or through a tap, of what passes an exchange."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from redmq_client.protocol.errors import AccessDenied, NotFound, RedMQError
from redmq_client.protocol.names import check_name
from redmq_client.protocol.wording import counted
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.queues.broadcasts import BroadcastQueue
from redmq_server.cluster.pubsub import PubSub
from redmq_server.model.checks import check_arguments
from redmq_server.model.limits import Limits
from redmq_server.model.records import BindingRecord, Change, Owner
from redmq_server.model.stats import Counters
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Signal, Tasks, tell
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

TAP_PREFIX = "redmq.tap."


class Callbacks(NamedTuple):
    """The front end's side of a listener."""

    on_element: Callable[[bytes], None]
    # The broker has closed it.
    on_end: Callable[[RedMQError], None]
    # Redis may have dropped messages on their way to this broker.
    on_missed: Callable[[], None] | None


class Listener:
    """Made by `Session.listen`."""

    def __init__(
        self, vhost: Vhost, exchange: str, key: str, name: str, tap: BindingRecord | None, callbacks: Callbacks
    ) -> None:
        self.vhost = vhost
        self.exchange = exchange
        self.key = key
        # The broadcast that it hears. A tap is a binding to one of its own.
        self.name = name
        self.tap = tap
        self.callbacks = callbacks
        # Emitted once, as it stops hearing. Observers add to the list whatever its closer should wait for.
        self.closing: Signal[list[Awaitable[None]]] = Signal()
        self.is_open = True

    def check_permissions(self, permissions: Permissions) -> None:
        if self.exchange == "broadcast":
            permissions.require("read", self.key, "broadcast")
        elif self.exchange not in ("", "channel"):
            permissions.require_tap(self.exchange, self.key)
        elif self.key != "#":
            permissions.require("read", self.key, "channel")
        elif not permissions.covers_all("read"):
            raise AccessDenied(f"user {permissions.user!r} needs read permission for every name to tap every channel")

    def hear(self, element: bytes) -> None:
        if self.is_open:
            self.callbacks.on_element(element)

    def stop(self) -> list[Awaitable[None]]:
        """Returns the work that is left, which goes on whether or not it is awaited."""
        work: list[Awaitable[None]] = []
        if self.is_open:
            self.is_open = False
            self.closing.emit(work)
        return work

    async def close(self) -> None:
        for each in self.stop():
            await each

    def end(self, error: RedMQError) -> None:
        """Close it from the broker's side."""
        if self.is_open:
            self.stop()
            tell(self.callbacks.on_end, error)


class Listeners:
    """All of this broker's."""

    def __init__(
        self,
        pubsub: PubSub,
        broadcasts: BroadcastQueue,
        topology: Topology,
        deleter: Deleter,
        limits: Limits,
        counters: Counters,
        timeout: RedisTimeout,
        tasks: Tasks,
    ) -> None:
        self._pubsub = pubsub
        self._broadcasts = broadcasts
        self._topology = topology
        self._deleter = deleter
        self._limits = limits
        self._counters = counters
        self._timeout = timeout
        self._tasks = tasks
        self._all: dict[Listener, None] = {}
        self._taps: dict[str, Listener] = {}
        topology.cache.tap_removed.connect(self._end_tap)
        pubsub.interrupted.connect(self._report_gap)

    def has_tap(self, name: str) -> bool:
        return name in self._taps

    def make(
        self, vhost: Vhost, owner: Owner, exchange: str, key: str, arguments: dict[str, Any], callbacks: Callbacks
    ) -> Listener:
        """It hears nothing until `start`."""
        check_name(exchange, "exchange", may_be_empty=True)
        check_name(key, "key", may_be_empty=exchange != "broadcast")
        check_arguments(arguments, self._limits)
        name, tap = key, None
        if exchange != "broadcast":
            name = TAP_PREFIX + secrets.token_hex(16)
            tap = BindingRecord(vhost.name, exchange, key, "broadcast", name, arguments, owner)
        listener = Listener(vhost, exchange, key, name, tap, callbacks)
        listener.closing.connect(lambda work: self._remove(listener, work))
        self._all[listener] = None
        if tap:
            self._taps[name] = listener
        return listener

    async def start(self, listener: Listener, permissions: Permissions) -> None:
        await self._topology.sync()
        listener.check_permissions(permissions)
        await self._timeout.run(self._subscribe(listener))
        if tap := listener.tap:
            vhost = listener.vhost

            def decide() -> Change | None:
                self._topology.cache.require_current(vhost)
                permissions.refuse_if_unknown(tap.exchange)
                vhost.router.require_exchange(tap.exchange)
                vhost.router.check_binding(tap)
                return Change(put=[tap]) if listener.is_open else None

            await self._topology.change(decide)

    async def _subscribe(self, listener: Listener) -> None:
        if listener.is_open:
            await self._pubsub.subscribe(self._pubsub_name(listener), listener.hear)

    def _pubsub_name(self, listener: Listener) -> bytes:
        return self._broadcasts.pubsub_name(listener.vhost.name, listener.name).encode()

    def _remove(self, listener: Listener, work: list[Awaitable[None]]) -> None:
        del self._all[listener]
        self._pubsub.unsubscribe(self._pubsub_name(listener), listener.hear)
        if listener.tap:
            del self._taps[listener.name]
            work.append(self._tasks.spawn(self._deleter.release(listener.vhost, listener.tap)))

    def _end_tap(self, record: BindingRecord) -> None:
        if listener := self._taps.get(record.destination):
            listener.end(NotFound(f"exchange {record.exchange!r} was deleted"))

    def _report_gap(self) -> None:
        if self._all:
            self._counters.broadcast_gaps += 1
            log.warning(
                "The subscription to Redis was interrupted, so %s may have missed messages",
                counted(len(self._all), "listener"),
            )
        for listener in list(self._all):
            if listener.callbacks.on_missed:
                tell(listener.callbacks.on_missed)
