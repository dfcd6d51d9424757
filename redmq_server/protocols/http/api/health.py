"""RabbitMQ's health checks. Each answers 200 or 503."""

from datetime import UTC, datetime
from typing import Any

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import Invalid, RedMQError, Unavailable
from redmq_server.broker import Polling
from redmq_server.protocols.http.api.messages import send_one
from redmq_server.protocols.http.api.nodes import find_node
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response, json_response
from redmq_server.protocols.http.readiness import cause
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.entries import convert

route = Routes()

DAYS = {"days": 1, "weeks": 7, "months": 30, "years": 365}
# RabbitMQ's other names for protocols.
SYNONYMS = {
    **dict.fromkeys(("amqp091", "amqp0.9.1", "amqp0-9-1", "amqp0_9_1"), "amqp"),
    **dict.fromkeys(("amqps", "amqp/tls"), "amqp/ssl"),
    **dict.fromkeys(("management", "management_ui", "http_api", "ui", "prometheus", "http/prometheus"), "http"),
    "redmqs": "redmq/ssl",
}


def _verdict(problem: str | None, **more: Any) -> Response:
    if problem:
        return json_response({"status": "failed", "reason": problem, **more}, 503)
    return json_response({"status": "ok", **more})


@route("GET", "healthchecks/node", "health/checks/virtual-hosts", "health/checks/is-in-service")
@route("GET", "health/checks/ready-to-serve-clients")
async def check_serving(call: ApiRequest) -> Response:
    if call.broker.alarms and not call.broker.not_ready:
        # Only their names, since a sentence may name a channel that this user may not see.
        return _verdict(None, alarms=sorted(call.broker.alarms))
    return _verdict(call.broker.not_ready if call.admin.sees_all else cause(call.broker))


@route("GET", "healthchecks/node/{name}")
async def check_node(call: ApiRequest, name: str) -> Response:
    """Another broker's report has come through Redis, so only its alarms can make it unready."""
    report = await find_node(call, name)
    if report.id == call.broker.node:
        return await check_serving(call)
    return _verdict(next((alarm for alarm in report.alarms if alarm.endswith("_redis")), None))


@route("GET", "health/checks/alarms", "health/checks/local-alarms")
async def check_alarms(call: ApiRequest) -> Response:
    for alarm, sentence in call.broker.alarms.items():
        if alarm in ("memory", "disk"):
            return _verdict(sentence if call.admin.sees_all else alarm)
    return await check_serving(call)


@route("GET", "health/checks/node-is-quorum-critical", "health/checks/node-is-mirror-sync-critical")
async def check_safe_to_stop(call: ApiRequest) -> Response:
    return _verdict(None, reason="a broker holds no replica of any queue")


@route("GET", "health/checks/port-listener/{port}")
async def check_port(call: ApiRequest, port: str) -> Response:
    number, ports = convert(port, int), sorted({each.number for each in call.ports})
    return (
        _verdict(None, port=number) if number in ports else _verdict("No active listener", missing=number, ports=ports)
    )


@route("GET", "health/checks/protocol-listener/{protocol}")
async def check_protocol(call: ApiRequest, protocol: str) -> Response:
    wanted, protocols = SYNONYMS.get(protocol.lower(), protocol.lower()), sorted({each.protocol for each in call.ports})
    if wanted in protocols:
        return _verdict(None, protocol=wanted)
    return _verdict("No active listener", missing=wanted, protocols=protocols)


@route("GET", "health/checks/certificate-expiration/{within}/{unit}")
async def check_certificates(call: ApiRequest, within: str, unit: str) -> Response:
    if unit not in DAYS:
        raise Invalid(f"the unit must be one of {', '.join(DAYS)}")
    days, now = convert(within, int) * DAYS[unit], datetime.now(UTC)
    expired = [
        {"protocol": port.protocol, "interface": port.address, "port": port.number, "certfile_expires_on": [expiry]}
        for port in call.ports
        if (expiry := port.expiry()) and (expiry - now).days < days
    ]
    return _verdict("Certificates expiring", expired=expired) if expired else _verdict(None)


@route("GET", "aliveness-test/{vhost}")
async def check_round_trip(call: ApiRequest, vhost: str) -> Response:
    """Passes a message through a private channel."""
    try:
        async with call.session(vhost) as session:
            name = (await session.declare_channel(None)).name
            if isinstance(outcome := await send_one(session, Send("", name, b"alive")), RedMQError):
                return _verdict(str(outcome))
            reader = await session.read(name, Polling(), consumer=False)
            return _verdict(None if await reader.get() else "the message did not arrive")
    except Unavailable as error:
        return _verdict(str(error))
