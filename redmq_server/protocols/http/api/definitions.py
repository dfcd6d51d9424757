"""Export and import."""

from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import JSON, Response, encode_json
from redmq_server.protocols.http.listing import encode_list
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq import MAX_FILE_BYTES, Report, export_definitions, import_definitions

route = Routes()

IMPORTS = ("definitions", "all-configuration", "definitions/{vhost}")


@route("GET", "definitions", "all-configuration", "definitions/{vhost}")
async def export(call: ApiRequest, vhost: str | None = None) -> Response:
    parts: list[bytes] = []
    for name, value in (await export_definitions(call.admin, vhost)).items():
        parts.append((b"," if parts else b"{") + encode_json(name) + b":")
        parts += await encode_list(value) if isinstance(value, list) else [encode_json(value)]
    return Response(200, [*parts, b"}"], {"Content-Type": JSON})


@route("POST", *IMPORTS)
async def import_(call: ApiRequest, vhost: str | None = None) -> Report:
    """RabbitMQ answers with no content. The report is sent instead, since nothing else would tell what was skipped."""
    cache = await call.admin.topology()
    target = "/" if vhost is None else cache.vhost(vhost).name
    data = await call.request.read(MAX_FILE_BYTES)
    return await import_definitions(
        call.admin, data, vhost=target, dry_run=call.flag("dry_run"), confined=vhost is not None
    )
