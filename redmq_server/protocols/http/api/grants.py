"""Permissions and topic permissions."""

from redmq_client.protocol.errors import NotFound
from redmq_server.model.records import GrantRecord, TopicGrantRecord
from redmq_server.protocols.http.api_request import ApiRequest, etag, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.access_entries import GrantEntry, TopicGrantEntry
from redmq_server.protocols.rabbitmq.exporting import grant_fields
from redmq_server.topology.vhost import Vhost

route = Routes()


def _row(grant: GrantRecord | TopicGrantRecord) -> Row:
    return grant_fields(grant) | {"etag": etag(grant)}


async def _vhosts(call: ApiRequest, vhost: str | None, user: str | None) -> list[Vhost]:
    cache = await call.admin.topology()
    if user is not None:
        cache.user(user)
    return [catalog.vhost for catalog in call.catalogs(vhost)]


async def _grant_rows(call: ApiRequest, vhost: str | None, user: str | None) -> list[Row]:
    grants = [grant for each in await _vhosts(call, vhost, user) for grant in each.grants.values()]
    return [_row(grant) for grant in grants if user in (None, grant.user)]


async def _topic_rows(call: ApiRequest, vhost: str | None, user: str | None) -> list[Row]:
    by_user = [grants for each in await _vhosts(call, vhost, user) for grants in each.topic_grants.values()]
    return [_row(grant) for grants in by_user for grant in grants.values() if user in (None, grant.user)]


@route("GET", "permissions", "vhosts/{vhost}/permissions", "users/{user}/permissions")
async def list_grants(call: ApiRequest, vhost: str | None = None, user: str | None = None) -> Response:
    rows = await _grant_rows(call, vhost, user)
    return await list_rows(call.query, rows, "user", "vhost", "configure", "write", "read")


@route("GET", "permissions/{vhost}/{user}")
async def get_grant(call: ApiRequest, vhost: str, user: str) -> Row:
    if rows := await _grant_rows(call, vhost, user):
        return rows[0]
    raise NotFound(f"user {user!r} has no grant in virtual host {vhost!r}")


@route("PUT", "permissions/{vhost}/{user}", "topic-permissions/{vhost}/{user}", conditional=True)
async def put_grant(call: ApiRequest, vhost: str, user: str) -> Response:
    call.admin.require_administrator()
    is_topic = call.request.path[1] == "topic-permissions"
    entry = await call.body(TopicGrantEntry, user=user) if is_topic else await call.body(GrantEntry, user=user)
    with call.missing_is_invalid():
        return stored(await call.admin.grants.put(entry.record(vhost), check=call.precondition("the permission")))


@route("DELETE", "permissions/{vhost}/{user}", conditional=True)
async def delete_grant(call: ApiRequest, vhost: str, user: str) -> None:
    await call.admin.grants.revoke(vhost, user, check=call.precondition("the permission"))


@route("GET", "topic-permissions", "vhosts/{vhost}/topic-permissions", "users/{user}/topic-permissions")
async def list_topic_grants(call: ApiRequest, vhost: str | None = None, user: str | None = None) -> Response:
    return await list_rows(call.query, await _topic_rows(call, vhost, user), "user", "vhost", "exchange")


@route("GET", "topic-permissions/{vhost}/{user}")
async def get_topic_grants(call: ApiRequest, vhost: str, user: str) -> list[Row]:
    if rows := await _topic_rows(call, vhost, user):
        return rows
    raise NotFound(f"no topic permission of user {user!r} in virtual host {vhost!r}")


@route("DELETE", "topic-permissions/{vhost}/{user}", "topic-permissions/{vhost}/{user}/{exchange}", conditional=True)
async def delete_topic_grants(call: ApiRequest, vhost: str, user: str, exchange: str | None = None) -> None:
    await call.admin.grants.revoke_topics(vhost, user, exchange, check=call.precondition("the permission"))
