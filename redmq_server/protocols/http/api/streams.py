"""The cursors of streams."""

from redmq_client.protocol.errors import Invalid, NotFound
from redmq_server.broker import CursorStatus
from redmq_server.model.arguments import is_stream
from redmq_server.protocols.http.api.queues import visible_channel
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.routes import Routes

route = Routes()


@route("GET", "queues/{vhost}/{name}/cursors")
async def list_cursors(call: ApiRequest, vhost: str, name: str) -> list[CursorStatus]:
    catalog = call.admin.catalog(vhost)
    if not is_stream(record := visible_channel(catalog, name)):
        raise Invalid(f"{name!r} is not a stream, so it has no cursors")
    return await catalog.cursors(record)


@route("DELETE", "queues/{vhost}/{name}/cursors/{cursor}")
async def delete_cursor(call: ApiRequest, vhost: str, name: str, cursor: str) -> None:
    async with call.session(vhost) as session:
        if not await session.delete_cursor(name, cursor):
            raise NotFound(f"stream {name!r} has no cursor {cursor!r}")
