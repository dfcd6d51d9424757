"""One logged-in connection in one virtual host: everything that a front end can ask of the broker."""

import asyncio
import contextlib
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Container, Mapping
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import AccessDenied, InExclusiveUse, Invalid, LimitReached, RedMQError, Unavailable
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.permissions import Rights
from redmq_server.broker import channels, exchanges, replay
from redmq_server.broker.batch import Batch, Numbering
from redmq_server.broker.catalog import Catalog
from redmq_server.broker.channels import ChannelInfo, Declaration
from redmq_server.broker.credit import Credit
from redmq_server.broker.listeners import Listener
from redmq_server.broker.peer import Peer, Receiver, tell
from redmq_server.broker.reader import Reader
from redmq_server.broker.sender import Sender
from redmq_server.broker.vetting import Vetted
from redmq_server.model.options import Given
from redmq_server.model.records import BindingRecord, ChannelRecord, Declared, ExchangeRecord, Owner
from redmq_server.model.sending import Outcome
from redmq_server.routing import Explanation
from redmq_server.store import browse, keys
from redmq_server.store.plan import Hand
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

# How long a native client has to come back for its private channels.
GRACE_SECONDS = 30.0
# A client's numbers stay below this. The session's own, for sends that have none, start above it.
MAX_CLIENT_NUMBER = 2**45
# Redis remembers the outcomes of no more than this many of a client's latest sends.
MAX_UNANSWERED = 8192


class Session:
    """Made by `Broker.open_session`."""

    def __init__(
        self, broker: "Broker", user: str, vhost: Vhost, peer: Peer | None, client: str | None, *, patient: bool
    ) -> None:
        self.broker = broker
        self.id = f"{broker.node}.{next(broker.serials)}"
        self.user = user
        self.vhost = vhost
        self.peer = peer
        self.opened = time.time()
        # From the user and virtual host too, so that nobody can pass for another's client by learning its id.
        identity = repr((user, vhost.name, client or secrets.token_hex(16))).encode()
        digest = hashlib.blake2b(identity, digest_size=24).digest()
        self.origin = digest[:8]
        self.rights = Rights(user, vhost, digest[8:].hex())
        self.catalog = Catalog(broker, user, vhost, self.rights)
        self.sender = Sender(broker, peer, patient=patient)
        self.readers: dict[Reader, None] = {}
        self.listeners: dict[Listener, None] = {}
        self.owned: dict[str, ChannelRecord] = {}
        self.delivery_paused = False
        # A front end whose connections have numbered parts, as AMQP's have channels, describes them for listings.
        self.parts: Callable[[], list[dict[str, Any]]] = list
        self._resumable = client is not None
        self._next_number = MAX_CLIENT_NUMBER + secrets.randbelow(MAX_CLIENT_NUMBER // 2) if client else 1
        self._closing: asyncio.Task[None] | None = None

    def send(
        self, sends: list[Send], done: Callable[[list[Outcome]], None], first: int | None = None, answered: int = 0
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
        self.sender.submit(Batch(self.broker, self.vhost, self.rights, sends, numbering, done))
        return numbering.first

    async def flush(self) -> None:
        """Wait until every earlier send and settle is committed."""
        await self.sender.flush()
        for reader in [reader for reader in self.readers if reader.unflushed]:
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
        unset: Collection[str] = (),
    ) -> ChannelInfo:
        """Create the channel, or store `options` on it. With no name it is private. `passive` only looks."""
        self._require_open()
        if name is None:
            name, private = PRIVATE_PREFIX + secrets.token_hex(12), True
        if passive:
            return await channels.find(self, name)
        owner = self.as_owner(GRACE_SECONDS if self._resumable else 0) if private else None
        return await channels.declare(self, Declaration(name, dict(options or {}), tuple(unset), declared, owner))

    async def delete_channel(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        return await channels.delete(self, name, if_unused, if_empty)

    async def purge(self, name: str) -> int:
        return await channels.purge(self, name)

    async def declare_exchange(self, record: ExchangeRecord) -> None:
        await exchanges.declare(self, record)

    async def find_exchange(self, name: str) -> ExchangeRecord:
        await self.broker.topology.sync()
        return self.vhost.router.require_exchange(name)

    async def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        await exchanges.delete(self, name, if_unused)

    async def bind(self, record: BindingRecord) -> None:
        await exchanges.bind(self, record)

    async def unbind(self, record: BindingRecord) -> bool:
        return await exchanges.unbind(self, record)

    async def read(
        self,
        channel: str,
        receiver: Receiver,
        priority: int = 0,
        exclusive: bool = False,
        consumer: bool = True,
        shared: Credit | None = None,
        label: str = "",
    ) -> Reader:
        """A reader with no credit yet. One that is not a `consumer` only polls, and does not count as using it."""
        broker = self.broker
        await broker.topology.sync()
        self._require_room()
        self.rights.require_channel("read", channel)
        mailbox, serial = broker.mailboxes.open(self.vhost, channel), next(broker.serials)
        if exclusive and mailbox.options.single_active:
            raise InExclusiveUse(f"channel {channel!r} has a single active reader, and so cannot have an exclusive one")
        joining = Hand(f"{broker.node}.{serial}", 0, priority, join=True, consumer=consumer, exclusive=exclusive)
        reader = mailbox.readers[joining.id] = Reader(self, mailbox, receiver, joining, label, serial)
        self.readers[reader] = None
        broker.mailboxes.has_priorities |= priority != 0
        mailbox.attend(reader)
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
        self._require_room()
        listener = Listener(self, exchange, key, arguments or {}, on_element, on_end)
        listener.on_missed = on_missed
        self.listeners[listener] = None
        try:
            await listener.start()
            self._require_open()
        except BaseException:
            self.broker.tasks.spawn(listener.close())
            raise
        return listener

    def pause_delivery(self) -> None:
        self._set_delivery(paused=True)

    def resume_delivery(self) -> None:
        self._set_delivery(paused=False)

    async def peek(self, channel: str, start: int, count: int) -> list[bytes]:
        """Elements in delivery order, delayed ones last. A page may be short; only an empty one is the end."""
        if not (0 <= start < 2**53 and count >= 0):
            raise Invalid("the start and the count cannot be negative")
        await self.broker.topology.sync()
        self.rights.require_channel("read", channel)
        page = browse.peek(self.broker.link, keys.tag(self.vhost.name, channel), start, count)
        return await self.broker.patience.wait(self.broker.tasks.spawn(page))

    def replay(self, channel: str, ids: Collection[str] | None = None) -> AsyncIterator[replay.Progress]:
        """Replay the messages with these ids, or all. Close the iterator if it is left early."""
        return replay.replay(self, channel, ids)

    def check_send(self, send: Send) -> None:
        """Raise what would refuse `send` before it is routed."""
        if refusals := Vetted([send], self.rights, self.broker.limits).refusals:
            raise refusals[0]

    async def explain(self, send: Send) -> Explanation:
        """The path that `send` would take. It shows bindings, so it needs read permission for each exchange on it."""
        await self.broker.topology.sync()
        self.check_send(send)
        explanation = await self.vhost.router.explain(send, self.user)
        for hop in explanation.hops:
            self.rights.require_look(hop.exchange)
        return explanation

    def close(self, clean: bool, failed: Mapping[Reader, Container[int]] | None = None) -> asyncio.Task[None]:
        """Return what its readers hold and remove what it owns. Sends that it has accepted are still committed.

        After a close that is not `clean`, a native client's private channels wait for it to come back.
        """
        if self._closing is None:
            self.sender.peer = self.peer = None
            self.parts = list
            for reader in self.readers:
                reader.leave((failed or {}).get(reader, ()))
            self._closing = self.broker.tasks.spawn(self._clean_up(clean))
        return self._closing

    # What follows is for the broker, not for front ends.

    def as_owner(self, grace: float) -> Owner:
        return Owner(self.broker.node, self.id, self.rights.client, grace)

    def own(self, record: ChannelRecord) -> None:
        self.owned[record.name] = record
        if self._closing:
            self.broker.reaper.release_orphan(self.vhost, record)

    def disconnect(self, error: RedMQError) -> None:
        """Close from the broker's side, which costs no message an attempt."""
        peer = self.peer
        self.close(clean=False)
        if peer:
            tell(peer.disconnect, error)

    def check_access(self) -> None:
        """The user or a grant has changed. End whatever is no longer allowed."""
        if self.user not in self.broker.registry.users or self.user not in self.vhost.grants:
            self.disconnect(AccessDenied(f"user {self.user!r} no longer has access to {self.vhost.name!r}"))
            return
        for reader in list(self.readers):
            try:
                self.rights.require("read", reader.record.name, "channel")
            except AccessDenied as error:
                reader.expel(error)
        for listener in list(self.listeners):
            try:
                listener.check_rights()
            except AccessDenied as error:
                listener.end(error)

    async def _clean_up(self, clean: bool) -> None:
        try:
            closing = [reader.close() for reader in self.readers] + [each.close() for each in self.listeners]
            await asyncio.gather(*closing, return_exceptions=True)
            for record in list(self.owned.values()):
                if clean or not self._resumable:
                    await self.broker.reaper.release(self.vhost, record)
                else:
                    self.broker.reaper.release_orphan(self.vhost, record)
        except Unavailable:
            # The sweeper finds what a closed session still owns.
            pass
        finally:
            del self.broker.sessions[self.id]

    def _set_delivery(self, *, paused: bool) -> None:
        self.delivery_paused = paused
        for reader in self.readers:
            reader.offer()

    def _require_open(self) -> None:
        if self._closing:
            raise Unavailable("the session is closed")

    def _require_room(self) -> None:
        self._require_open()
        if len(self.readers) + len(self.listeners) >= (limit := self.broker.limits.max_readers):
            raise LimitReached(f"this connection has {limit} readers and listeners, which is the limit")
