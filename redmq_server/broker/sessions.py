"""This broker's open sessions, and what reaches them from outside: changes of access, and other brokers."""

import itertools
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from redmq_client.protocol.errors import AccessDenied, RedMQError, Unavailable
from redmq_server.broker.connection_limits import USAGE, ConnectionLimits, Usage, usage
from redmq_server.broker.login import Login, has_old_password, require_same_password
from redmq_server.broker.peer import Peer
from redmq_server.broker.session import Session
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.cluster.notices import EVERYONE, Notices
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model.records import ChannelRecord, UserRecord
from redmq_server.store.notices import Reconnected
from redmq_server.topology.sync import Topology

# With a session's id and the reason.
DISCONNECT = Method("disconnect", tuple[str, str], type(None), seconds=1.5)
# With a user, whether to close them, and the id of a session to leave out.
OLD_LOGINS = Method("old_logins", tuple[str, bool, str], int, seconds=3.0)

MakeSession = Callable[[Callable[[str], None], Login, Peer | None, bool], Session]


class Sessions:
    def __init__(
        self,
        node: str,
        make_session: MakeSession,
        topology: Topology,
        limits: ConnectionLimits,
        lease: LeaseKeeper,
        notices: Notices,
        rpc: Rpc,
        clock: Clock,
    ) -> None:
        self._node = node
        self._make_session = make_session
        self._topology = topology
        self._cache = cache = topology.cache
        self._limits = limits
        self._lease = lease
        self._notices = notices
        self._rpc = rpc
        self._clock = clock
        # How many connections have logged in since the start.
        self.opened = 0
        self._numbers = itertools.count(1)
        self._open: dict[str, Session] = {}
        self._by_client: WeakValueDictionary[str, Session] = WeakValueDictionary()
        cache.access_changed.connect(self._check_access)
        cache.channel_removed.connect(self._forget_channel)
        notices.handle(Reconnected, self._supersede)
        rpc.serve(DISCONNECT, self._disconnect_own)
        rpc.serve(OLD_LOGINS, self._own_old_logins)
        rpc.serve(USAGE, self._own_usage)

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._open.values()))

    def __contains__(self, identity: str) -> bool:
        return identity in self._open

    def __len__(self) -> int:
        return len(self._open)

    async def open(self, user: UserRecord, vhost: str, peer: Peer | None, client: str | None, patient: bool) -> Session:
        found = self._cache.vhosts.get(vhost)
        if found is None or user.name not in found.grants:
            raise AccessDenied(f"user {user.name!r} has no access to virtual host {vhost!r}, or it does not exist")
        login = Login(self._node, f"{self._node}.{next(self._numbers)}", user, found, client, self._clock.time())
        require_same_password(user, self._cache.users)
        session = self._open[login.id] = self._make_session(self._admit_channel, login, peer, patient)
        session.closed.add_done_callback(lambda _: self._open.pop(login.id))
        if client is not None:
            self._end_earlier(session.client)
            self._by_client[session.client] = session
            if len(self._lease.leases) > 1:
                self._notices.send(EVERYONE, Reconnected(session.client, session.id))
        if peer:
            self.opened += 1
            try:
                await self._limits.admit_connection(user.name, found, self._open.values())
            except BaseException:
                session.close(clean=False)
                raise
        return session

    async def find_old_logins(self, user: str, *, close: bool, spare: str) -> int:
        """How many connections on all brokers, besides the session `spare`, logged in with an earlier password."""
        counts = await self._rpc.call_all(OLD_LOGINS, (user, close, spare))
        if close and (silent := self._lease.leases.keys() - counts.keys()):
            raise Unavailable(
                f"the password is changed, but broker {min(silent)} has not answered and may still have "
                "connections that used the old one; try again"
            )
        return sum(counts.values())

    async def _own_old_logins(self, request: tuple[str, bool, str]) -> int:
        user, close, spared = request
        await self._topology.sync()
        own = (session for session in self if session.user == user and session.peer and session.id != spared)
        found = [session for session in own if has_old_password(session.login.user, self._cache.users)]
        for session in found if close else ():
            session.disconnect(AccessDenied(f"the password of user {user!r} has changed"))
        return len(found)

    async def _own_usage(self, request: tuple[str, str]) -> Usage:
        return usage(*request, self._open.values())

    def _admit_channel(self, identity: str) -> None:
        self._limits.admit_channel(self._open[identity], self._open.values())

    async def disconnect(self, node: str, identity: str, reason: str) -> None:
        """Close a session of any broker's."""
        await self._rpc.call(node, DISCONNECT, (identity, reason))

    def disconnect_all(self, error: RedMQError) -> None:
        for session in self:
            session.disconnect(error)

    async def _disconnect_own(self, request: tuple[str, str]) -> None:
        if session := self._open.get(request[0]):
            session.disconnect(Unavailable(request[1]))

    def _supersede(self, notice: Reconnected) -> None:
        if not notice.session.startswith(self._node):
            self._end_earlier(notice.client)

    def _end_earlier(self, client: str) -> None:
        """Return at once what a client held on a connection that only it has seen die."""
        if old := self._by_client.pop(client, None):
            old.disconnect(Unavailable("this client has made a newer connection"))

    def _check_access(self, user: str) -> None:
        for session in self:
            if session.user == user:
                session.check_access()

    def _forget_channel(self, record: ChannelRecord) -> None:
        if record.owner and (session := self._open.get(record.owner.session)):
            session.owned.pop(record.name, None)
