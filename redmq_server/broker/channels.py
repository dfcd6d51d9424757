"""What a user can do to a channel as a whole: declare, count, peek at, purge and delete it, and open a reader on it."""

import itertools

import msgspec
from msgspec import Struct

from redmq_client.protocol.errors import InExclusiveUse, Invalid, NotFound
from redmq_client.protocol.names import check_name
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.queues.receiver import Receiver
from redmq_server.broker.queues.table import Queues
from redmq_server.broker.streams import Streams
from redmq_server.model.arguments import check_queue_arguments, is_stream
from redmq_server.model.checks import check_arguments
from redmq_server.model.limits import Limits
from redmq_server.model.options import parse_options
from redmq_server.model.records import DIRECT_REPLY_PREFIX, Change
from redmq_server.model.stats import Counters
from redmq_server.store import keys
from redmq_server.store.archive.browser import Browser
from redmq_server.store.ops import Purge, ReaderOp, Use
from redmq_server.store.redis import Link
from redmq_server.store.timeout import RedisTimeout
from redmq_server.topology.channels import Declaration, new_channel, updated_channel
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

# How often a declare starts again because its channel was deleted under it.
DECLARE_TRIES = 5


class ChannelInfo(Struct):
    name: str
    ready: int = 0
    consumers: int = 0
    created: bool = False


class Channels:
    def __init__(
        self,
        link: Link,
        node: str,
        topology: Topology,
        queues: Queues,
        deleter: Deleter,
        limits: Limits,
        timeout: RedisTimeout,
        counters: Counters,
        browser: Browser,
    ) -> None:
        self._browser = browser
        self._link = link
        self._reader_ids = (f"{node}.{number}" for number in itertools.count(1))
        self._topology = topology
        self._queues = queues
        self._deleter = deleter
        self._limits = limits
        self._timeout = timeout
        self._counters = counters
        self.streams = Streams(topology, queues, self._reader_ids, limits, timeout, counters)

    async def declare(self, vhost: Vhost, permissions: Permissions, wanted: Declaration) -> ChannelInfo:
        check_name(wanted.name, "channel name")
        if wanted.declared:
            check_arguments(wanted.declared.arguments, self._limits)
            check_queue_arguments(wanted.declared.arguments)
        parse_options(wanted.options)
        # As Redis will give them back, so that the same options compare equal.
        wanted.options = msgspec.msgpack.decode(msgspec.msgpack.encode(wanted.options))
        created = False

        def decide() -> Change | None:
            nonlocal created
            self._topology.cache.require_current(vhost)
            old = vhost.channels.get(wanted.name)
            created = old is None
            if wanted.must_exist:
                permissions.require_channel("configure", wanted.name)
            wanted.check(old)
            new = updated_channel(permissions, old, wanted) if old else new_channel(permissions, wanted)
            if created:
                vhost.require_room([new.name])
            return None if new == old else Change(put=[new])

        for _ in range(DECLARE_TRIES):
            await self._topology.change(decide)
            record = vhost.channels.get(wanted.name)
            if created and record and vhost.options(record).expires is None:
                return ChannelInfo(wanted.name, created=True)
            if info := await self._use(vhost, wanted.name):
                return msgspec.structs.replace(info, created=created)
        raise _not_found(vhost, wanted.name)

    async def find(self, vhost: Vhost, permissions: Permissions, name: str, *, openly: bool) -> ChannelInfo:
        await self._topology.sync()
        if not check_name(name, "channel name").startswith(DIRECT_REPLY_PREFIX):
            if not openly:
                permissions.require_known(name)
            permissions.require_unlocked(vhost.channel(name))
        if info := await self._use(vhost, name):
            return info
        raise _not_found(vhost, name)

    async def purge(self, vhost: Vhost, permissions: Permissions, name: str) -> int:
        await self._topology.sync()
        permissions.require_channel("read", name)
        return (await self._timeout.wait(self._queues.open_any(vhost, name).request(Purge()))).purged

    async def delete(self, vhost: Vhost, permissions: Permissions, name: str, if_unused: bool, if_empty: bool) -> int:
        await self._topology.sync()
        permissions.require_channel("configure", name)
        return await self._deleter.delete(self._queues.open_any(vhost, name), if_unused, if_empty)

    async def peek(self, vhost: Vhost, permissions: Permissions, name: str, start: int, count: int) -> list[bytes]:
        if not (0 <= start < 2**53 and count >= 0):
            raise Invalid("the start and the count cannot be negative")
        await self._topology.sync()
        record = permissions.require_channel("read", name)
        if is_stream(record):
            return await self.streams.peek(vhost, permissions, name, start, count)
        return await self._timeout.run(self._browser.peek(keys.tag(vhost.name, name), start, count))

    def open_reader(
        self,
        vhost: Vhost,
        permissions: Permissions,
        name: str,
        receiver: Receiver,
        label: str,
        *,
        priority: int,
        exclusive: bool,
        consumer: bool,
    ) -> Reader:
        """It has joined the channel once it has been flushed."""
        if is_stream(permissions.require_channel("read", name)):
            raise Invalid(f"{name!r} is a stream, so read it as one: from a start, or with a cursor")
        queue = self._queues.open(vhost, name)
        if exclusive and queue.options.single_active:
            raise InExclusiveUse(f"channel {name!r} has a single active reader, and so cannot have an exclusive one")
        joining = ReaderOp(next(self._reader_ids), 0, priority, join=True, consumer=consumer, exclusive=exclusive)
        most = self._limits.max_in_flight
        reader = Reader(joining, label, receiver, queue.state, queue.line, most, self._timeout, self._counters)
        queue.add_reader(reader)
        return reader

    async def _use(self, vhost: Vhost, name: str) -> ChannelInfo | None:
        """Count the channel, which is a use of it. Returns None if it has been deleted, once that is done."""
        try:
            queue = self._queues.open_any(vhost, name)
            result = await self._timeout.wait(queue.request(Use()))
        except NotFound:
            return None
        if not result.closed:
            return ChannelInfo(name, result.ready, result.consumers)
        await self._deleter.wait_for(queue)
        return None


def _not_found(vhost: Vhost, name: str) -> NotFound:
    return NotFound(f"no channel {name!r} in virtual host {vhost.name!r}")
