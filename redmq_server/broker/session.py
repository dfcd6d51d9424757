"""One logged-in connection in one virtual host: everything that a front end can ask of the broker there."""

import asyncio
import contextlib
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Container, Mapping
from typing import Any

import msgspec

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import AccessDenied, Invalid, LimitReached, RedMQError, Unavailable
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.catalog import MakeCatalog
from redmq_server.broker.channels import ChannelInfo, Channels
from redmq_server.broker.explaining import visible_part
from redmq_server.broker.listeners import Callbacks, Listener, Listeners
from redmq_server.broker.login import Login
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.peer import Peer
from redmq_server.broker.publish.batch import Numbering
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.sender import MakeSender
from redmq_server.broker.publish.validation import ValidatedSends
from redmq_server.broker.queues.credit import Credit
from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.queues.receiver import Polling, Receiver
from redmq_server.broker.replay import MakeReplay, Progress
from redmq_server.model.limits import Limits
from redmq_server.model.options import Given
from redmq_server.model.records import BindingRecord, ChannelRecord, Declared, ExchangeRecord, Owner
from redmq_server.model.reports import ConnectionReport, ReaderReport
from redmq_server.model.sending import Outcome, SendMode
from redmq_server.routing import Explanation
from redmq_server.tasks import Tasks, new_future, resolve, tell
from redmq_server.topology.channels import Declaration
from redmq_server.topology.exchanges import Exchanges
from redmq_server.topology.sync import Topology

# How long a native client has to come back for its private channels.
GRACE_SECONDS = 30.0
# A client's numbers stay below this. The session's own, for sends that have none, start above it.
MAX_CLIENT_NUMBER = 2**45
# Redis remembers the outcomes of no more than this many of a client's latest sends.
MAX_UNANSWERED = 8192


class Session:
    """Made by `Gateway.open_session`."""

    def __init__(
        self,
        topology: Topology,
        channels: Channels,
        exchanges: Exchanges,
        listeners: Listeners,
        deleter: Deleter,
        make_sender: MakeSender,
        make_catalog: MakeCatalog,
        make_replay: MakeReplay,
        limits: Limits,
        tasks: Tasks,
        admit_channel: Callable[[str], None],
        login: Login,
        peer: Peer | None,
        patient: bool,
    ) -> None:
        self._topology = topology
        self._channels = channels
        self._exchanges = exchanges
        self._all_listeners = listeners
        self._deleter = deleter
        self._make_replay = make_replay
        self.login = login
        self._sender = make_sender(peer, patient)
        self.limits = limits
        self.tasks = tasks
        self.id, self.user, self.vhost = login.id, login.user.name, login.vhost
        # From the user and virtual host too, so that nobody can pass for another's client by learning its id.
        identity = repr((self.user, self.vhost.name, login.client or secrets.token_hex(16))).encode()
        digest = hashlib.blake2b(identity, digest_size=24).digest()
        self.origin, self.client = digest[:8], digest[8:].hex()
        self._permissions = Permissions(self.user, self.vhost, self.client)
        self.catalog = make_catalog(self.vhost, self._permissions)
        self._readers: dict[Reader, None] = {}
        self._listeners: dict[Listener, None] = {}
        self._delivery_paused = False
        self._next_number = MAX_CLIENT_NUMBER + secrets.randbelow(MAX_CLIENT_NUMBER // 2) if login.client else 1
        self._closing: asyncio.Task[None] | None = None
        # Its private channels, and a future for when it has let go of everything.
        self.owned: dict[str, ChannelRecord] = {}
        self.closed = new_future()
        # A front end whose connections have numbered parts, as AMQP's have channels, describes them for listings.
        self.parts: Callable[[], list[dict[str, Any]]] = list
        self._admit_channel = admit_channel

    @property
    def peer(self) -> Peer | None:
        """None once it is closing."""
        return self._sender.peer

    def admit_channel(self) -> None:
        """Call just before an AMQP channel opens. Raises `LimitReached` if the user may have no more."""
        self._admit_channel(self.id)

    def send(
        self,
        sends: list[Send],
        done: Callable[[list[Outcome]], None],
        first: int | None = None,
        answered: int = 0,
        mode: SendMode = SendMode.CONFIRMED,
    ) -> int:
        """Route and store `sends`, after all earlier ones, then call `done`. Returns the number of the first.

        A client that may repeat its sends numbers them from `first`, and has seen every outcome below `answered`.
        """
        self._require_open()
        if not sends:
            raise Invalid("a batch needs at least one message")
        if first is None:
            numbering = Numbering(self.origin, self._next_number)
            self._next_number += len(sends)
        elif 0 <= answered <= first <= MAX_CLIENT_NUMBER - len(sends):
            numbering = Numbering(self.origin, first, True, max(answered, first - MAX_UNANSWERED))
        else:
            raise Invalid(f"send numbers must ascend from the last answered one, and stay below {MAX_CLIENT_NUMBER}")
        self._sender.submit(NewSends(self.vhost, self._permissions, self.limits, sends, numbering, mode, done))
        return numbering.first

    def check_send(self, send: Send) -> None:
        """Raise what would refuse `send` before it is routed."""
        if refusals := ValidatedSends([send], self.vhost, self._permissions, self.limits).refusals:
            raise refusals[0]

    async def explain(self, send: Send) -> Explanation:
        """The path that `send` would take."""
        await self._topology.sync()
        self._permissions.require_listing()
        self.check_send(send)
        return visible_part(await self.vhost.router.explain(send, self.user), self._permissions)

    async def flush(self) -> None:
        """Wait until every earlier send and settle is committed."""
        await self._sender.flush()
        await self.flush_settles()

    async def flush_settles(self) -> None:
        for reader in [reader for reader in self._readers if reader.unflushed]:
            # A reader that has ended tells its receiver so itself.
            with contextlib.suppress(RedMQError):
                await reader.flush()

    async def declare_channel(
        self,
        name: str | None,
        options: Given | None = None,
        declared: Declared | None = None,
        private: bool = False,
        passive: bool = False,
    ) -> ChannelInfo:
        """Create the channel, or store `options` on it. With no name it is private. `passive` only looks."""
        self._require_open()
        if name is None:
            name, private = PRIVATE_PREFIX + secrets.token_hex(12), True
        if passive:
            return await self._channels.find(self.vhost, self._permissions, name)
        owner = self._as_owner(GRACE_SECONDS if self.login.client else 0) if private else None
        try:
            return await self._declare(Declaration(name, dict(options or {}), (), declared, owner))
        finally:
            if owner and (record := self.vhost.channels.get(name)) and record.owner == owner:
                self.owned[name] = record
                if self._closing:
                    self._deleter.release_orphan(self.vhost, record)

    async def change_options(self, name: str, options: Given, unset: Collection[str]) -> None:
        """Store `options` on a channel that exists. Those in `unset` go back to its policy's value or the default."""
        await self._declare(Declaration(name, dict(options), tuple(unset), None, None, must_exist=True))

    async def delete_channel(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        return await self._channels.delete(self.vhost, self._permissions, name, if_unused, if_empty)

    async def purge(self, name: str) -> int:
        return await self._channels.purge(self.vhost, self._permissions, name)

    async def peek(self, channel: str, start: int, count: int) -> list[bytes]:
        """Elements in delivery order, delayed ones last. A page may be short; only an empty one is the end."""
        return await self._channels.peek(self.vhost, self._permissions, channel, start, count)

    async def replay(self, channel: str, ids: Collection[str] | None = None) -> AsyncIterator[Progress]:
        """Replay all, or those named by `ID` or `ID@CHANNEL`. Close the iterator if it is left early."""
        reader = await self.read(channel, Polling(), consumer=False, label="replay")
        try:
            async for progress in self._make_replay(self.vhost, self._permissions, reader).run(ids):
                yield progress
        finally:
            await asyncio.shield(self.tasks.spawn(reader.close()))

    async def declare_exchange(self, record: ExchangeRecord) -> None:
        await self._exchanges.declare(self.vhost, self._permissions, record)

    async def find_exchange(self, name: str) -> ExchangeRecord:
        await self._topology.sync()
        self._permissions.refuse_if_unknown(name)
        return self.vhost.router.require_exchange(name)

    async def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        await self._exchanges.delete(self.vhost, self._permissions, name, if_unused)

    async def bind(self, record: BindingRecord, *, create: bool = False) -> None:
        """With `create`, a channel that is its destination is created if it is missing."""
        if create and record.kind == "channel" and record.destination not in self.vhost.channels:
            # A mistyped exchange should leave no channel behind.
            await self.find_exchange(record.exchange)
            await self.declare_channel(record.destination)
        await self._exchanges.bind(self.vhost, self._permissions, record)

    async def unbind(self, record: BindingRecord) -> bool:
        return await self._exchanges.unbind(self.vhost, self._permissions, record)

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
        if create and channel not in self.vhost.channels:
            await self.declare_channel(channel)
        await self._topology.sync()
        self._require_room()
        reader = self._channels.open_reader(
            self.vhost,
            self._permissions,
            channel,
            receiver,
            label,
            priority=priority,
            exclusive=exclusive,
            consumer=consumer,
        )
        reader.paused, self._readers[reader] = self._delivery_paused, None
        reader.closed.add_done_callback(lambda _: self._readers.pop(reader))
        reader.faulted.connect(self.disconnect)
        try:
            await reader.flush()
        except BaseException:
            reader.leave()
            raise
        reader.share(shared)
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
        callbacks = Callbacks(on_element, on_end or self.disconnect, on_missed)
        listener = self._all_listeners.make(self.vhost, self._as_owner(0), exchange, key, arguments or {}, callbacks)
        self._listeners[listener] = None
        listener.closing.connect(lambda _: self._listeners.pop(listener))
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

    def close(self, clean: bool, failed: Mapping[Reader, Container[int]] | None = None) -> asyncio.Task[None]:
        """Return what its readers hold and remove what it owns. Sends that it has accepted are still committed.

        After a close that is not `clean`, a native client's private channels wait for it to come back.
        """
        if self._closing is None:
            self._sender.peer, self.parts = None, list
            for reader in self._readers:
                reader.leave((failed or {}).get(reader, ()))
            self._closing = self.tasks.spawn(self._clean_up(clean))
        return self._closing

    # What follows is for the broker, not for front ends.

    def disconnect(self, error: RedMQError) -> None:
        """Close from the broker's side, which costs no message an attempt."""
        peer = self._sender.peer
        self.close(clean=False)
        if peer:
            tell(peer.disconnect, error)

    def check_access(self) -> None:
        """The user or a grant has changed. End whatever is no longer allowed."""
        try:
            self.login.require_access()
        except AccessDenied as error:
            self.disconnect(error)
            return
        for reader in list(self._readers):
            try:
                self._permissions.require("read", reader.record.name, "channel")
            except AccessDenied as error:
                reader.expel(error)
        for listener in list(self._listeners):
            try:
                listener.check_permissions(self._permissions)
            except AccessDenied as error:
                listener.end(error)

    def report(self) -> ConnectionReport | None:
        """One with no peer is not listed."""
        if not (peer := self._sender.peer):
            return None
        readers = [
            ReaderReport(r.record.name, r.label, r.held, r.credit, r.priority, r.exclusive, r.consuming)
            for r in self._readers
        ]
        return ConnectionReport(
            self.id,
            self.login.node,
            peer.protocol,
            peer.address,
            self.user,
            self.vhost.name,
            msgspec.to_builtins(dict(peer.properties), str_keys=True, enc_hook=repr),
            self.login.time,
            self._sender.blocked,
            readers,
            len(self._listeners),
            self.parts(),
        )

    async def _declare(self, wanted: Declaration) -> ChannelInfo:
        return await self._channels.declare(self.vhost, self._permissions, wanted)

    def _as_owner(self, grace: float) -> Owner:
        return Owner(self.login.node, self.id, self.client, grace)

    async def _clean_up(self, clean: bool) -> None:
        try:
            closing = [reader.close() for reader in self._readers] + [each.close() for each in self._listeners]
            await asyncio.gather(*closing, return_exceptions=True)
            for record in list(self.owned.values()):
                if clean or not self.login.client:
                    await self._deleter.release(self.vhost, record)
                else:
                    self._deleter.release_orphan(self.vhost, record)
        except Unavailable:
            # The sweeper finds what a closed session still owns.
            pass
        finally:
            resolve([self.closed], None)

    def _set_delivery(self, *, paused: bool) -> None:
        self._delivery_paused = paused
        for reader in self._readers:
            reader.paused = paused
            reader.offer()

    def _require_open(self) -> None:
        if self._closing:
            raise Unavailable("the session is closed")

    def _require_room(self) -> None:
        self._require_open()
        if len(self._readers) + len(self._listeners) >= (limit := self.limits.max_readers):
            raise LimitReached(f"this connection has {limit} readers and listeners, which is the limit")
