"""The limits of virtual hosts and users."""

from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import UserLimitEntry, VhostLimitEntry
from redmq_server.protocols.rabbitmq.exporting import limit_values

route = Routes()


@route("GET", "vhost-limits", "vhost-limits/{vhost}")
async def list_vhost_limits(call: ApiRequest, vhost: str | None = None) -> list[Row]:
    vhosts = (catalog.vhost for catalog in call.catalogs(vhost))
    return [{"vhost": each.name, "value": limit_values(each.limits)} for each in vhosts if each.limits]


@route("PUT", "vhost-limits/{vhost}/{name}")
async def put_vhost_limit(call: ApiRequest, vhost: str, name: str) -> None:
    call.admin.require_administrator()
    await call.admin.apply([(await call.body(VhostLimitEntry, name=name)).record(vhost)])


@route("DELETE", "vhost-limits/{vhost}/{name}")
async def delete_vhost_limit(call: ApiRequest, vhost: str, name: str) -> None:
    await call.admin.remove(
        lambda cache: [limit for limit in cache.vhost(vhost).limits.values() if limit.name == name],
        f"limit {name!r} on virtual host {vhost!r}",
    )


@route("GET", "user-limits", "user-limits/{user}")
async def list_user_limits(call: ApiRequest, user: str | None = None) -> list[Row]:
    by_user = (await call.admin.topology()).user_limits
    return [{"user": name, "value": limit_values(limits)} for name, limits in by_user.items() if user in (None, name)]


@route("PUT", "user-limits/{user}/{name}")
async def put_user_limit(call: ApiRequest, user: str, name: str) -> None:
    call.admin.require_administrator()
    await call.admin.apply([(await call.body(UserLimitEntry, user=user, name=name)).record("")])


@route("DELETE", "user-limits/{user}/{name}")
async def delete_user_limit(call: ApiRequest, user: str, name: str) -> None:
    await call.admin.remove(
        lambda cache: [limit for limit in cache.user_limits.get(user, {}).values() if limit.name == name],
        f"limit {name!r} on user {user!r}",
    )
