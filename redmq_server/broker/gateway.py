"""All that a front end is given: a way from a new connection to a `Session` or an `Admin`."""

from collections.abc import Mapping
from typing import Protocol

from redmq_client.protocol.errors import LimitReached
from redmq_server.broker.admin import Admin
from redmq_server.broker.history import History
from redmq_server.broker.peer import Peer
from redmq_server.broker.reloading import Reloader
from redmq_server.broker.schedules.api import Schedules
from redmq_server.broker.session import Session
from redmq_server.clock import Clock
from redmq_server.cluster.rpc import Rpc
from redmq_server.model.limits import Limits
from redmq_server.model.records import UserRecord
from redmq_server.model.stats import Alarm
from redmq_server.routing import Plugins, Routers
from redmq_server.tasks import Tasks
from redmq_server.topology.vhost import Vhost


class Ticket:
    """One connection's place among those that the broker allows."""

    def __init__(self, tickets: set["Ticket"], limit: int) -> None:
        if len(tickets) >= limit:
            raise LimitReached(f"the broker has {limit} connections, which is its limit")
        self._tickets = tickets
        tickets.add(self)

    def release(self) -> None:
        self._tickets.discard(self)


class Gateway(Protocol):
    node: str
    limits: Limits
    routers: Routers
    reloader: Reloader
    # For what a front end must ask of its like on another broker.
    rpc: Rpc
    history: History
    tasks: Tasks
    # For timeouts on sockets.
    clock: Clock

    @property
    def plugins(self) -> Plugins:
        """Those that serve now. A reload replaces them."""

    @property
    def not_ready(self) -> str | None:
        """Why clients should use another broker, if they should."""

    @property
    def alarms(self) -> Mapping[Alarm, str]:
        """What is wrong now, each with a sentence that says so."""

    def now(self) -> int:
        """Milliseconds since 1970 on Redis's clock, which the times in elements are on."""

    @property
    def hosts(self) -> Mapping[str, str]:
        """The host of each broker in the group, by its id."""

    def admit(self) -> Ticket:
        """Raises `LimitReached` if there is no place for another connection."""

    async def authenticate(self, name: str, password: str, host: str) -> UserRecord:
        """The user, if `password` is theirs and they may log in from the address `host`."""

    async def open_session(
        self, user: UserRecord, vhost: str, peer: Peer | None, client: str | None = None, patient: bool = False
    ) -> Session:
        """`client` is a native client's own id, the same when it reconnects.

        A `patient` session's sends wait for as long as Redis is full or away. One with no `peer` is not listed.
        """

    def admin(self, user: str) -> Admin: ...

    def schedules(self, user: str, vhost: Vhost) -> Schedules: ...
