"""Users, virtual hosts, permissions and policies."""

from msgspec.structs import replace

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_server.broker import Catalog
from redmq_server.model.arguments import POLICY_KEYS
from redmq_server.model.records import UserRecord
from redmq_server.protocols.http.call import Call, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import totals
from redmq_server.protocols.rabbitmq.entries import GrantEntry, PolicyEntry, UserEntry, VhostEntry
from redmq_server.protocols.rabbitmq.exporting import grant_fields, policy_fields, user_fields

route = Routes()

# How RabbitMQ's other policy keys start. They are kept with no effect, and any further key is a mistake.
IDLE_POLICY_KEYS = (
    *("ha-", "federation-", "queue-", "stream-", "max-in-memory-", "max-age"),
    *("dead-letter-strategy", "consumer-timeout", "initial-cluster-size", "target-group-size"),
)


@route("GET", "whoami")
async def whoami(call: Call) -> Row:
    return {"name": call.user.name, "tags": call.user.tags}


async def _user(call: Call, name: str) -> UserRecord:
    if user := (await call.admin.topology()).users.get(name):
        return user
    raise NotFound(f"no user {name!r}")


@route("GET", "users")
async def list_users(call: Call) -> Response:
    users = (await call.admin.topology()).users.values()
    return await list_rows(call.query, [user_fields(user) for user in users], "name")


@route("GET", "users/{name}")
async def get_user(call: Call, name: str) -> Row:
    return user_fields(await _user(call, name))


@route("PUT", "users/{name}")
async def put_user(call: Call, name: str) -> Response:
    """A password or tags that are left out stay as they are."""
    registry = await call.admin.topology()
    entry = await call.body(UserEntry, name=name)
    user = entry.record("")
    if entry.password:
        user = replace(user, password_hash=await call.admin.hash_password(entry.password), hashing="argon2")
    if old := registry.users.get(name):
        call.refuse_if_taken(True, f"the user {name!r}")
        if entry.password is None and entry.password_hash is None:
            user = replace(user, password_hash=old.password_hash, hashing=old.hashing)
        if entry.tags is None:
            user = replace(user, tags=old.tags)
    await call.admin.apply([user])
    return stored(old is not None)


@route("DELETE", "users/{name}")
async def delete_user(call: Call, name: str) -> None:
    await call.admin.delete_user(name)


async def _vhost_row(call: Call, catalog: Catalog) -> Row:
    row: Row = {
        "name": catalog.vhost.name,
        "description": catalog.vhost.record.description,
        "tags": [],
        "tracing": False,
    }
    # The console asks for the names all the time, and counting is the dear part.
    return row if call.query.get("columns") == "name" else row | totals(await call.survey.channels(catalog))


@route("GET", "vhosts")
async def list_vhosts(call: Call) -> Response:
    return await list_rows(call.query, [await _vhost_row(call, catalog) for catalog in call.catalogs()], "name")


@route("GET", "vhosts/{name}")
async def get_vhost(call: Call, name: str) -> Row:
    return await _vhost_row(call, call.admin.catalog(name))


@route("PUT", "vhosts/{name}")
async def put_vhost(call: Call, name: str) -> Response:
    registry = await call.admin.topology()
    record = (await call.body(VhostEntry, name=name)).record(name)
    existed = name in registry.vhosts
    if not existed:
        await call.admin.add_vhost(name, record.description)
    elif record.description:
        await call.admin.apply([record])
    return stored(existed)


@route("DELETE", "vhosts/{name}")
async def delete_vhost(call: Call, name: str) -> None:
    await call.admin.delete_vhost(name)


async def _grant_rows(call: Call, vhost: str | None, user: str | None) -> list[Row]:
    await (call.admin.topology() if user is None else _user(call, user))
    grants = (grant for catalog in call.catalogs(vhost) for grant in catalog.vhost.grants.values())
    return [grant_fields(grant) for grant in grants if user in (None, grant.user)]


@route("GET", "permissions", "vhosts/{vhost}/permissions", "users/{user}/permissions")
async def list_grants(call: Call, vhost: str | None = None, user: str | None = None) -> Response:
    return await list_rows(call.query, await _grant_rows(call, vhost, user), "user", "vhost")


@route("GET", "permissions/{vhost}/{user}")
async def get_grant(call: Call, vhost: str, user: str) -> Row:
    if rows := await _grant_rows(call, vhost, user):
        return rows[0]
    raise NotFound(f"user {user!r} has no grant in virtual host {vhost!r}")


@route("PUT", "permissions/{vhost}/{user}")
async def put_grant(call: Call, vhost: str, user: str) -> Response:
    existed = bool(await _grant_rows(call, vhost, user))
    await call.admin.grant((await call.body(GrantEntry, user=user)).record(vhost))
    return stored(existed)


@route("DELETE", "permissions/{vhost}/{user}")
async def delete_grant(call: Call, vhost: str, user: str) -> None:
    await call.admin.revoke(vhost, user)


@route("GET", "policies", "policies/{vhost}")
async def list_policies(call: Call, vhost: str | None = None) -> Response:
    policies = (policy for catalog in call.catalogs(vhost) for policy in catalog.vhost.policies.values())
    return await list_rows(call.query, [policy_fields(policy) for policy in policies], "name")


@route("GET", "policies/{vhost}/{name}")
async def get_policy(call: Call, vhost: str, name: str) -> Row:
    if policy := call.admin.catalog(vhost).vhost.policies.get(name):
        return policy_fields(policy)
    raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")


@route("PUT", "policies/{vhost}/{name}")
async def put_policy(call: Call, vhost: str, name: str) -> Response:
    existed = name in (await call.admin.topology()).vhost(vhost).policies
    call.refuse_if_taken(existed, f"the policy {name!r}")
    record = (await call.body(PolicyEntry, name=name)).record(vhost)
    for key in record.definition:
        if key not in POLICY_KEYS and not key.startswith(IDLE_POLICY_KEYS):
            raise Invalid(f"a policy has no key {key!r:.80}; the keys are {', '.join(sorted(POLICY_KEYS))}")
    await call.admin.put_policy(record)
    return stored(existed)


@route("DELETE", "policies/{vhost}/{name}")
async def delete_policy(call: Call, vhost: str, name: str) -> None:
    await call.admin.delete_policy(vhost, name)
