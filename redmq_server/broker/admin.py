"""What reaches beyond one virtual host: users, grants, policies, imports and the brokers' reports."""

import functools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict, NotFound
from redmq_server.auth.logins import Logins
from redmq_server.auth.permissions import ADMINISTRATOR, Permissions, sees_all
from redmq_server.broker.catalog import Catalog, MakeCatalog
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
from redmq_server.topology.cache import TopologyCache, in_order
from redmq_server.topology.sync import RECORDS_PER_WRITE, Topology
from redmq_server.topology.validation import check_record, place_records
from redmq_server.topology.vhost import Vhost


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

    async def topology(self) -> TopologyCache:
        """The whole topology, up to date, to read."""
        await self._topology.sync()
        self.require_administrator()
        return self._cache

    async def refresh(self) -> None:
        """For anyone: bring `vhosts` and their catalogs up to date with other brokers' changes."""
        await self._topology.sync()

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
        """For anyone: every broker's report. Only those who see all get others' connections and errors."""
        reports = await self._reports.gather()
        if not self.sees_all:
            for report in reports:
                report.connections = [each for each in report.connections if each.user == self.user]
                report.handlers = [handler | {"last_error": None} for handler in report.handlers]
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
        """For anyone, with their own."""
        if name != self.user:
            await self.topology()
        hashed = await self._logins.hash_password(password)
        await self._topology.change(
            lambda: Change(put=[replace(self._cache.user(name), password_hash=hashed, hashing="argon2")])
        )

    async def delete_user(self, name: str) -> None:
        def decide() -> Change:
            user = self._cache.user(name)
            self._require_an_administrator_left([replace(user, tags=())])
            grants = [vhost.grants[name] for vhost in self._cache.vhosts.values() if name in vhost.grants]
            return Change(remove=[*grants, user])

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

    async def delete_policy(self, vhost: str, name: str) -> None:
        def decide() -> Change:
            if not (policy := self._cache.vhost(vhost).policies.get(name)):
                raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")
            return Change(remove=[policy])

        await self._change(decide)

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
        if not any(ADMINISTRATOR in user.tags for user in users.values()):
            raise Conflict("that would leave no administrator; add another first")
