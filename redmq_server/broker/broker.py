"""The broker: its parts, how they start and stop, and how a connection becomes a session."""

import asyncio
import contextlib
import functools
import itertools
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import msgspec

from redmq_client.protocol.errors import AccessDenied, LimitReached, NotFound, RedMQError, Unavailable
from redmq_server.auth.logins import Logins
from redmq_server.broker.broadcasts import Broadcasts
from redmq_server.broker.commit_loop import CommitLoop
from redmq_server.broker.dead_letters import DeadLetters
from redmq_server.broker.mailboxes import Mailboxes
from redmq_server.broker.peer import Peer
from redmq_server.broker.reaper import Reaper, Wipe
from redmq_server.broker.reports import Counters, Reports
from redmq_server.broker.seeding import seed
from redmq_server.broker.session import Session
from redmq_server.broker.sweeper import Sweeper
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.model.limits import Limits
from redmq_server.model.records import BindingRecord, ChannelRecord, UserRecord, VhostRecord
from redmq_server.routing import Plugins, Routers
from redmq_server.store import keys, notices
from redmq_server.store.leases import Renewal
from redmq_server.store.redis import Link
from redmq_server.tasks import Patience, Tasks
from redmq_server.topology.cache import Registry
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

FIRST_SWEEP_SECONDS = 3.0
DRAIN_SECONDS = 8.0


class Ticket:
    """One connection's place among those that the broker allows."""

    def __init__(self, tickets: set["Ticket"]) -> None:
        self._tickets = tickets
        tickets.add(self)

    def release(self) -> None:
        self._tickets.discard(self)


class Broker:
    def __init__(
        self,
        link: Link,
        plugins: Plugins,
        limits: Limits,
        administrator: tuple[str, str] | None = None,
        disk_room: Callable[[], Awaitable[int]] | None = None,
    ) -> None:
        """`disk_room` gives the bytes of messages that a private Redis's disk can still take."""
        self._administrator = administrator
        self._tickets: set[Ticket] = set()
        self._by_client: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._running = False
        self.link = link
        self.plugins = plugins
        self.limits = limits
        self.node = secrets.token_hex(6)
        self.serials = itertools.count(1)
        self.sessions: dict[str, Session] = {}
        self.counters = Counters()
        self.tasks = Tasks()
        self.patience = Patience(limits.wait_seconds, self.silent_since)
        self.lease = LeaseKeeper(link, self.node, limits.lease_seconds)
        self.routers = Routers(plugins, limits, link.blocking_client, link.async_client)
        self.registry = Registry(self.routers, self)
        self.reaper = Reaper(self)
        self.topology = Topology(link, self.node, self.registry, self.tasks, self.patience, self.reaper.wipe)
        self.commits = CommitLoop(self)
        self.commits.gauge.disk_room = disk_room
        self.mailboxes = Mailboxes(self)
        self.dead_letters = DeadLetters(self)
        self.sweeper = Sweeper(self)
        self.logins = Logins(self)
        self.reports = Reports(self)
        self.on_relayed: Callable[[msgspec.Raw], None] = lambda _: None
        self._inboxes = [keys.inbox(link.database, node).encode() for node in ("", self.node)]
        self._subscriber = link.subscriber(self._hear, self._resubscribed)
        self.broadcasts = Broadcasts(link, self._subscriber)

    @property
    def ready(self) -> bool:
        """Whether it is serving and Redis is answering."""
        silence = time.monotonic() - self.silent_since()
        return self._running and self.link.reachable and silence < self.lease.interval + 2

    @functools.cached_property
    def blank_vhost(self) -> Vhost:
        """What any new virtual host looks like, under a name that none can have."""
        return Vhost(VhostRecord(""), self.routers.router(""))

    def silent_since(self) -> float:
        """When Redis last showed that all of it works, on the monotonic clock."""
        return min(self.lease.heard, self.commits.busy_since or self.lease.heard)

    async def start(self, *, alone: bool = False) -> None:
        """With `alone`, the caller knows that no other broker is alive on this Redis."""
        await self.patience.wait(self.tasks.spawn(self.lease.join(alone=alone)))
        for work in (self.lease.keep(self._on_beat), self.commits.run(), self.commits.watch()):
            self.tasks.spawn(work)
        for inbox in self._inboxes:
            await self.patience.wait(self.tasks.spawn(self._subscriber.subscribe(inbox)))
        await self.commits.gauge.read()
        await seed(self, self._administrator)
        self.tasks.spawn(self.sweeper.run())
        # What a dead broker held should be back at the front before the first reader comes.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.sweeper.swept.wait(), FIRST_SWEEP_SECONDS)
        self._running = True

    async def stop(self) -> None:
        """Finish commits, return what readers hold, and give up the lease."""
        self._running = False
        try:
            async with asyncio.timeout(DRAIN_SECONDS):
                # Sends that were accepted get their confirms before their connections go, unless more keep coming.
                await asyncio.wait([self.tasks.spawn(self._flush_senders())], timeout=DRAIN_SECONDS / 4)
                self._disconnect_all(Unavailable("the broker is shutting down"))
                while self.sessions or not self.commits.idle:  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
                await self.tasks.cancel()
                await self.lease.leave()
        except (TimeoutError, RedMQError):
            log.warning("Stopping with work unfinished. Another broker, or the next start, returns held messages.")
        finally:
            for mailbox in self.mailboxes:
                mailbox.close()
            await self.tasks.cancel()
            self.logins.close()
            self.routers.close()

    def admit(self) -> Ticket:
        if len(self._tickets) >= self.limits.max_connections:
            raise LimitReached(f"the broker has {self.limits.max_connections} connections, which is its limit")
        return Ticket(self._tickets)

    async def open_session(
        self, user: UserRecord, vhost: str, peer: Peer | None, client: str | None = None, patient: bool = False
    ) -> Session:
        """`user` comes from `logins.authenticate`. `client` is a native client's own id, the same when it reconnects.

        A `patient` session's sends wait for as long as Redis is full or away. One with no `peer` is not listed.
        """
        if not self._running:
            raise Unavailable("the broker is not serving")
        found = self.registry.vhosts.get(vhost)
        if found is None or user.name not in found.grants:
            raise AccessDenied(f"user {user.name!r} has no access to virtual host {vhost!r}, or it does not exist")
        session = Session(self, user.name, found, peer, client, patient=patient)
        self.sessions[session.id] = session
        if client is not None:
            reconnected = notices.Reconnected(session.rights.client, session.id)
            self._supersede(reconnected)
            self._by_client[session.rights.client] = session
            if len(self.lease.leases) > 1:
                self.notify("", reconnected)
        return session

    def notify(self, node: str, notice: notices.Notice) -> None:
        """Tell one broker, or with no `node`, all of them."""
        if self.ready:
            self.tasks.spawn(notices.notify(self.link, node, notice))

    # The registry calls these.

    def channel_changed(self, record: ChannelRecord) -> None:
        self.mailboxes.reconfigure(record)

    def channel_removed(self, record: ChannelRecord) -> None:
        if record.owner and (session := self.sessions.get(record.owner.session)):
            session.owned.pop(record.name, None)
        if self.mailboxes.remove(record):
            # A commit of this broker's may be in flight, and would leave keys behind after anyone else's wipe.
            Wipe(self, record.vhost, record.name, record.born)

    def tap_removed(self, record: BindingRecord) -> None:
        if record.owner and (session := self.sessions.get(record.owner.session)):
            for listener in [each for each in session.listeners if each.name == record.destination]:
                listener.end(NotFound(f"exchange {record.exchange!r} was deleted"))

    def policies_changed(self, vhost: Vhost) -> None:
        for mailbox in self.mailboxes:
            if mailbox.vhost is vhost:
                self.mailboxes.reconfigure(mailbox.record)
        self.sweeper.sweep_soon()

    def access_changed(self, user: str) -> None:
        for session in [session for session in self.sessions.values() if session.user == user]:
            session.check_access()

    def _on_beat(self, renewal: Renewal, departed: bool) -> None:
        if not renewal.held:
            log.warning("This broker's lease had ended, so its connections start again")
            self._disconnect_all(Unavailable("the broker lost its lease, and what it held has been returned"))
            self.tasks.spawn(seed(self, self._administrator))
        if renewal.version != self.topology.version:
            self.topology.request_sync()
        if departed or not renewal.held:
            self.sweeper.sweep_soon()
        self.commits.gauge.refresh()

    def _hear(self, name: bytes, payload: bytes) -> None:
        if name not in self._inboxes:
            self.broadcasts.hear(name, payload)
            return
        try:
            notice = notices.decode(payload)
        except msgspec.DecodeError:
            # A later release may have notices that this one does not know.
            return
        if isinstance(notice, notices.Wake):
            self.mailboxes.wake(notice.vhost, notice.channel)
        elif isinstance(notice, notices.Changed):
            if notice.node != self.node:
                self.topology.request_sync()
        elif isinstance(notice, notices.Reconnected):
            if not notice.session.startswith(self.node):
                self._supersede(notice)
        elif isinstance(notice, notices.Relayed):
            self.on_relayed(notice.content)
        else:
            self.reports.hear(notice)

    def _supersede(self, notice: notices.Reconnected) -> None:
        """Return at once what a client held on a connection that only it has seen die."""
        if old := self._by_client.pop(notice.client, None):
            old.disconnect(Unavailable("this client has made a newer connection"))

    def _resubscribed(self) -> None:
        """Notices may have been lost."""
        for session in self.sessions.values():
            for listener in session.listeners:
                if listener.on_missed:
                    listener.on_missed()
        self.topology.request_sync()
        for mailbox in self.mailboxes:
            if mailbox.hungry:
                mailbox.touch()

    async def _flush_senders(self) -> None:
        await asyncio.gather(*(sender.flush() for sender in self.commits.senders))

    def _disconnect_all(self, error: RedMQError) -> None:
        for session in list(self.sessions.values()):
            session.disconnect(error)
