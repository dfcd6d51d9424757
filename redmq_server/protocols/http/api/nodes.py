"""Brokers, which RabbitMQ's API calls nodes."""

import time

from redmq_client.protocol.errors import NotFound
from redmq_server.model.reports import NodeReport
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.guard import host_name
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes

route = Routes()

CLUSTER_NAME = "redmq"


def answering_name(call: ApiRequest) -> str:
    return f"{call.broker.node}@{call.broker.hosts.get(call.broker.node, '')}"


def steady_name(call: ApiRequest) -> str:
    """For what RabbitMQ keeps on one node and every broker serves. All name the same, so that tags do not flap."""
    return min((f"{node}@{host}" for node, host in call.broker.hosts.items()), default="")


def resources(report: NodeReport, max_connections: int) -> Row:
    """What a broker uses, each beside the figure at which it would refuse work. Those not known are left out."""
    process, memory = report.process, report.memory + (report.redis_memory or 0)
    figures = {
        "mem_used": memory,
        "mem_limit": None if report.redis_headroom is None else memory + report.redis_headroom,
        "disk_free": None if report.disk_headroom is None else max(0, report.disk_headroom),
        "disk_free_limit": None if report.disk_headroom is None else 0,
        "fd_used": process.open_files,
        "fd_total": process.max_open_files,
        "sockets_used": report.sockets,
        "sockets_total": max_connections,
        "proc_used": process.threads,
        "proc_total": process.max_threads,
        "processors": process.processors,
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def _row(call: ApiRequest, report: NodeReport) -> Row:
    return {
        "name": report.name,
        "type": "disc",
        "running": True,
        "being_drained": False,
        # Brokers do not talk to each other, so they cannot be split. One that loses Redis serves nobody.
        "partitions": [],
        "version": report.version,
        "os_pid": str(report.pid),
        "uptime": int((time.time() - report.started) * 1000),
        **resources(report, call.broker.limits.max_connections),
        "mem_alarm": "memory" in report.alarms,
        "disk_free_alarm": "disk" in report.alarms,
        "alarms": sorted(report.alarms),
        "alarm_causes": report.alarms,
        "broker_memory": report.memory,
        "disk_headroom": report.disk_headroom,
        "redis_headroom": report.redis_headroom,
    }


async def find_node(call: ApiRequest, name: str) -> NodeReport:
    """Monitors ask for `rabbit@HOST`. That is a broker on that host, or this one under the name that reached it."""
    reports = sorted(await call.admin.reports(), key=lambda report: report.id != call.broker.node)
    for report in reports:
        hosts = [report.host, *(("localhost", host_name(call.request)) if report.id == call.broker.node else ())]
        aliases = {f"rabbit@{each}".lower() for host in hosts for each in (host, host.partition(".")[0])}
        if name == report.name or name.lower() in aliases:
            return report
    raise NotFound(f"no broker {name!r} has answered")


def _memory(report: NodeReport) -> Row:
    """Redis holds the queues, and the broker is all the rest."""
    queues = report.redis_memory or 0
    total = {"rss": report.memory + queues}
    return {"queue_procs": queues, "other_system": report.memory, "strategy": "rss", "total": total}


@route("GET", "nodes")
async def list_nodes(call: ApiRequest) -> Response:
    return await list_rows(call.query, [_row(call, report) for report in await call.admin.reports()], "name")


@route("GET", "nodes/{name}")
async def get_node(call: ApiRequest, name: str) -> Row:
    report = await find_node(call, name)
    return _row(call, report) | ({"memory": _memory(report)} if call.flag("memory") else {})


@route("GET", "nodes/{name}/memory")
async def get_memory(call: ApiRequest, name: str) -> Row:
    return {"memory": _memory(await find_node(call, name))}


@route("GET", "nodes/{name}/memory/relative")
async def get_memory_in_percent(call: ApiRequest, name: str) -> Row:
    memory = _memory(await find_node(call, name))
    queues = round(100 * memory["queue_procs"] / memory["total"]["rss"])
    return {"memory": {"queue_procs": queues, "other_system": 100 - queues, "total": 100}}
