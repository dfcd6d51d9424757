"""The connections, AMQP channels and readers of every broker in the group."""

from contextlib import suppress

from redmq_client.protocol.errors import NotFound
from redmq_server.model.reports import ConnectionReport
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.http import Response
from redmq_server.protocols.http.listing import Row, list_rows
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.rabbitmq.pacing import paced

route = Routes()


def _name(connection: ConnectionReport) -> str:
    """One address and port can be connected to both of a broker's protocols at once."""
    return f"{connection.address} -> {connection.node}:{connection.protocol}"


def _given_name(connection: ConnectionReport) -> str | None:
    name = connection.properties.get("connection_name" if connection.protocol == "amqp" else "name")
    return name if isinstance(name, str) else None


def _peer(connection: ConnectionReport) -> Row:
    host, _, port = connection.address.rpartition(":")
    return {"peer_host": host.strip("[]"), "peer_port": int(port) if port.isdigit() else None, "user": connection.user}


async def _connections(call: ApiRequest, vhost: str | None = None) -> list[tuple[str, ConnectionReport]]:
    if vhost is not None:
        call.admin.catalog(vhost)
    reports = await call.admin.reports()
    return [(r.name, each) for r in reports for each in r.connections if vhost in (None, each.vhost)]


async def connection_names(call: ApiRequest) -> dict[str, str]:
    """By id, for those that the user may see."""
    return {connection.id: _name(connection) for _, connection in await _connections(call)}


def _row(node: str, connection: ConnectionReport) -> Row:
    return {
        "name": _name(connection),
        "node": node,
        "vhost": connection.vhost,
        **_peer(connection),
        "protocol": "AMQP 0-9-1" if connection.protocol == "amqp" else connection.protocol,
        "type": "network",
        "state": "blocked" if connection.blocked else "running",
        "connected_at": int(connection.opened * 1000),
        "user_provided_name": _given_name(connection),
        "client_properties": connection.properties,
        "channels": len(connection.parts),
        "consumers": sum(reader.consumer for reader in connection.readers),
        "listeners": connection.listeners,
    }


def _channel_rows(node: str, connection: ConnectionReport) -> list[Row]:
    name = _name(connection)
    shared = {
        "node": node,
        "vhost": connection.vhost,
        "user": connection.user,
        "state": "running",
        "connection_details": {"name": name, **_peer(connection)},
    }
    return [
        {"name": f"{name} ({part['number']})", **shared, **{key: part[key] for key in part if key != "consumers"}}
        for part in connection.parts
    ]


async def _find(call: ApiRequest, name: str) -> tuple[str, ConnectionReport]:
    for node, connection in await _connections(call):
        if _name(connection) == name:
            return node, connection
    raise NotFound(f"no connection {name!r}")


def _reader_rows(node: str, connection: ConnectionReport, channel: str | None = None) -> list[Row]:
    """Consumers, and the readers that only poll while they hold something."""
    readers = [r for r in connection.readers if (r.consumer or r.held) and channel in (None, r.channel)]
    if not readers:
        return []
    name = _name(connection)
    # A consumer's tag is unique only within its AMQP channel, so several may have one queue and one tag.
    described: dict[tuple[str, str], list[tuple[int, Row]]] = {}
    for part in connection.parts:
        for each in part.get("consumers", ()):
            described.setdefault((each["queue"], each["consumer_tag"]), []).append((part["number"], each))
    rows = []
    for reader in readers:
        details: Row = {"connection_name": name, "user_provided_name": _given_name(connection), "node": node}
        details |= _peer(connection)
        row: Row = {"ack_required": True}
        if found := described.get((reader.channel, reader.label)):
            number, row = found.pop(0)
            details |= {"name": f"{name} ({number})", "number": number}
        rows.append(
            row
            | {
                "queue": {"name": reader.channel, "vhost": connection.vhost},
                "consumer_tag": reader.label,
                "consuming": reader.consumer,
                "exclusive": reader.exclusive,
                "arguments": {"x-priority": reader.priority} if reader.priority else {},
                "channel_details": details,
                "messages_unacknowledged": reader.held,
                "oldest_in_flight_age": reader.oldest_age,
            }
        )
    return rows


def consumers_among(readers: list[Row]) -> list[Row]:
    return [reader for reader in readers if reader["consuming"]]


async def reader_rows(call: ApiRequest, vhost: str | None = None, channel: str | None = None) -> list[Row]:
    return [row async for found in paced(await _connections(call, vhost)) for row in _reader_rows(*found, channel)]


@route("GET", "connections", "vhosts/{vhost}/connections")
async def list_connections(call: ApiRequest, vhost: str | None = None) -> Response:
    rows = [_row(*found) async for found in paced(await _connections(call, vhost))]
    return await list_rows(call.query, rows, "name", "user_provided_name", "user", "vhost", "protocol")


@route("GET", "connections/{name}")
async def get_connection(call: ApiRequest, name: str) -> Row:
    node, connection = await _find(call, name)
    readers = _reader_rows(node, connection)
    return _row(node, connection) | {"reader_details": readers, "consumer_details": consumers_among(readers)}


@route("DELETE", "connections/{name}")
async def close_connection(call: ApiRequest, name: str) -> None:
    await _close(call, (await _find(call, name))[1])


@route("GET", "connections/username/{user}")
async def list_connections_of(call: ApiRequest, user: str) -> Response:
    rows = [_row(node, each) async for node, each in paced(await _connections(call)) if each.user == user]
    return await list_rows(call.query, rows, "name")


@route("DELETE", "connections/username/{user}")
async def close_connections_of(call: ApiRequest, user: str) -> None:
    for _, connection in await _connections(call):
        if connection.user == user:
            # It may have closed by itself meanwhile.
            with suppress(NotFound):
                await _close(call, connection)


async def _close(call: ApiRequest, connection: ConnectionReport) -> None:
    reason = call.request.headers.get("x-reason", f"closed by {call.user.name!r} through the HTTP API")
    await call.admin.close_connection(connection.id, reason)


@route("GET", "channels", "vhosts/{vhost}/channels")
async def list_channels(call: ApiRequest, vhost: str | None = None) -> Response:
    rows = [row async for found in paced(await _connections(call, vhost)) for row in _channel_rows(*found)]
    return await list_rows(call.query, rows, "name", "user", "vhost")


@route("GET", "connections/{name}/channels")
async def list_connection_channels(call: ApiRequest, name: str) -> Response:
    return await list_rows(call.query, _channel_rows(*await _find(call, name)), "name")


@route("GET", "channels/{name}")
async def get_channel(call: ApiRequest, name: str) -> Row:
    for row in _channel_rows(*await _find(call, name.rpartition(" (")[0])):
        if row["name"] == name:
            return row
    raise NotFound(f"no AMQP channel {name!r}")


@route("GET", "consumers", "consumers/{vhost}")
async def list_consumers(call: ApiRequest, vhost: str | None = None) -> Response:
    return await list_rows(call.query, consumers_among(await reader_rows(call, vhost)), "queue.name")
