"""The handlers of every broker."""

from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes

route = Routes()

SUMS = ("calls", "errors", "rejected", "seconds")


def _row(by_node: dict[str, Row], brokers: int) -> Row:
    latest = max(by_node.values(), key=lambda handler: handler.get("last_error_time") or 0)
    versions = {node: handler.get("version") for node, handler in by_node.items()}
    return latest | {
        **{name: sum(handler.get(name, 0) for handler in by_node.values()) for name in SUMS},
        "nodes": list(by_node),
        "versions": versions,
        "differs": len(by_node) < brokers or len(set(versions.values())) > 1,
    }


@route("GET", "handlers")
async def list_handlers(call: ApiRequest) -> Response:
    reports = await call.admin.reports()
    by_name: dict[str, dict[str, Row]] = {}
    for report in reports:
        for handler in report.handlers:
            by_name.setdefault(handler["name"], {})[report.name] = handler
    return await list_rows(call.query, [_row(by_node, len(reports)) for by_node in by_name.values()], "name")
