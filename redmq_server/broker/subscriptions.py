"""The readers and listeners of one session."""

import asyncio
import contextlib
from collections.abc import Callable, Container, Mapping
from typing import Any

from redmq_client.protocol.errors import AccessDenied, LimitReached, RedMQError, Unavailable
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.channels import Channels
from redmq_server.broker.declarations import Declarations
from redmq_server.broker.listeners import Callbacks, Listener, Listeners
from redmq_server.broker.queues.credit import Credit
from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.queues.receiver import Receiver
from redmq_server.broker.queues.streams.reader import StreamReader
from redmq_server.broker.streams import Start
from redmq_server.model.limits import Limits
from redmq_server.model.records import Owner
from redmq_server.model.reports import ReaderReport
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost


class Subscriptions:
    def __init__(
        self,
        topology: Topology,
        channels: Channels,
        listeners: Listeners,
        declarations: Declarations,
        vhost: Vhost,
        permissions: Permissions,
        owner: Owner,
        limits: Limits,
        disconnect: Callable[[RedMQError], None],
    ) -> None:
        self._topology = topology
        self._channels = channels
        self._all_listeners = listeners
        self._declarations = declarations
        self._vhost = vhost
        self._permissions = permissions
        self._owner = owner
        self._limits = limits
        self._disconnect = disconnect
        self._delivery_paused = False
        self._closed = False
        self.readers: dict[Reader | StreamReader, None] = {}
        self.listeners: dict[Listener, None] = {}

    async def read(
        self,
        channel: str,
        receiver: Receiver,
        priority: int = 0,
        exclusive: bool = False,
        consumer: bool = True,
        shared: Credit | None = None,
        label: str = "",
        create: bool = False,
    ) -> Reader:
        """A reader with no credit yet. One that is not a `consumer` only polls, and does not count as using it."""
        if create and channel not in self._vhost.channels:
            await self._declarations.declare_channel(channel)
        await self._topology.sync()
        self._require_room()
        reader = self._channels.open_reader(
            self._vhost,
            self._permissions,
            channel,
            receiver,
            label,
            priority=priority,
            exclusive=exclusive,
            consumer=consumer,
        )
        await self._join(reader)
        reader.share(shared)
        return reader

    async def read_stream(
        self,
        stream: str,
        receiver: Receiver,
        start: Start = "next",
        cursor: str | None = None,
        *,
        generation: int = 0,
        lenient: bool = False,
        label: str = "",
    ) -> StreamReader:
        """A reader with no credit yet. One that is `lenient` is never overtaken, and takes any offset as a start."""
        streams, where = self._channels.streams, (self._vhost, self._permissions, stream)
        joining = await streams.locate(*where, start, cursor, generation, lenient=lenient)
        self._require_room()
        reader = streams.open_reader(*where, joining, receiver, label, lenient=lenient)
        await self._join(reader)
        return reader

    async def listen(
        self,
        exchange: str,
        key: str,
        arguments: dict[str, Any] | None,
        on_element: Callable[[bytes], None],
        on_end: Callable[[RedMQError], None] | None = None,
        on_missed: Callable[[], None] | None = None,
    ) -> Listener:
        """With no `on_end`, the whole connection goes if the broker has to close the listener."""
        self._require_room()
        callbacks = Callbacks(on_element, on_end or self._disconnect, on_missed)
        listener = self._all_listeners.make(self._vhost, self._owner, exchange, key, arguments or {}, callbacks)
        self.listeners[listener] = None
        listener.closing.connect(lambda _: self.listeners.pop(listener))
        try:
            await self._all_listeners.start(listener, self._permissions)
            self._require_open()
        except BaseException:
            listener.stop()
            raise
        return listener

    def pause_delivery(self) -> None:
        self._set_delivery(paused=True)

    def resume_delivery(self) -> None:
        self._set_delivery(paused=False)

    async def flush_settles(self) -> None:
        for reader in [reader for reader in self.readers if reader.unflushed]:
            # A reader that has ended tells its receiver so itself.
            with contextlib.suppress(RedMQError):
                await reader.flush()

    def check_access(self) -> None:
        """End those that are no longer allowed."""
        for reader in list(self.readers):
            try:
                self._permissions.require("read", reader.record.name, "channel")
            except AccessDenied as error:
                reader.expel(error)
        for listener in list(self.listeners):
            try:
                listener.check_permissions(self._permissions)
            except AccessDenied as error:
                listener.end(error)

    def report(self) -> list[ReaderReport]:
        return [
            ReaderReport(r.record.name, r.label, r.held, r.credit, r.priority, r.exclusive, r.consuming, r.oldest_age)
            for r in self.readers
        ]

    def leave(self, failed: Mapping[Any, Container[int]]) -> None:
        """Start to return what the readers hold, and open no more."""
        self._closed = True
        for reader in list(self.readers):
            reader.leave(failed.get(reader, ()))

    async def close(self) -> None:
        closing = [reader.close() for reader in self.readers] + [each.close() for each in self.listeners]
        await asyncio.gather(*closing, return_exceptions=True)

    async def _join(self, reader: Reader | StreamReader) -> None:
        reader.paused, self.readers[reader] = self._delivery_paused, None
        reader.closed.add_done_callback(lambda _: self.readers.pop(reader))
        reader.faulted.connect(self._disconnect)
        try:
            await reader.flush()
        except BaseException:
            reader.leave()
            raise

    def _set_delivery(self, *, paused: bool) -> None:
        self._delivery_paused = paused
        for reader in self.readers:
            reader.paused = paused
            reader.offer()

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable("the session is closed")

    def _require_room(self) -> None:
        self._require_open()
        if len(self.readers) + len(self.listeners) >= (limit := self._limits.max_readers):
            raise LimitReached(f"this connection has {limit} readers and listeners, which is the limit")
