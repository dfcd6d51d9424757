"""The limits of virtual hosts and users. As in RabbitMQ, it is no error to clear one that is not set."""

from contextlib import suppress

from msgspec import Struct

from redmq_client.protocol.errors import NotFound
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.exporting import limit_values

route = Routes()


class Limit(Struct):
    value: int


@route("GET", "vhost-limits", "vhost-limits/{vhost}")
async def list_vhost_limits(call: ApiRequest, vhost: str | None = None) -> list[Row]:
    vhosts = (catalog.vhost for catalog in call.catalogs(vhost))
    return [{"vhost": each.name, "value": limit_values(each.limits)} for each in vhosts if each.limits]


@route("PUT", "vhost-limits/{vhost}/{name}")
async def put_vhost_limit(call: ApiRequest, vhost: str, name: str) -> None:
    call.admin.require_administrator()
    await call.admin.limits.set("vhost", vhost, name, (await call.body(Limit)).value)


@route("DELETE", "vhost-limits/{vhost}/{name}")
async def delete_vhost_limit(call: ApiRequest, vhost: str, name: str) -> None:
    (await call.admin.topology()).vhost(vhost)
    with suppress(NotFound):
        await call.admin.limits.clear("vhost", vhost, name)


@route("GET", "user-limits", "user-limits/{user}")
async def list_user_limits(call: ApiRequest, user: str | None = None) -> list[Row]:
    cache = await call.admin.topology()
    names = cache.user_limits if user is None else [cache.user(user).name]
    return [{"user": name, "value": limit_values(limits)} for name in names if (limits := cache.user_limits.get(name))]


@route("PUT", "user-limits/{user}/{name}")
async def put_user_limit(call: ApiRequest, user: str, name: str) -> None:
    call.admin.require_administrator()
    await call.admin.limits.set("user", user, name, (await call.body(Limit)).value)


@route("DELETE", "user-limits/{user}/{name}")
async def delete_user_limit(call: ApiRequest, user: str, name: str) -> None:
    (await call.admin.topology()).user(user)
    with suppress(NotFound):
        await call.admin.limits.clear("user", user, name)


@route("PATCH", "vhost-limits/{whose}", "user-limits/{whose}", conditional=True)
async def edit_limits(call: ApiRequest, whose: str) -> None:
    call.admin.require_administrator()
    values, check = await call.body(dict[str, int | None]), call.precondition(f"a limit of {whose!r}")
    await call.admin.limits.edit("user" if call.request.path[1] == "user-limits" else "vhost", whose, values, check)
