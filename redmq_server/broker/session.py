"""One logged-in connection in one virtual host: everything that a front end can ask of the broker there."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Container, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import AccessDenied, Invalid, RedMQError, Unavailable
from redmq_server.auth.permissions import Permissions
from redmq_server.broker.catalog import MakeCatalog
from redmq_server.broker.channels import Channels
from redmq_server.broker.declarations import GRACE_SECONDS, Declarations
from redmq_server.broker.explaining import explain
from redmq_server.broker.jobs import MakeJobs
from redmq_server.broker.listeners import Listeners
from redmq_server.broker.login import Login
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.peer import Peer
from redmq_server.broker.publish.batch import Numbering
from redmq_server.broker.publish.intake import Arrivals, Intake
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.broker.publish.sender import MakeSender
from redmq_server.broker.publish.validation import ValidatedSends
from redmq_server.broker.queues.reader import Reader
from redmq_server.broker.queues.receiver import Polling
from redmq_server.broker.replay import MakeReplay, Progress
from redmq_server.broker.stream_replay import StreamProgress, StreamReplay
from redmq_server.broker.streams import Start
from redmq_server.broker.subscriptions import Subscriptions
from redmq_server.model.limits import Limits
from redmq_server.model.records import Owner
from redmq_server.model.reports import ConnectionReport
from redmq_server.model.sending import Outcome, SendMode
from redmq_server.routing import Explanation
from redmq_server.tasks import Tasks, new_future, resolve, tell
from redmq_server.topology.exchanges import Exchanges
from redmq_server.topology.sync import Topology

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
        make_jobs: MakeJobs,
        limits: Limits,
        tasks: Tasks,
        admit_channel: Callable[[str], None],
        login: Login,
        peer: Peer | None,
        patient: bool,
    ) -> None:
        self._topology = topology
        self._channels = channels
        self._make_replay = make_replay
        self._make_sender = make_sender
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
        vhost, permissions, owner = self.vhost, self._permissions, Owner(login.node, self.id, self.client)
        returning_owner = replace(owner, grace=GRACE_SECONDS) if login.client else owner
        self._declarations = declarations = Declarations(
            topology, channels, exchanges, deleter, vhost, permissions, returning_owner
        )
        self._subscriptions = subscriptions = Subscriptions(
            topology, channels, listeners, declarations, vhost, permissions, owner, limits, self.disconnect
        )
        self._next_number = MAX_CLIENT_NUMBER + secrets.randbelow(MAX_CLIENT_NUMBER // 2) if login.client else 1
        self._closing: asyncio.Task[None] | None = None
        # Its private channels, and a future for when it has let go of everything.
        self.owned = declarations.owned
        self.closed = new_future()
        # A front end whose connections have numbered parts, as AMQP's have channels, describes them for listings.
        self.parts: Callable[[], list[dict[str, Any]]] = list
        self._admit_channel = admit_channel

        # What its parts offer to front ends.
        self.declare_channel = declarations.declare_channel
        self.change_options = declarations.change_options
        self.delete_channel = declarations.delete_channel
        self.declare_exchange = declarations.declare_exchange
        self.edit_exchange = declarations.edit_exchange
        self.find_exchange = declarations.find_exchange
        self.delete_exchange = declarations.delete_exchange
        self.bind = declarations.bind
        self.unbind = declarations.unbind
        self.jobs = make_jobs(vhost, permissions)
        self.read = subscriptions.read
        self.read_stream = subscriptions.read_stream
        self.listen = subscriptions.listen
        self.flush_settles = subscriptions.flush_settles
        self.pause_delivery = subscriptions.pause_delivery
        self.resume_delivery = subscriptions.resume_delivery

    @property
    def peer(self) -> Peer | None:
        """None once it is closing."""
        return self._sender.peer

    @property
    def readers(self) -> list[Reader]:
        """Those that can hold messages, which a stream's cannot."""
        return [reader for reader in self._subscriptions.readers if isinstance(reader, Reader)]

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

    def take_in(self, arrivals: Arrivals, done: Callable[[list[Outcome]], None]) -> None:
        """For administrators: store messages that were moved from another broker, with no routing."""
        self._require_open()
        self._sender.submit(Intake(self.vhost, self._permissions, self.limits, arrivals, done))

    def check_send(self, send: Send) -> None:
        """Raise what would refuse `send` before it is routed."""
        if refusals := ValidatedSends([send], self.vhost, self._permissions, self.limits).refusals:
            raise refusals[0]

    async def explain(self, send: Send) -> Explanation:
        """The path that `send` would take."""
        await self._topology.sync()
        self._permissions.require_listing()
        return await explain(send, self._permissions, self.limits, self.catalog, self._sender.capacity)

    async def flush(self) -> None:
        """Wait until every earlier send and settle is committed."""
        await self._sender.flush()
        await self.flush_settles()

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

    async def replay_stream(
        self, stream: str, to: str, start: Start = "first", again: bool = False
    ) -> AsyncIterator[StreamProgress]:
        """It goes on from where the last replay to `to` stopped, unless it is to begin `again`.

        Close the iterator if it is left early.
        """
        replay = StreamReplay(self._make_sender(None, False), self.vhost, self._permissions, to)
        await self._topology.sync()
        replay.check_address()
        if again:
            await self.delete_cursor(stream, replay.cursor_name)
        reader = await self.read_stream(stream, Polling(), start, replay.cursor_name, label="replay")
        try:
            async for progress in replay.run(reader):
                yield progress
        finally:
            await asyncio.shield(self.tasks.spawn(reader.close()))

    async def delete_cursor(self, stream: str, cursor: str) -> bool:
        """Returns whether there was one. Raises `Conflict` while a reader has it."""
        return await self._channels.streams.delete_cursor(self.vhost, self._permissions, stream, cursor)

    def close(self, clean: bool, failed: Mapping[Reader, Container[int]] | None = None) -> asyncio.Task[None]:
        """Return what its readers hold and remove what it owns. Sends that it has accepted are still committed.

        After a close that is not `clean`, a native client's private channels wait for it to come back.
        """
        if self._closing is None:
            self._sender.peer, self.parts = None, list
            self._declarations.close()
            self._subscriptions.leave(failed or {})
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
        else:
            self._subscriptions.check_access()

    def report(self) -> ConnectionReport | None:
        """One with no peer is not listed."""
        if not (peer := self._sender.peer):
            return None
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
            self._subscriptions.report(),
            len(self._subscriptions.listeners),
            self.parts(),
        )

    async def _clean_up(self, clean: bool) -> None:
        try:
            await self._subscriptions.close()
            await self._declarations.release(clean=clean)
        except Unavailable:
            # The sweeper finds what a closed session still owns.
            pass
        finally:
            resolve([self.closed], None)

    def _require_open(self) -> None:
        if self._closing:
            raise Unavailable("the session is closed")
