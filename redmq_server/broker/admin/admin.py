"""One user's way to all that is beyond a virtual host."""

import functools
from collections.abc import Sequence

from redmq_client.protocol.errors import AccessDenied, NotFound
from redmq_server.auth.logins import Logins
from redmq_server.auth.permissions import Permissions
from redmq_server.auth.tags import is_administrator, require_listing, sees_all
from redmq_server.broker.admin.editor import Editor
from redmq_server.broker.admin.grants import Grants
from redmq_server.broker.admin.limits import LimitSettings
from redmq_server.broker.admin.policies import Policies
from redmq_server.broker.admin.users import Users
from redmq_server.broker.admin.virtual_hosts import VirtualHosts
from redmq_server.broker.catalog import Catalog, MakeCatalog
from redmq_server.broker.login import require_same_password
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.reports import Reports
from redmq_server.broker.sessions import Sessions
from redmq_server.model.limits import Limits
from redmq_server.model.records import (
    ExchangeRecord,
    Record,
    UserRecord,
)
from redmq_server.model.reports import NodeReport
from redmq_server.model.stats import Counters
from redmq_server.topology.cache import TopologyCache, in_order
from redmq_server.topology.sync import RECORDS_PER_WRITE, Topology
from redmq_server.topology.validation import check_record
from redmq_server.topology.vhost import Vhost

_UNUSED_HANDLER = {"calls": 0, "errors": 0, "seconds": 0.0, "last_error": None, "last_error_time": None, "rejected": 0}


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
        self._reports = reports
        self._sessions = sessions
        self._make_catalog = make_catalog
        self._limits = limits
        self._editor = editor = Editor(topology, limits, user)
        self.user = user
        self.users = Users(editor, logins, sessions)
        self.grants = Grants(editor)
        self.virtual_hosts = VirtualHosts(editor, deleter)
        self.policies = Policies(editor)
        self.limits = LimitSettings(editor)

    @property
    def is_administrator(self) -> bool:
        return is_administrator(self._editor.account)

    @property
    def sees_all(self) -> bool:
        return sees_all(self._editor.account)

    def require_administrator(self) -> None:
        self._editor.require_administrator()

    def require_listing(self) -> None:
        """Raise unless the user may use the HTTP API and listings."""
        require_listing(self.user, self._editor.account)

    def require_same_password(self, logged_in: UserRecord) -> None:
        require_same_password(logged_in, self._cache.users)

    async def topology(self) -> TopologyCache:
        """The whole topology, up to date, to read."""
        await self._editor.refresh_as_administrator()
        return self._cache

    async def refresh(self) -> None:
        """For anyone: bring `vhosts` and their catalogs up to date with other brokers' changes."""
        await self._topology.sync()
        self.require_listing()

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

    def check(self, record: Record, source: ExchangeRecord | None = None) -> None:
        """Raise if `record` is malformed. For a binding, `source` is its exchange, which need not exist yet."""
        check_record(self._cache, self._limits, record, source)

    async def apply(self, records: Sequence[Record]) -> None:
        """Store records, in place of any with the same identity. A channel keeps its messages."""
        ordered = in_order(list(records))
        for at in range(0, len(ordered), RECORDS_PER_WRITE):
            part = ordered[at : at + RECORDS_PER_WRITE]
            await self._editor.change(functools.partial(self._editor.placing, part))
