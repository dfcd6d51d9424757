"""What a user can do only to a stream: read it from a place of their choice, and delete its cursors."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.names import check_name
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.queues.receiver import Receiver
from redmq_server.broker.queues.streams.queue import StreamQueue
from redmq_server.broker.queues.streams.reader import StreamReader
from redmq_server.broker.queues.table import Queues
from redmq_server.model.limits import Limits
from redmq_server.model.stats import Counters
from redmq_server.store.streams.ops import StreamReaderOp
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

# Lua keeps its numbers as JSON, with 14 digits.
MAX_OFFSET = 10**14 - 1
PEEK_MESSAGES = 500

Start = Literal["first", "next", "last"] | int | datetime


class Streams:
    def __init__(
        self,
        topology: Topology,
        queues: Queues,
        reader_ids: Iterator[str],
        limits: Limits,
        timeout: RedisTimeout,
        counters: Counters,
    ) -> None:
        self._topology = topology
        self._queues = queues
        self._reader_ids = reader_ids
        self._limits = limits
        self._timeout = timeout
        self._counters = counters

    async def locate(
        self,
        vhost: Vhost,
        permissions: Permissions,
        name: str,
        start: Start,
        cursor: str | None,
        generation: int,
        *,
        lenient: bool,
    ) -> StreamReaderOp:
        """The op with which a reader joins. Unless `generation` is 0, `start` is a place in the stream that had it."""
        _check_start(start)
        if cursor is not None:
            check_name(cursor, "cursor name")
        await self._topology.sync()
        queue = self._open(vhost, permissions, name)
        if generation not in (0, queue.record.generation):
            # The reader's stream was deleted meanwhile, and it has had nothing of this one.
            start = "first"
        joining = StreamReaderOp(next(self._reader_ids), cursor=cursor, nearest=lenient)
        if isinstance(start, datetime):
            await self._timeout.wait(queue.request())
            # Rounded down, since stored times are: a message sent after the moment is never passed over.
            time = max(0, math.floor(start.timestamp() * 1000))
            joining.start, joining.nearest = await self._timeout.run(queue.pages.seek(time)), True
        else:
            joining.start = min(start, MAX_OFFSET) if isinstance(start, int) else start
        return joining

    def open_reader(
        self,
        vhost: Vhost,
        permissions: Permissions,
        name: str,
        joining: StreamReaderOp,
        receiver: Receiver,
        label: str,
        *,
        lenient: bool,
    ) -> StreamReader:
        """It has joined the stream once it has been flushed."""
        queue, most = self._open(vhost, permissions, name), self._limits.max_in_flight
        reader = StreamReader(
            joining, label, receiver, queue.line, most, self._timeout, self._counters, queue.clock, lenient=lenient
        )
        queue.add_reader(reader)
        return reader

    async def delete_cursor(self, vhost: Vhost, permissions: Permissions, name: str, cursor: str) -> bool:
        check_name(cursor, "cursor name")
        await self._topology.sync()
        return await self._timeout.run(self._open(vhost, permissions, name).delete_cursor(cursor))

    async def peek(self, vhost: Vhost, permissions: Permissions, name: str, start: int, count: int) -> list[bytes]:
        queue = self._open(vhost, permissions, name)
        await self._timeout.wait(queue.request())
        offset = queue.pages.first + start
        while count and offset < queue.pages.end:
            page = await self._timeout.run(queue.pages.get(offset))
            if page.elements:
                return page.elements[offset - page.first :][: min(count, PEEK_MESSAGES)]
            offset = page.stop
        return []

    def _open(self, vhost: Vhost, permissions: Permissions, name: str) -> StreamQueue:
        permissions.require_channel("read", name)
        if not isinstance(queue := self._queues.open_any(vhost, name), StreamQueue):
            raise Invalid(f"channel {name!r} is not a stream")
        return queue


def _check_start(start: object) -> None:
    if not (start in ("first", "next", "last") or isinstance(start, datetime) or (type(start) is int and start >= 0)):
        raise Invalid(f"a start is 'first', 'next', 'last', an offset from 0 or a time, not {start!r:.60}")
