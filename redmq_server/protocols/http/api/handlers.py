"""The handlers of every broker, and reloading them."""

from redmq_server.model.reports import NodeReport
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes

route = Routes()

SUMS = ("calls", "errors", "rejected", "seconds")


def _row(by_node: dict[str, Row], brokers: int) -> Row:
    latest = max(by_node.values(), key=lambda handler: handler["last_error_time"] or 0)
    versions = {node: handler["version"] for node, handler in by_node.items()}
    return latest | {
        **{name: sum(handler[name] for handler in by_node.values()) for name in SUMS},
        "nodes": list(by_node),
        "versions": versions,
        "differs": len(by_node) < brokers or len(set(versions.values())) > 1,
    }


def handler_rows(reports: list[NodeReport]) -> list[Row]:
    by_name: dict[str, dict[str, Row]] = {}
    for report in reports:
        for handler in report.handlers:
            by_name.setdefault(handler["name"], {})[report.name] = handler
    return [_row(by_node, len(reports)) for by_node in by_name.values()]


@route("GET", "handlers")
async def list_handlers(call: ApiRequest) -> Response:
    return await list_rows(call.query, handler_rows(await call.admin.reports()), "name")


@route("POST", "reload")
async def reload(call: ApiRequest) -> Response:
    """Some brokers may succeed and others not, so a failure too has the report of each."""
    reports = await call.broker.reloader.everywhere(call.admin)
    if errors := [report.error for report in reports if report.error]:
        return json_response({"error": "reload_failed", "reason": errors[0], "brokers": reports}, 400)
    return json_response({"brokers": reports})
