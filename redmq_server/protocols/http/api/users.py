"""Users."""

from msgspec import Struct
from msgspec.structs import replace

from redmq_server.model.records import UserRecord
from redmq_server.protocols.http.api_request import ApiRequest, etag
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.access_entries import UserEntry
from redmq_server.protocols.rabbitmq.exporting import user_fields
from redmq_server.topology.cache import TopologyCache

route = Routes()


class Names(Struct):
    users: list[str]


class Password(Struct):
    password: str


def _row(user: UserRecord, cache: TopologyCache) -> Row:
    return user_fields(user, cache) | {"etag": etag(user), "limits_etag": etag(cache.user_limits.get(user.name, {}))}


@route("PUT", "whoami/password")
async def put_own_password(call: ApiRequest) -> None:
    await call.admin.users.set_password(call.user.name, (await call.body(Password)).password)


@route("GET", "whoami")
async def whoami(call: ApiRequest) -> Row:
    return {"name": call.user.name, "tags": call.user.tags}


@route("GET", "users")
async def list_users(call: ApiRequest) -> Response:
    cache = await call.admin.topology()
    return await list_rows(call.query, [_row(user, cache) for user in cache.users.values()], "name")


@route("GET", "users/without-permissions")
async def list_users_with_no_grant(call: ApiRequest) -> Response:
    cache = await call.admin.topology()
    names = cache.users.keys() - {name for vhost in cache.vhosts.values() for name in vhost.grants}
    return await list_rows(call.query, [_row(cache.users[name], cache) for name in names], "name")


@route("GET", "users/{name}")
async def get_user(call: ApiRequest, name: str) -> Row:
    cache = await call.admin.topology()
    return _row(cache.user(name), cache)


@route("PUT", "users/{name}", conditional=True)
async def put_user(call: ApiRequest, name: str) -> Response:
    """As in RabbitMQ, a user who is given no password is left with none. Tags that are left out stay as they are."""
    call.admin.require_administrator()
    entry = await call.body(UserEntry, name=name)
    given, close = entry.record(""), call.flag("close_connections")
    if entry.password:
        given = replace(given, password_hash=await call.admin.users.hash_password(entry.password), hashing="argon2")

    def decide(old: UserRecord | None) -> UserRecord:
        call.precondition(f"the user {name!r}")(old)
        if old is None:
            return given
        password = old if entry.redmq.keep_password and not given.password_hash else given
        tags = old.tags if entry.tags is None else given.tags
        imported = old.imported if entry.redmq.native is None else given.imported
        return UserRecord(name, password.password_hash, password.hashing, tags, imported)

    if not await call.admin.users.put(name, decide):
        return Response(201)
    count = await call.admin.users.find_old_logins(name, close=close)
    if "close_connections" in call.query:
        return json_response({"connections": count, "closed": close})
    return Response(204, (), {"X-Old-Password-Connections": str(count)})


@route("DELETE", "users/{name}", conditional=True)
async def delete_user(call: ApiRequest, name: str) -> None:
    await call.admin.users.delete(name, check=call.precondition(f"the user {name!r}"))


@route("POST", "users/bulk-delete")
async def delete_users(call: ApiRequest) -> None:
    cache = await call.admin.topology()
    names = dict.fromkeys((await call.body(Names)).users)
    with call.missing_is_invalid():
        for user in [cache.user(name) for name in names]:
            await call.admin.users.delete(user.name)
