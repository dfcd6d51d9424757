"""The group as a whole."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version

from redmq_server.broker import Catalog
from redmq_server.model.arguments import DELAYED_TYPE, HASH_TYPE
from redmq_server.model.history import KEPT_SECONDS
from redmq_server.protocols.http.api.nodes import CLUSTER_NAME, answering_name
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.rates import LEAVING, OF_BROKERS
from redmq_server.protocols.http.routes import Routes
from redmq_server.protocols.http.survey import totals
from redmq_server.protocols.rabbitmq import RABBITMQ_VERSION

route = Routes()


async def traffic(call: ApiRequest, catalogs: Sequence[Catalog]) -> tuple[Row, Row, Counter[str]]:
    """Of what the user sees in these virtual hosts: the messages held, the `message_stats`, and the objects."""
    held, objects = Counter(totals(())), Counter(queues=0, exchanges=0, consumers=0)
    channels, exchanges = [], []
    for catalog in catalogs:
        statuses, names = await call.survey.channels(catalog), [record.name for record in catalog.exchanges()]
        channels += [(status.record, status.stats) for status in statuses]
        exchanges += [(catalog.vhost.name, name) for name in names]
        held.update(totals(statuses))
        objects.update(queues=len(statuses), exchanges=len(names), consumers=sum(s.stats.consumers for s in statuses))
    rates = await call.rates(counts=True)
    trend = rates.past.channels(channels, ago=max(map(call.survey.age, catalogs), default=0))
    stats = rates.counts(rates.past.exchanges(exchanges), {"publish": "sends"}) | rates.counts(trend, LEAVING)
    return dict(held) | rates.lengths(trend), stats, objects


@route("GET", "overview")
async def overview(call: ApiRequest) -> Row:
    reports, (held, stats, objects) = await asyncio.gather(call.admin.reports(), traffic(call, call.catalogs()))
    rates, node = await call.rates(counts=True), answering_name(call)
    connections = [connection for report in reports for connection in report.connections]
    types = [*call.broker.plugins.routes, HASH_TYPE, DELAYED_TYPE]
    return {
        "product_name": "RedMQ",
        "product_version": version("redmq"),
        **dict.fromkeys(("rabbitmq_version", "management_version"), RABBITMQ_VERSION),
        "cluster_name": CLUSTER_NAME,
        "node": node,
        "rates_mode": "basic",
        "disable_stats": False,
        "enable_queue_totals": True,
        "sample_retention_policies": {"global": [KEPT_SECONDS], "basic": [KEPT_SECONDS], "detailed": []},
        "exchange_types": [{"name": name, "enabled": True} for name in types],
        "message_stats": rates.counts(rates.past.brokers(), OF_BROKERS) if call.admin.sees_all else stats,
        "queue_totals": held,
        "object_totals": {
            **objects,
            "connections": len(connections),
            "channels": sum(len(connection.parts) for connection in connections),
        },
        "listeners": [
            {"node": node, "protocol": port.protocol, "ip_address": port.address, "port": port.number}
            for port in call.ports
        ],
        "gaps": [{"from": round(1000 * start), "to": round(1000 * end)} for start, end in rates.past.gaps],
    }


@route("GET", "cluster-name")
async def cluster_name(call: ApiRequest) -> Row:
    return {"name": CLUSTER_NAME}
