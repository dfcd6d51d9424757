"""This broker's open sessions, and what reaches them from outside: changes of access, and other brokers."""

import itertools
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from redmq_client.protocol.errors import AccessDenied, RedMQError, Unavailable
from redmq_server.broker.peer import Peer
from redmq_server.broker.session import Login, Session
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.cluster.notices import EVERYONE, Notices
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model.records import ChannelRecord
from redmq_server.store.notices import Reconnected
from redmq_server.topology.cache import TopologyCache

# With a session's id and the reason.
DISCONNECT = Method("disconnect", tuple[str, str], type(None), seconds=1.5)

MakeSession = Callable[[Login, Peer | None, bool], Session]


class Sessions:
    def __init__(
        self,
        node: str,
        make_session: MakeSession,
        cache: TopologyCache,
        lease: LeaseKeeper,
        notices: Notices,
        rpc: Rpc,
        clock: Clock,
    ) -> None:
        self._node = node
        self._make_session = make_session
        self._cache = cache
        self._lease = lease
        self._notices = notices
        self._rpc = rpc
        self._clock = clock
        self._numbers = itertools.count(1)
        self._open: dict[str, Session] = {}
        self._by_client: WeakValueDictionary[str, Session] = WeakValueDictionary()
        cache.access_changed.connect(self._check_access)
        cache.channel_removed.connect(self._forget_channel)
        notices.handle(Reconnected, self._supersede)
        rpc.serve(DISCONNECT, self._disconnect_own)

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._open.values()))

    def __contains__(self, identity: str) -> bool:
        return identity in self._open

    def __len__(self) -> int:
        return len(self._open)

    def open(self, user: str, vhost: str, peer: Peer | None, client: str | None, patient: bool) -> Session:
        found = self._cache.vhosts.get(vhost)
        if found is None or user not in found.grants:
            raise AccessDenied(f"user {user!r} has no access to virtual host {vhost!r}, or it does not exist")
        login = Login(self._node, f"{self._node}.{next(self._numbers)}", user, found, client, self._clock.time())
        session = self._open[login.id] = self._make_session(login, peer, patient)
        session.closed.add_done_callback(lambda _: self._open.pop(login.id))
        if client is not None:
            self._end_earlier(session.client)
            self._by_client[session.client] = session
            if len(self._lease.leases) > 1:
                self._notices.send(EVERYONE, Reconnected(session.client, session.id))
        return session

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
