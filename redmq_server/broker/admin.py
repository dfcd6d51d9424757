"""What reaches beyond one virtual host: users, grants, policies, imports and the brokers' reports."""

import functools
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict, NotFound
from redmq_server.auth.logins import Logins
from redmq_server.auth.permissions import ADMINISTRATOR, Permissions, require_listing, sees_all
from redmq_server.broker.catalog import Catalog, MakeCatalog
from redmq_server.broker.login import require_same_password
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.reports import Reports
from redmq_server.broker.sessions import Sessions
from redmq_server.model.limits import Limits
from redmq_server.model.records import (
    Change,
    ExchangeRecord,
    GrantRecord,
    PolicyRecord,
    Record,
    UserRecord,
    VhostRecord,
)
from redmq_server.model.reports import NodeReport
from redmq_server.model.stats import Counters
from redmq_server.topology.cache import TopologyCache, in_order
from redmq_server.topology.sync import RECORDS_PER_WRITE, Topology
from redmq_server.topology.validation import check_record, place_records
from redmq_server.topology.vhost import Vhost

_UNUSED_HANDLER = {"calls": 0, "errors": 0, "seconds": 0.0, "last_error": None}


class Admin:
    """Acts as `user`. Unless a method says otherwise, that must be an administrator."""

    def __init__(
        self,
        topology: Topology,
        logins: Logins,
        reports: Reports,
        sessions: Sessions,
        deleter: Deleter,
        make_catalog: MakeCatalog,
        limits: Limits,
        user: str,
    ) -> None:
        self._topology = topology
        self._cache = topology.cache
        self._logins = logins
        self._reports = reports
        self._sessions = sessions
        self._deleter = deleter
        self._make_catalog = make_catalog
        self._limits = limits
        self.user = user

    @property
    def is_administrator(self) -> bool:
        user = self._cache.users.get(self.user)
        return user is not None and ADMINISTRATOR in user.tags

    @property
    def sees_all(self) -> bool:
        return sees_all(self._cache.users.get(self.user))

    def require_administrator(self) -> None:
        if not self.is_administrator:
            raise AccessDenied(f"user {self.user!r} is not an administrator")

    def require_listing(self) -> None:
        """Raise unless the user may use the HTTP API and listings."""
        require_listing(self.user, self._cache.users.get(self.user))

    def require_same_password(self, logged_in: UserRecord) -> None:
        require_same_password(logged_in, self._cache.users)

    async def topology(self) -> TopologyCache:
        """The whole topology, up to date, to read."""
        await self._topology.sync()
        self.require_administrator()
        return self._cache

    async def refresh(self) -> None:
        """For anyone: bring `vhosts` and their catalogs up to date with other brokers' changes."""
        await self._topology.sync()
        self.require_listing()

    async def hash_password(self, password: str) -> str:
        self.require_administrator()
        return await self._logins.hash_password(password)

    def vhosts(self) -> list[Vhost]:
        """For anyone: the virtual hosts that they have a grant in, unless they see all."""
        vhosts = sorted(self._cache.vhosts.values(), key=lambda vhost: vhost.name)
        return [vhost for vhost in vhosts if self.sees_all or self.user in vhost.grants]

    def catalog(self, name: str) -> Catalog:
        """For anyone: the listings of one of their `vhosts`."""
        vhost = self._cache.vhosts.get(name)
        if not self.sees_all and (vhost is None or self.user not in vhost.grants):
            raise AccessDenied(f"user {self.user!r} has no access to virtual host {name!r}")
        vhost = self._cache.vhost(name)
        return self._make_catalog(vhost, Permissions(self.user, vhost))

    async def reports(self) -> list[NodeReport]:
        """For anyone: every broker's report. Only those who see all get others' connections, totals and errors."""
        self.require_listing()
        reports = await self._reports.gather()
        if not self.sees_all:
            for report in reports:
                report.connections = [each for each in report.connections if each.user == self.user]
                report.handlers = [handler | _UNUSED_HANDLER for handler in report.handlers]
                report.counters = Counters()
                # An alarm's sentence can name channels.
                report.alarms = dict.fromkeys(report.alarms, "an administrator can see the cause")
        return reports

    async def close_connection(self, connection: str, reason: str = "closed by an administrator") -> None:
        """For anyone, with their own connections."""
        for report in await self.reports():
            if found := [each for each in report.connections if each.id == connection]:
                if found[0].user != self.user:
                    self.require_administrator()
                await self._sessions.disconnect(report.id, connection, reason[:200])
                return
        raise NotFound(f"no connection {connection!r}")

    async def add_user(self, name: str, password: str, tags: Sequence[str] = ()) -> None:
        await self.topology()
        record = UserRecord(name, await self._logins.hash_password(password), tags=tuple(tags))
        self.check(record)

        def decide() -> Change:
            if name in self._cache.users:
                raise Conflict(f"user {name!r} exists already")
            return Change(put=[record])

        await self._change(decide)

    async def set_password(self, name: str, password: str) -> None:
        """For anyone, with their own, unless they were imported: RabbitMQ leaves that to administrators."""
        if name != self.user or self._cache.user(name).imported:
            await self.topology()
        hashed = await self._logins.hash_password(password)
        await self._topology.change(
            lambda: Change(put=[replace(self._cache.user(name), password_hash=hashed, hashing="argon2")])
        )

    async def find_old_logins(self, name: str, *, close: bool, spare: str = "") -> int:
        """For anyone, with their own: count the connections that used an earlier password, and perhaps close them."""
        if name != self.user:
            self.require_administrator()
        return await self._sessions.find_old_logins(name, close=close, spare=spare)

    async def put_user(self, name: str, decide: Callable[[UserRecord | None], UserRecord]) -> None:
        """Store what `decide` makes of the user as they are at that moment."""
        await self._change(lambda: self._put([decide(self._cache.users.get(name))]))

    async def remove(self, find: Callable[[TopologyCache], Iterable[Record]], what: str) -> None:
        """Remove the topic permissions, limits or policies that `find` gives. `what` names them if there are none."""

        def decide() -> Change:
            if not (records := list(find(self._cache))):
                raise NotFound(f"no {what}")
            return Change(remove=records)

        await self._change(decide)

    async def delete_user(self, name: str) -> None:
        def decide() -> Change:
            user = self._cache.user(name)
            self._require_an_administrator_left([replace(user, tags=())])
            grants = [vhost.grants[name] for vhost in self._cache.vhosts.values() if name in vhost.grants]
            topics = [each for v in self._cache.vhosts.values() for each in v.topic_grants.get(name, {}).values()]
            return Change(remove=[*grants, *topics, *self._cache.user_limits.get(name, {}).values(), user])

        await self._change(decide)

    async def grant(self, record: GrantRecord) -> None:
        await self.apply([record])

    async def revoke(self, vhost: str, user: str) -> None:
        def decide() -> Change:
            if not (grant := self._cache.vhost(vhost).grants.get(user)):
                raise NotFound(f"user {user!r} has no grant in virtual host {vhost!r}")
            return Change(remove=[grant])

        await self._change(decide)

    async def add_vhost(self, name: str, description: str = "") -> None:
        """Whoever adds one is granted all of it, as in RabbitMQ's management API."""
        self.check(record := VhostRecord(name, description))
        grant = GrantRecord(name, self.user, ".*", ".*", ".*")
        await self._change(lambda: None if name in self._cache.vhosts else Change(put=[record, grant]))

    async def delete_vhost(self, name: str) -> None:
        await self._change(lambda: Change(remove=in_order([*self._cache.vhost(name).records()], reverse=True)))
        await self._deleter.clear_tombstones()

    async def put_policy(self, record: PolicyRecord) -> None:
        await self.apply([record])

    async def delete_policy(self, vhost: str, name: str, *, operator: bool = False) -> None:
        await self.remove(
            lambda cache: [p for p in cache.vhost(vhost).policies_of(operator=operator).values() if p.name == name],
            f"policy {name!r} in virtual host {vhost!r}",
        )

    def check(self, record: Record, source: ExchangeRecord | None = None) -> None:
        """Raise if `record` is malformed. For a binding, `source` is its exchange, which need not exist yet."""
        check_record(self._cache, self._limits, record, source)

    async def apply(self, records: Sequence[Record]) -> None:
        """Store records, in place of any with the same identity. A channel keeps its messages."""
        ordered = in_order(list(records))
        for at in range(0, len(ordered), RECORDS_PER_WRITE):
            part = ordered[at : at + RECORDS_PER_WRITE]
            await self._change(functools.partial(self._put, part))

    async def _change(self, decide: Callable[[], Change | None]) -> None:
        def as_administrator() -> Change | None:
            self.require_administrator()
            return decide()

        await self._topology.change(as_administrator)

    def _put(self, records: list[Record]) -> Change:
        users = [record for record in records if isinstance(record, UserRecord)]
        if users:
            self._require_an_administrator_left(users)
        return Change(put=place_records(self._cache, self._limits, records))

    def _require_an_administrator_left(self, changed: list[UserRecord]) -> None:
        users = self._cache.users | {user.name: user for user in changed}
        if not any(ADMINISTRATOR in user.tags and user.password_hash for user in users.values()):
            raise Conflict("that would leave no administrator who can log in; add another first")
