"""Users, virtual hosts and permissions."""

from msgspec.structs import replace

from redmq_client.protocol.errors import NotFound
from redmq_server.broker import Catalog
from redmq_server.model.records import UserRecord
from redmq_server.protocols.http.api_request import ApiRequest, stored
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import totals
from redmq_server.protocols.rabbitmq.entries import GrantEntry, TopicGrantEntry, UserEntry, VhostEntry
from redmq_server.protocols.rabbitmq.exporting import grant_fields, user_fields

route = Routes()


@route("GET", "whoami")
async def whoami(call: ApiRequest) -> Row:
    return {"name": call.user.name, "tags": call.user.tags}


async def _user(call: ApiRequest, name: str) -> UserRecord:
    if user := (await call.admin.topology()).users.get(name):
        return user
    raise NotFound(f"no user {name!r}")


@route("GET", "users")
async def list_users(call: ApiRequest) -> Response:
    cache = await call.admin.topology()
    return await list_rows(call.query, [user_fields(user, cache) for user in cache.users.values()], "name")


@route("GET", "users/{name}")
async def get_user(call: ApiRequest, name: str) -> Row:
    return user_fields(await _user(call, name), await call.admin.topology())


@route("PUT", "users/{name}")
async def put_user(call: ApiRequest, name: str) -> Response:
    """As in RabbitMQ, a user who is given no password is left with none. Tags that are left out stay as they are."""
    existed = name in (await call.admin.topology()).users
    entry = await call.body(UserEntry, name=name)
    given, close = entry.record(""), call.flag("close_connections")
    if entry.password:
        given = replace(given, password_hash=await call.admin.hash_password(entry.password), hashing="argon2")

    def decide(old: UserRecord | None) -> UserRecord:
        if old is None:
            return given
        call.refuse_if_taken(True, f"the user {name!r}")
        password = old if entry.redmq.keep_password and not given.password_hash else given
        tags = old.tags if entry.tags is None else given.tags
        imported = old.imported if entry.redmq.native is None else given.imported
        return UserRecord(name, password.password_hash, password.hashing, tags, imported)

    await call.admin.put_user(name, decide)
    if not existed:
        return Response(201)
    count = await call.admin.find_old_logins(name, close=close)
    if "close_connections" in call.query:
        return json_response({"connections": count, "closed": close})
    return Response(204, (), {"X-Old-Password-Connections": str(count)})


@route("DELETE", "users/{name}")
async def delete_user(call: ApiRequest, name: str) -> None:
    await call.admin.delete_user(name)


async def _vhost_row(call: ApiRequest, catalog: Catalog) -> Row:
    row: Row = {
        "name": catalog.vhost.name,
        "description": catalog.vhost.record.description,
        "tags": [],
        "tracing": False,
    }
    # The console asks for the names all the time, and counting is the dear part.
    return row if call.query.get("columns") == "name" else row | totals(await call.survey.channels(catalog))


@route("GET", "vhosts")
async def list_vhosts(call: ApiRequest) -> Response:
    return await list_rows(call.query, [await _vhost_row(call, catalog) for catalog in call.catalogs()], "name")


@route("GET", "vhosts/{name}")
async def get_vhost(call: ApiRequest, name: str) -> Row:
    return await _vhost_row(call, call.admin.catalog(name))


@route("PUT", "vhosts/{name}")
async def put_vhost(call: ApiRequest, name: str) -> Response:
    cache = await call.admin.topology()
    record = (await call.body(VhostEntry, name=name)).record(name)
    existed = name in cache.vhosts
    if not existed:
        await call.admin.add_vhost(name, record.description)
    elif record.description:
        await call.admin.apply([record])
    return stored(existed)


@route("DELETE", "vhosts/{name}")
async def delete_vhost(call: ApiRequest, name: str) -> None:
    await call.admin.delete_vhost(name)


async def _grant_rows(call: ApiRequest, vhost: str | None, user: str | None) -> list[Row]:
    await (call.admin.topology() if user is None else _user(call, user))
    grants = (grant for catalog in call.catalogs(vhost) for grant in catalog.vhost.grants.values())
    return [grant_fields(grant) for grant in grants if user in (None, grant.user)]


@route("GET", "permissions", "vhosts/{vhost}/permissions", "users/{user}/permissions")
async def list_grants(call: ApiRequest, vhost: str | None = None, user: str | None = None) -> Response:
    return await list_rows(call.query, await _grant_rows(call, vhost, user), "user", "vhost")


@route("GET", "permissions/{vhost}/{user}")
async def get_grant(call: ApiRequest, vhost: str, user: str) -> Row:
    if rows := await _grant_rows(call, vhost, user):
        return rows[0]
    raise NotFound(f"user {user!r} has no grant in virtual host {vhost!r}")


@route("PUT", "permissions/{vhost}/{user}")
async def put_grant(call: ApiRequest, vhost: str, user: str) -> Response:
    existed = bool(await _grant_rows(call, vhost, user))
    await call.admin.grant((await call.body(GrantEntry, user=user)).record(vhost))
    return stored(existed)


@route("DELETE", "permissions/{vhost}/{user}")
async def delete_grant(call: ApiRequest, vhost: str, user: str) -> None:
    await call.admin.revoke(vhost, user)


async def _topic_rows(call: ApiRequest, vhost: str | None, user: str | None) -> list[Row]:
    await (call.admin.topology() if user is None else _user(call, user))
    by_user = (grants for catalog in call.catalogs(vhost) for grants in catalog.vhost.topic_grants.values())
    return [grant_fields(grant) for grants in by_user for grant in grants.values() if user in (None, grant.user)]


@route("GET", "topic-permissions", "vhosts/{vhost}/topic-permissions", "users/{user}/topic-permissions")
async def list_topic_grants(call: ApiRequest, vhost: str | None = None, user: str | None = None) -> Response:
    return await list_rows(call.query, await _topic_rows(call, vhost, user), "user", "vhost", "exchange")


@route("GET", "topic-permissions/{vhost}/{user}")
async def get_topic_grants(call: ApiRequest, vhost: str, user: str) -> list[Row]:
    if rows := await _topic_rows(call, vhost, user):
        return rows
    raise NotFound(f"no topic permission of user {user!r} in virtual host {vhost!r}")


@route("PUT", "topic-permissions/{vhost}/{user}")
async def put_topic_grant(call: ApiRequest, vhost: str, user: str) -> Response:
    rows = await _topic_rows(call, vhost, user)
    record = (await call.body(TopicGrantEntry, user=user)).record(vhost)
    await call.admin.apply([record])
    return stored(any(row["exchange"] == record.exchange for row in rows))


@route("DELETE", "topic-permissions/{vhost}/{user}", "topic-permissions/{vhost}/{user}/{exchange}")
async def delete_topic_grants(call: ApiRequest, vhost: str, user: str, exchange: str | None = None) -> None:
    await call.admin.remove(
        lambda cache: [
            g for g in cache.vhost(vhost).topic_grants.get(user, {}).values() if exchange in (None, g.exchange)
        ],
        f"such topic permission of user {user!r} in virtual host {vhost!r}",
    )
