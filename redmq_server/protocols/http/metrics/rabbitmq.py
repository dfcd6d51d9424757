"""The metrics of RabbitMQ's Prometheus plugin that have a true meaning here, under its names."""

import time
from collections.abc import Collection, Iterator

from redmq_server.broker import Catalog, ChannelStatus
from redmq_server.model.reports import NodeReport
from redmq_server.protocols.http.api.nodes import CLUSTER_NAME, resources, steady_name
from redmq_server.protocols.http.api.queue_rows import FIGURES, head_timestamps, memory_sizes
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.metrics.families import Family, Kind, Samples
from redmq_server.protocols.http.rates import utilisation
from redmq_server.protocols.http.survey import Surveyed
from redmq_server.protocols.rabbitmq import RABBITMQ_VERSION
from redmq_server.protocols.rabbitmq.exporting import exchange_fields
from redmq_server.protocols.rabbitmq.pacing import paced

# Each with its field of `Counters`.
COUNTERS = {
    "global_messages_received": ("sent", "Messages that clients sent."),
    "global_messages_confirmed": ("confirmed", "Sends that were confirmed."),
    "global_messages_routed": ("stored", "Copies stored on queues."),
    "global_messages_unroutable_returned": ("unroutable_returned", "Unroutable messages whose senders were told."),
    "global_messages_unroutable_dropped": ("unroutable_kept", "Unroutable messages whose senders were not told."),
    "global_messages_delivered": ("delivered", "Deliveries to consumers."),
    "global_messages_redelivered": ("returned", "Deliveries that consumers gave back, to be made again."),
    "global_messages_acknowledged": ("acked", "Deliveries that were acknowledged."),
    "auth_attempts_failed": ("failed_logins", "Logins that were refused."),
    "connections_opened": ("connections_opened", "Connections that logged in."),
}
# The older names of the same totals, which RabbitMQ has only where it adds objects up.
TOTALS = {
    "channel_messages_published": "global_messages_received",
    "channel_messages_confirmed": "global_messages_confirmed",
    "channel_messages_unroutable_returned": "global_messages_unroutable_returned",
    "channel_messages_unroutable_dropped": "global_messages_unroutable_dropped",
    "channel_messages_redelivered": "global_messages_redelivered",
    "channel_messages_acked": "global_messages_acknowledged",
    "queue_messages_published": "global_messages_routed",
}
# Each with its field of a node in the API.
RESOURCES = {
    "process_resident_memory_bytes": ("mem_used", "The memory of the broker and of Redis."),
    "resident_memory_limit_bytes": ("mem_limit", "What that would be when the memory alarm begins."),
    "disk_space_available_bytes": ("disk_free", "Bytes of messages that the private Redis's disk can still take."),
    "disk_space_available_limit_bytes": ("disk_free_limit", "What that would be when the disk alarm begins."),
    "process_open_fds": ("fd_used", "The broker's open files."),
    "process_max_fds": ("fd_total", "The most that it may have."),
    "process_open_tcp_sockets": ("sockets_used", "The broker's connections."),
    "process_max_tcp_sockets": ("sockets_total", "The most that it takes."),
}
# By RabbitMQ's family, each with its field of a queue in the API.
QUEUE_GAUGES = {
    "queue_coarse_metrics": {
        "queue_messages": ("messages", "Ready, unacknowledged and delayed messages."),
        "queue_messages_ready": ("messages_ready", "Messages that wait for a consumer."),
        "queue_messages_unacked": ("messages_unacknowledged", "Messages that consumers hold."),
    },
    "queue_consumer_count": {"queue_consumers": ("consumers", "Consumers of the queue.")},
    "queue_metrics": {
        "queue_consumers": ("consumers", "Consumers of the queue."),
        "queue_messages_ram": ("messages_ram", "Messages in Redis."),
        "queue_messages_ready_ram": ("messages_ready_ram", "Ready messages in Redis."),
        "queue_messages_unacked_ram": ("messages_unacknowledged_ram", "Unacknowledged messages in Redis."),
        "queue_messages_persistent": ("messages_persistent", "Messages that survive a restart, which all do."),
        "queue_messages_paged_out": ("messages_paged_out", "Messages in the archive."),
        "queue_messages_bytes": ("message_bytes", "Bytes in the bodies of ready messages."),
        "queue_messages_ready_bytes": ("message_bytes_ready", "Bytes in the bodies of ready messages."),
        "queue_messages_ram_bytes": ("message_bytes_ram", "Bytes in the bodies of ready messages in Redis."),
        "queue_messages_paged_out_bytes": ("message_bytes_paged_out", "Bytes in the bodies in the archive."),
    },
}


def identity(call: ApiRequest) -> list[Family]:
    """One of each, since dashboards join on them."""
    names = {"rabbitmq_node": steady_name(call), "rabbitmq_cluster": CLUSTER_NAME}
    build = {"rabbitmq_version": RABBITMQ_VERSION, "product_name": "RedMQ"}
    return [
        Family("gauge", "rabbitmq_identity_info", "Names the group of brokers.", [(names, 1)]),
        Family("gauge", "rabbitmq_build_info", "The version of RabbitMQ that RedMQ follows.", [(build, 1)]),
    ]


def of_brokers(call: ApiRequest, reports: list[NodeReport], *, per_object: bool) -> Iterator[Family]:
    def each(kind: Kind, name: str, about: str, values: list[float | None]) -> Family:
        samples = [({"broker": r.id}, value) for r, value in zip(reports, values, strict=True) if value is not None]
        return Family(kind, f"rabbitmq_{name}", about, samples)

    for name, same in {**{name: name for name in COUNTERS}, **({} if per_object else TOTALS)}.items():
        field, about = COUNTERS[same]
        yield each("counter", name, about, [getattr(report.counters, field) for report in reports])
    closed: list[float | None] = [report.counters.connections_closed for report in reports]
    yield each("counter", "connections_closed", "Connections that have closed.", closed)
    used = [resources(report, call.broker.limits.max_connections) for report in reports]
    for name, (field, about) in RESOURCES.items():
        yield each("gauge", name, about, [figures.get(field) for figures in used])
    yield each("gauge", "erlang_uptime_seconds", "The broker's uptime.", [time.time() - r.started for r in reports])
    for name, alarm in (("memory_used_watermark", "memory"), ("free_disk_space_watermark", "disk")):
        yield each("gauge", f"alarms_{name}", f"Whether the {alarm} alarm is on.", [alarm in r.alarms for r in reports])
    yield each("gauge", "connections", "Logged-in connections.", [len(report.connections) for report in reports])
    yield each("gauge", "channels", "Open AMQP channels.", [sum(len(c.parts) for c in r.connections) for r in reports])
    readers = [[reader for connection in r.connections for reader in connection.readers] for r in reports]
    for name in ("consumers", "global_consumers"):
        yield each("gauge", name, "Consumers.", [sum(reader.consumer for reader in own) for own in readers])


async def of_queues(call: ApiRequest, surveyed: Surveyed, *, per_object: bool) -> list[Family]:
    statuses = [status for _, statuses in surveyed for status in statuses]
    families = [Family("gauge", "queues", "Queues.", [({}, len(statuses))])]
    if per_object:
        received: Samples = [(_labels(status), status.stats.received) for status in statuses]
        families.append(Family("counter", "queue_messages_published", "Messages stored on the queue.", received))
        families += await _of_each_queue(call, surveyed, QUEUE_GAUGES)
    else:
        async for name, (field, about) in paced(_gauges(QUEUE_GAUGES).items()):
            families.append(Family("gauge", name, about, [({}, sum(FIGURES[field](s.stats) for s in statuses))]))
    return [family.under("rabbitmq") for family in families]


async def detailed(call: ApiRequest) -> list[Family]:
    """Only the families that are asked for, in the virtual hosts that are asked for, if any are."""
    wanted, vhosts = call.request.values("family"), call.request.values("vhost")
    catalogs = [catalog for catalog in call.catalogs() if not vhosts or catalog.vhost.name in vhosts]
    families = [family.under("rabbitmq_cluster") for family in _of_topology(catalogs, wanted)]
    if QUEUE_GAUGES.keys() & wanted:
        surveyed = [(catalog, await call.survey.channels(catalog)) for catalog in catalogs]
        families += [family.under("rabbitmq_detailed") for family in await _of_each_queue(call, surveyed, wanted)]
    return families


def _gauges(wanted: Collection[str]) -> dict[str, tuple[str, str]]:
    return {name: gauge for family in QUEUE_GAUGES if family in wanted for name, gauge in QUEUE_GAUGES[family].items()}


def _labels(status: ChannelStatus) -> dict[str, str]:
    return {"vhost": status.record.vhost, "queue": status.record.name}


async def _of_each_queue(call: ApiRequest, surveyed: Surveyed, wanted: Collection[str]) -> list[Family]:
    labelled = [(_labels(status), status.stats) for _, statuses in surveyed for status in statuses]
    families = [
        Family("gauge", name, about, [(labels, FIGURES[field](stats)) for labels, stats in labelled])
        async for name, (field, about) in paced(_gauges(wanted).items())
    ]
    if "queue_metrics" not in wanted:
        return families
    past = (await call.rates()).past
    kept_up: Samples = []
    memory: Samples = []
    timestamps: Samples = []
    for catalog, statuses in surveyed:
        ago = call.survey.age(catalog)
        heads, sizes = await head_timestamps(catalog, statuses), await memory_sizes(catalog, statuses)
        async for status in paced(statuses):
            labels, name, stats = _labels(status), status.record.name, status.stats
            kept_up.append((labels, utilisation(past.channels([(status.record, stats)], ago), stats.consumers)))
            memory.append((labels, sizes.get(name, 0)))
            timestamps += [(labels, heads[name])] if name in heads else []
    about = "The share of the last half minute's samples in which no message waited for its consumers."
    return [
        *families,
        *(Family("gauge", f"queue_consumer_{name}", about, kept_up) for name in ("utilisation", "capacity")),
        Family("gauge", "queue_process_memory_bytes", "The memory that its messages take in Redis.", memory),
        Family("gauge", "queue_head_message_timestamp", "The timestamp of its oldest ready message.", timestamps),
    ]


def _of_topology(catalogs: list[Catalog], wanted: Collection[str]) -> Iterator[Family]:
    if "vhost_status" in wanted:
        yield Family("gauge", "vhost_status", "Always 1.", [({"vhost": each.vhost.name}, 1) for each in catalogs])
    if "exchange_names" in wanted or "exchange_bindings" in wanted:
        exchanges = [
            (catalog, {"vhost": catalog.vhost.name, "exchange": record.name, "type": exchange_fields(record)["type"]})
            for catalog in catalogs
            for record in catalog.exchanges()
            if record.name
        ]
        if "exchange_names" in wanted:
            yield Family("gauge", "exchange_name", "Always 1.", [(labels, 1) for _, labels in exchanges])
        if "exchange_bindings" in wanted:
            counts: Samples = [(labels, catalog.binding_count(labels["exchange"])) for catalog, labels in exchanges]
            yield Family("gauge", "exchange_bindings", "Bindings of the exchange.", counts)
