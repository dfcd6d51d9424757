"""Users, grants, virtual hosts and definitions files. The broker decides who may use these."""

from redmq_server.model.records import GrantRecord
from redmq_server.protocols import rabbitmq as definitions
from redmq_server.protocols.native.caller import Caller
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.resp import OK, Status


class _Administrative:
    needs = "login"


class users(_Administrative):
    """USERS"""

    async def run(self, connection: Caller) -> str:
        registry = await connection.admin.topology()
        grants: dict[str, list[dict[str, str]]] = {}
        for _, vhost in sorted(registry.vhosts.items()):
            for user, each in vhost.grants.items():
                row = {"vhost": each.vhost, "configure": each.configure, "write": each.write, "read": each.read}
                grants.setdefault(user, []).append(row)
        everyone = sorted(registry.users.items())
        return to_json(
            [{"name": name, "tags": u.tags, "grants": grants.get(name, [])} for name, u in everyone]
        ).decode()


class adduser(_Administrative):
    """ADDUSER name password [tag ...]"""

    async def run(self, connection: Caller, name: str, password: str, *tags: str) -> Status:
        await connection.admin.add_user(name, password, tags)
        return OK


class passwd(_Administrative):
    """PASSWD user password"""

    async def run(self, connection: Caller, user: str, password: str) -> Status:
        await connection.admin.set_password(user, password)
        return OK


class deluser(_Administrative):
    """DELUSER name"""

    async def run(self, connection: Caller, name: str) -> Status:
        await connection.admin.delete_user(name)
        return OK


class grant(_Administrative):
    """GRANT user vhost configure write read"""

    async def run(self, connection: Caller, user: str, vhost: str, configure: str, write: str, read: str) -> Status:
        await connection.admin.grant(GrantRecord(vhost, user, configure, write, read))
        return OK


class revoke(_Administrative):
    """REVOKE user vhost"""

    async def run(self, connection: Caller, user: str, vhost: str) -> Status:
        await connection.admin.revoke(vhost, user)
        return OK


class vhosts(_Administrative):
    """VHOSTS"""

    async def run(self, connection: Caller) -> str:
        await connection.admin.refresh()
        rows = [{"name": each.name, "description": each.record.description} for each in connection.admin.vhosts()]
        return to_json(rows).decode()


class addvhost(_Administrative):
    """ADDVHOST name"""

    async def run(self, connection: Caller, name: str) -> Status:
        await connection.admin.add_vhost(name)
        return OK


class delvhost(_Administrative):
    """DELVHOST name"""

    async def run(self, connection: Caller, name: str) -> Status:
        await connection.admin.delete_vhost(name)
        return OK


class Import(_Administrative):
    """IMPORT file [DRYRUN]"""

    binary = True

    async def run(self, connection: Caller, data: bytes, mode: bytes | None = None) -> str:
        dry_run = mode is not None and bool(words.choice(text(mode), "last word", "dryrun"))
        report = await definitions.import_definitions(connection.admin, data, vhost=connection.vhost, dry_run=dry_run)
        return to_json(report).decode()


class export(_Administrative):
    """EXPORT [vhost]"""

    async def run(self, connection: Caller, vhost: str | None = None) -> str:
        return to_json(await definitions.export_definitions(connection.admin, vhost)).decode()


COMMANDS = (users, adduser, passwd, deluser, grant, revoke, vhosts, addvhost, delvhost, Import, export)
