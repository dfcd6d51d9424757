"""What a request with `dry_run=true` answers in place of its action."""

from redmq_client.protocol.errors import AccessDenied, NotFound
from redmq_server.broker import Cost, Costs
from redmq_server.protocols.http.api.bindings import BETWEEN, find_binding
from redmq_server.protocols.http.api.definitions import IMPORTS, import_
from redmq_server.protocols.http.api.exchanges import visible_exchange
from redmq_server.protocols.http.api.policies import ONE, is_operator, read_policy
from redmq_server.protocols.http.api.queues import read_options, visible_channel
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.routes import Routes

route = Routes()

route("POST", *IMPORTS)(import_)


@route("DELETE", "queues/{vhost}/{name}")
async def delete_queue(call: ApiRequest, vhost: str, name: str) -> Cost:
    catalog = call.admin.catalog(vhost)
    return await Costs(catalog).of_deleting(visible_channel(catalog, name))


@route("DELETE", "queues/{vhost}/{name}/contents")
async def purge_queue(call: ApiRequest, vhost: str, name: str) -> Cost:
    catalog = call.admin.catalog(vhost)
    return await Costs(catalog).of_purging(visible_channel(catalog, name))


@route("PUT", "queues/{vhost}/{name}/options")
@route("PATCH", "queues/{vhost}/{name}/options")
async def change_options(call: ApiRequest, vhost: str, name: str) -> Cost:
    catalog, edit = call.admin.catalog(vhost), await read_options(call)
    return await Costs(catalog).of_options(visible_channel(catalog, name), edit.set, edit.unset)


@route("DELETE", "exchanges/{vhost}/{name}")
async def delete_exchange(call: ApiRequest, vhost: str, name: str) -> Cost:
    catalog = call.admin.catalog(vhost)
    if (record := catalog.vhost.exchanges.get(visible_exchange(catalog, name).name)) is None:
        raise AccessDenied(f"the built-in exchange {name!r} cannot be deleted")
    return await Costs(catalog).of_deleting(record)


@route("DELETE", BETWEEN + "/{key}")
async def unbind(call: ApiRequest, vhost: str, source: str, letter: str, destination: str, key: str) -> Cost:
    record = await find_binding(call, vhost, source, letter, destination, key)
    return await Costs(call.admin.catalog(vhost)).of_deleting(record)


@route("DELETE", "vhosts/{name}")
async def delete_vhost(call: ApiRequest, name: str) -> Cost:
    call.admin.require_administrator()
    return await Costs(call.admin.catalog(name)).of_deleting_vhost()


@route("PUT", *ONE)
async def put_policy(call: ApiRequest, vhost: str, name: str) -> Cost:
    record = await read_policy(call, vhost, name)
    return await Costs(call.admin.catalog(vhost)).of_policy(record)


@route("DELETE", *ONE)
async def delete_policy(call: ApiRequest, vhost: str, name: str) -> Cost:
    call.admin.policies.require_right(vhost, operator=is_operator(call))
    catalog = call.admin.catalog(vhost)
    if (record := catalog.vhost.policies_of(operator=is_operator(call)).get(name)) is None:
        raise NotFound(f"no policy {name!r} in virtual host {vhost!r}")
    return await Costs(catalog).of_policy(record, deleting=True)
