"""The limits on a user's and a virtual host's connections, and on a user's AMQP channels, over all brokers.

A newcomer takes its place on its own broker before the others are asked for their counts. So of two that race for the
last place, at least one sees the other.
"""

from collections.abc import Iterable
from typing import NamedTuple

from redmq_client.protocol.errors import LimitReached
from redmq_server.broker.session import Session
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model.records import LimitRecord, UserLimitRecord
from redmq_server.tasks import Tasks
from redmq_server.topology.cache import TopologyCache
from redmq_server.topology.vhost import Vhost


class Usage(NamedTuple):
    vhost_connections: int
    user_connections: int
    user_channels: int


# With a user and a virtual host.
USAGE = Method("usage", tuple[str, str], Usage, seconds=1.5)


def usage(user: str, vhost: str, sessions: Iterable[Session]) -> Usage:
    connected = [session for session in sessions if session.peer]
    own = [session for session in connected if session.user == user]
    return Usage(sum(each.vhost.name == vhost for each in connected), len(own), sum(len(each.parts()) for each in own))


class ConnectionLimits:
    def __init__(self, node: str, cache: TopologyCache, rpc: Rpc, tasks: Tasks) -> None:
        self._node = node
        self._cache = cache
        self._rpc = rpc
        self._tasks = tasks

    async def admit_connection(self, user: str, vhost: Vhost, sessions: Iterable[Session]) -> None:
        """`sessions` are this broker's, with the new one among them."""
        of_vhost = vhost.limits.get("max-connections")
        of_user = self._cache.user_limits.get(user, {}).get("max-connections")
        if of_vhost or of_user:
            everywhere = [usage(user, vhost.name, sessions), *await self._elsewhere(user, vhost.name)]
            _require_within(of_vhost, sum(each.vhost_connections for each in everywhere))
            _require_within(of_user, sum(each.user_connections for each in everywhere))

    def admit_channel(self, session: Session, sessions: Iterable[Session]) -> None:
        """If it is other brokers' channels that pass the limit, the connection is closed once they have answered."""
        if limit := self._cache.user_limits.get(session.user, {}).get("max-channels"):
            here = usage(session.user, session.vhost.name, sessions).user_channels + 1
            _require_within(limit, here)
            self._tasks.spawn(self._check_channels(session, limit, here))

    async def _check_channels(self, session: Session, limit: LimitRecord, here: int) -> None:
        elsewhere = await self._elsewhere(session.user, session.vhost.name)
        try:
            _require_within(limit, here + sum(each.user_channels for each in elsewhere))
        except LimitReached as error:
            session.disconnect(error)

    async def _elsewhere(self, user: str, vhost: str) -> list[Usage]:
        return [each for node, each in (await self._rpc.call_all(USAGE, (user, vhost))).items() if node != self._node]


def _require_within(limit: LimitRecord | None, count: int) -> None:
    if limit and 0 <= limit.value < count:
        whose = f"user {limit.user!r}" if isinstance(limit, UserLimitRecord) else f"virtual host {limit.vhost!r}"
        raise LimitReached(f"{whose} has reached its limit {limit.name} of {limit.value}")
