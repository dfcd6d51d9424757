"""Virtual hosts."""

from redmq_client.protocol.errors import Invalid
from redmq_server.broker import Catalog
from redmq_server.protocols.http.api.overview import traffic
from redmq_server.protocols.http.api_request import ApiRequest, etag, stored
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.access_entries import VhostEntry
from redmq_server.protocols.rabbitmq.entries import convert
from redmq_server.protocols.rabbitmq.exporting import limit_values, vhost_fields

route = Routes()


async def _row(call: ApiRequest, catalog: Catalog) -> Row:
    state = {f"{node}@{host}": "running" for node, host in call.broker.hosts.items()}
    row = vhost_fields(catalog.vhost.record) | {
        "etag": etag(catalog.vhost.record),
        "limits": limit_values(catalog.vhost.limits),
        "limits_etag": etag(catalog.vhost.limits),
        "tracing": False,
        "cluster_state": state,
    }
    # The console asks for the names all the time, and counting is the dear part.
    if call.wants("message"):
        held, stats, _ = await traffic(call, [catalog])
        row |= held | {"message_stats": stats}
    return row


@route("GET", "vhosts")
async def list_vhosts(call: ApiRequest) -> Response:
    return await list_rows(call.query, [await _row(call, catalog) for catalog in call.catalogs()], "name")


@route("GET", "vhosts/{name}")
async def get_vhost(call: ApiRequest, name: str) -> Row:
    return await _row(call, call.admin.catalog(name))


@route("PUT", "vhosts/{name}", conditional=True)
async def put_vhost(call: ApiRequest, name: str) -> Response:
    call.admin.require_administrator()
    fields = await call.fields()
    if convert(fields.get("tracing") or False, bool):
        raise Invalid("RedMQ has no tracing of virtual hosts; watch an exchange with `redmq listen` instead")
    changes, check = (
        convert(fields | {"name": name}, VhostEntry).changes(),
        call.precondition(f"the virtual host {name!r}"),
    )
    return stored(await call.admin.virtual_hosts.put(name, **changes, check=check))


@route("DELETE", "vhosts/{name}", conditional=True)
async def delete_vhost(call: ApiRequest, name: str) -> None:
    await call.admin.virtual_hosts.delete(name, check=call.precondition(f"the virtual host {name!r}"))
