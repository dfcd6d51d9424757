"""The group as a whole: its overview, brokers, handlers and health."""

import time
from collections import Counter
from importlib.metadata import version

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import NotFound, RedMQError, Unavailable
from redmq_server.broker import Polling
from redmq_server.model.arguments import DELAYED_TYPE, HASH_TYPE
from redmq_server.model.reports import NodeReport
from redmq_server.protocols.http.api.connections import node_name
from redmq_server.protocols.http.api.messages import send_one
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.readiness import cause
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import totals, with_rates

route = Routes()

CLUSTER_NAME = "redmq"
# The API's name for each field of `Counters`.
STATS = {
    "publish": "sent",
    "deliver_get": "delivered",
    "ack": "acked",
    "redeliver": "returned",
    "reject": "rejected",
    "refuse": "refused",
    "unroutable": "unroutable",
    "dead_letter": "dead_lettered",
    "drop": "dropped",
}


def _message_stats(call: ApiRequest, reports: list[NodeReport]) -> Row:
    """Each broker's rate is worked out apart, so that one joining or leaving makes no spike."""
    counts, rates = dict.fromkeys(STATS, 0), dict.fromkeys(STATS, 0.0)
    for report in reports:
        own = {name: getattr(report.counters, field) for name, field in STATS.items()}
        for name, rate in call.survey.rates(report.id, own, report.started).items():
            counts[name] += own[name]
            rates[name] = round(rates[name] + rate, 1)
    return with_rates(counts, rates)


@route("GET", "overview")
async def overview(call: ApiRequest) -> Row:
    reports = await call.admin.reports()
    stats = _message_stats(call, reports)
    queue_totals, objects = Counter(totals(())), Counter(queues=0, exchanges=0, consumers=0)
    for catalog in call.catalogs():
        statuses = await call.survey.channels(catalog)
        queue_totals.update(totals(statuses))
        objects.update(queues=len(statuses), exchanges=len(catalog.exchanges()))
        objects.update(consumers=sum(status.stats.consumers for status in statuses))
    types = [*call.broker.plugins.routes, HASH_TYPE, DELAYED_TYPE]
    return {
        "product_name": "RedMQ",
        **dict.fromkeys(("product_version", "management_version"), version("redmq")),
        "cluster_name": CLUSTER_NAME,
        "node": next(node_name(report) for report in reports if report.id == call.broker.node),
        "rates_mode": "basic",
        "exchange_types": [{"name": name, "enabled": True} for name in types],
        "message_stats": stats,
        "queue_totals": dict(queue_totals),
        "object_totals": {**objects, "connections": sum(len(report.connections) for report in reports)},
    }


@route("GET", "cluster-name")
async def cluster_name(call: ApiRequest) -> Row:
    return {"name": CLUSTER_NAME}


def _node_row(report: NodeReport) -> Row:
    return {
        "name": node_name(report),
        "type": "disc",
        "running": True,
        "version": report.version,
        "os_pid": str(report.pid),
        "uptime": int((time.time() - report.started) * 1000),
        "mem_used": report.memory,
        "mem_alarm": "memory" in report.alarms,
        "disk_free_alarm": "disk" in report.alarms,
        "alarms": sorted(report.alarms),
        "disk_headroom": report.disk_headroom,
        "redis_headroom": report.redis_headroom,
        "sockets_used": len(report.connections),
    }


@route("GET", "nodes")
async def list_nodes(call: ApiRequest) -> Response:
    return await list_rows(call.query, [_node_row(report) for report in await call.admin.reports()], "name")


@route("GET", "nodes/{name}")
async def get_node(call: ApiRequest, name: str) -> Row:
    for report in await call.admin.reports():
        if node_name(report) == name:
            return _node_row(report)
    raise NotFound(f"no broker {name!r} has answered")


@route("GET", "handlers")
async def list_handlers(call: ApiRequest) -> Response:
    rows: dict[str, Row] = {}
    for report in await call.admin.reports():
        for handler in report.handlers:
            row = rows.setdefault(handler["name"], handler | {"calls": 0, "errors": 0, "seconds": 0.0, "nodes": []})
            row |= {name: row[name] + handler[name] for name in ("calls", "errors", "seconds")}
            row["last_error"] = handler["last_error"] or row["last_error"]
            row["nodes"].append(node_name(report))
    return await list_rows(call.query, list(rows.values()), "name")


@route("GET", "parameters", "parameters/{kind}", "global-parameters")
async def list_what_redmq_lacks(call: ApiRequest, kind: str = "") -> list[Row]:
    """Tools that take stock of a broker ask for these, and there are never any."""
    return []


def _health(problem: str | None) -> Response:
    return json_response({"status": "failed", "reason": problem}, 503) if problem else json_response({"status": "ok"})


@route("GET", "healthchecks/node", *(f"health/checks/{name}" for name in ("virtual-hosts", "ready-to-serve-clients")))
async def check_serving(call: ApiRequest) -> Response:
    if call.broker.alarms and not call.broker.not_ready:
        # Only their names, since a sentence may name a channel that this user may not see.
        return json_response({"status": "ok", "alarms": sorted(call.broker.alarms)})
    return _health(call.broker.not_ready if call.admin.sees_all else cause(call.broker))


@route("GET", "health/checks/alarms", "health/checks/local-alarms")
async def check_alarms(call: ApiRequest) -> Response:
    for alarm, sentence in call.broker.alarms.items():
        if alarm in ("memory", "disk"):
            return _health(sentence if call.admin.sees_all else alarm)
    return await check_serving(call)


@route("GET", "aliveness-test/{vhost}")
async def check_round_trip(call: ApiRequest, vhost: str) -> Response:
    """Passes a message through a private channel."""
    try:
        async with call.session(vhost) as session:
            name = (await session.declare_channel(None)).name
            if isinstance(outcome := await send_one(session, Send("", name, b"alive")), RedMQError):
                return _health(str(outcome))
            reader = await session.read(name, Polling(), consumer=False)
            return _health(None if await reader.get() else "the message did not arrive")
    except Unavailable as error:
        return _health(str(error))
