"""Users, grants, virtual hosts and definitions files. The broker decides who may use these."""

from redmq_server.broker import Admin
from redmq_server.model.records import GrantRecord, TopicGrantRecord
from redmq_server.protocols import rabbitmq as definitions
from redmq_server.protocols.native.client_state import ClientState
from redmq_server.protocols.native.commands import words
from redmq_server.protocols.native.commands.inspection import to_json
from redmq_server.protocols.native.dispatch import text
from redmq_server.protocols.native.resp import OK, Status
from redmq_server.protocols.rabbitmq.exporting import limit_values


def admin_of(connection: ClientState) -> Admin:
    """A connection that has entered no virtual host is not listed, so nobody could close it for its old password."""
    if connection.account and not connection.has("session"):
        connection.admin.require_same_password(connection.account)
    return connection.admin


class Administrative:
    needs = "login"


class users(Administrative):
    """USERS"""

    async def run(self, connection: ClientState) -> str:
        cache = await admin_of(connection).topology()
        grants: dict[str, list[dict[str, str]]] = {}
        topics: dict[str, list[dict[str, str]]] = {}
        for _, vhost in sorted(cache.vhosts.items()):
            for user, each in vhost.grants.items():
                row = {"vhost": each.vhost, "configure": each.configure, "write": each.write, "read": each.read}
                grants.setdefault(user, []).append(row)
            for user, by_exchange in vhost.topic_grants.items():
                topics.setdefault(user, []).extend(
                    {"vhost": each.vhost, "exchange": each.exchange, "write": each.write, "read": each.read}
                    for each in by_exchange.values()
                )
        rows = [
            {
                "name": name,
                "tags": user.tags,
                "grants": grants.get(name, []),
                "topic_grants": topics.get(name, []),
                "limits": limit_values(cache.user_limits.get(name, {})),
            }
            for name, user in sorted(cache.users.items())
        ]
        return to_json(rows).decode()


class adduser(Administrative):
    """ADDUSER name password [tag ...]"""

    async def run(self, connection: ClientState, name: str, password: str, *tags: str) -> Status:
        await admin_of(connection).users.add(name, password, tags)
        return OK


class settags(Administrative):
    """SETTAGS user [tag ...]"""

    async def run(self, connection: ClientState, user: str, *tags: str) -> Status:
        await admin_of(connection).users.set_tags(user, tags)
        return OK


class passwd(Administrative):
    """PASSWD user password [KEEP|CLOSE]"""

    async def run(self, connection: ClientState, user: str, password: str, mode: str | None = None) -> Status | int:
        """With a last word, the reply is how many other connections used an earlier password."""
        close = mode is not None and words.choice(mode, "last word", "keep", "close") == "close"
        admin, own = admin_of(connection), connection.session.id if connection.has("session") else ""
        await admin.users.set_password(user, password)
        return OK if mode is None else await admin.users.find_old_logins(user, close=close, spare=own)


class deluser(Administrative):
    """DELUSER name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await admin_of(connection).users.delete(name)
        return OK


class grant(Administrative):
    """GRANT user vhost configure write read"""

    async def run(
        self, connection: ClientState, user: str, vhost: str, configure: str, write: str, read: str
    ) -> Status:
        await admin_of(connection).grants.put(GrantRecord(vhost, user, configure, write, read))
        return OK


class revoke(Administrative):
    """REVOKE user vhost"""

    async def run(self, connection: ClientState, user: str, vhost: str) -> Status:
        await admin_of(connection).grants.revoke(vhost, user)
        return OK


class granttopic(Administrative):
    """GRANTTOPIC user vhost exchange write read"""

    async def run(self, connection: ClientState, user: str, vhost: str, exchange: str, write: str, read: str) -> Status:
        await admin_of(connection).grants.put(TopicGrantRecord(vhost, user, exchange, write, read))
        return OK


class revoketopic(Administrative):
    """REVOKETOPIC user vhost [exchange]"""

    async def run(self, connection: ClientState, user: str, vhost: str, exchange: str | None = None) -> Status:
        await admin_of(connection).grants.revoke_topics(vhost, user, exchange)
        return OK


class vhosts(Administrative):
    """VHOSTS"""

    async def run(self, connection: ClientState) -> str:
        await admin_of(connection).refresh()
        rows = [
            {
                "name": each.name,
                "description": each.record.description,
                "tags": each.record.tags,
                "default_queue_type": each.record.default_queue_type,
                "limits": limit_values(each.limits),
            }
            for each in admin_of(connection).vhosts()
        ]
        return to_json(rows).decode()


class addvhost(Administrative):
    """ADDVHOST name [DESCRIPTION text] [TAGS tag,tag] [QUEUETYPE classic|quorum|stream]"""

    async def run(self, connection: ClientState, name: str, *rest: str) -> Status:
        given = words.options(rest, "description", "tags", "queuetype")
        await admin_of(connection).virtual_hosts.put(
            name,
            description=given.get("description"),
            tags=given["tags"].split(",") if "tags" in given else None,
            default_queue_type=given.get("queuetype"),
        )
        return OK


class delvhost(Administrative):
    """DELVHOST name"""

    async def run(self, connection: ClientState, name: str) -> Status:
        await admin_of(connection).virtual_hosts.delete(name)
        return OK


class Import(Administrative):
    """IMPORT file [DRYRUN]"""

    binary = True

    async def run(self, connection: ClientState, data: bytes, mode: bytes | None = None) -> str:
        dry_run = mode is not None and bool(words.choice(text(mode), "last word", "dryrun"))
        report = await definitions.import_definitions(
            admin_of(connection), data, vhost=connection.vhost, dry_run=dry_run
        )
        return to_json(report).decode()


class export(Administrative):
    """EXPORT [vhost]"""

    async def run(self, connection: ClientState, vhost: str | None = None) -> str:
        return to_json(await definitions.export_definitions(admin_of(connection), vhost)).decode()


COMMANDS = (
    users,
    adduser,
    settags,
    passwd,
    deluser,
    grant,
    revoke,
    granttopic,
    revoketopic,
    vhosts,
    addvhost,
    delvhost,
    Import,
    export,
)
