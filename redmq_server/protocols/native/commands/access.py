"""Users, grants, virtual hosts and definitions files. The broker decides who may use these."""

from redmq_server.broker import Admin
from redmq_server.model.records import GrantRecord
from redmq_server.protocols import rabbitmq as definitions
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.resp import OK, Status


def _admin(connection: ClientState) -> Admin:
    """A connection that has entered no virtual host is not listed, so nobody could close it for its old password."""
    if connection.account and not connection.has("session"):
        connection.admin.require_same_password(connection.account)
    return connection.admin


class _Administrative:
    needs = "login"


class users(_Administrative):
    """USERS"""

    async def run(self, connection: ClientState) -> str:
        cache = await _admin(connection).topology()
        grants: dict[str, list[dict[str, str]]] = {}
        for _, vhost in sorted(cache.vhosts.items()):
            for user, each in vhost.grants.items():
                row = {"vhost": each.vhost, "configure": each.configure, "write": each.write, "read": each.read}
                grants.setdefault(user, []).append(row)
        everyone = sorted(cache.users.items())
        return to_json(
            [{"name": name, "tags": u.tags, "grants": grants.get(name, [])} for name, u in everyone]
        ).decode()


class adduser(_Administrative):
    """ADDUSER name password [tag ...]"""

    async def run(self, connection: ClientState, name: str, password: str, *tags: str) -> Status:
        await _admin(connection).add_user(name, password, tags)
        return OK


class passwd(_Administrative):
    """PASSWD user password [KEEP|CLOSE]"""

    async def run(self, connection: ClientState, user: str, password: str, mode: str | None = None) -> Status | int:
        """With a last word, the reply is how many other connections used an earlier password."""
        close = mode is not None and words.choice(mode, "last word", "keep", "close") == "close"
        admin, own = _admin(connection), connection.session.id if connection.has("session") else ""
        await admin.set_password(user, password)
        return OK if mode is None else await admin.find_old_logins(user, close=close, spare=own)


class deluser(_Administrative):
    """DELUSER name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await _admin(connection).delete_user(name)
        return OK


class grant(_Administrative):
    """GRANT user vhost configure write read"""

    async def run(
        self, connection: ClientState, user: str, vhost: str, configure: str, write: str, read: str
    ) -> Status:
        await _admin(connection).grant(GrantRecord(vhost, user, configure, write, read))
        return OK


class revoke(_Administrative):
    """REVOKE user vhost"""

    async def run(self, connection: ClientState, user: str, vhost: str) -> Status:
        await _admin(connection).revoke(vhost, user)
        return OK


class vhosts(_Administrative):
    """VHOSTS"""

    async def run(self, connection: ClientState) -> str:
        await _admin(connection).refresh()
        rows = [{"name": each.name, "description": each.record.description} for each in _admin(connection).vhosts()]
        return to_json(rows).decode()


class addvhost(_Administrative):
    """ADDVHOST name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await _admin(connection).add_vhost(name)
        return OK


class delvhost(_Administrative):
    """DELVHOST name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await _admin(connection).delete_vhost(name)
        return OK


class Import(_Administrative):
    """IMPORT file [DRYRUN]"""

    binary = True

    async def run(self, connection: ClientState, data: bytes, mode: bytes | None = None) -> str:
        dry_run = mode is not None and bool(words.choice(text(mode), "last word", "dryrun"))
        report = await definitions.import_definitions(_admin(connection), data, vhost=connection.vhost, dry_run=dry_run)
        return to_json(report).decode()


class export(_Administrative):
    """EXPORT [vhost]"""

    async def run(self, connection: ClientState, vhost: str | None = None) -> str:
        return to_json(await definitions.export_definitions(_admin(connection), vhost)).decode()


COMMANDS = (users, adduser, passwd, deluser, grant, revoke, vhosts, addvhost, delvhost, Import, export)
