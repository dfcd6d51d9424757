"""RedMQ's own metrics. No label takes its values from a key, an address or a connection."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from redmq_server.broker import ChannelStatus
from redmq_server.model.arguments import is_stream
from redmq_server.model.options import FAILED
from redmq_server.model.reports import NodeReport
from redmq_server.model.stats import Alarm
from redmq_server.protocols.http.api_request import ApiRequest
from redmq_server.protocols.http.metrics.families import Family, Kind, Samples
from redmq_server.protocols.http.survey import Surveyed, in_flight_ages, totals

MAX_CHANNELS = 200

# By the field of `Counters`.
COUNTERS = {
    "sent": ("messages_sent", "Messages that clients sent."),
    "refused": ("messages_refused", "Sends that failed."),
    "stored": ("messages_stored", "Copies stored on channels."),
    "unroutable": ("messages_unroutable", "Messages that had no destination."),
    "delivered": ("messages_delivered", "Deliveries to readers."),
    "acked": ("messages_acked", "Deliveries that were acked."),
    "returned": ("messages_returned", "Deliveries that were retried or requeued."),
    "rejected": ("messages_rejected", "Deliveries that were rejected."),
    "timed_out": ("messages_timed_out", "Deliveries that were taken back because their deadline passed."),
    "dead_lettered": ("messages_dead_lettered", "Messages that became dead letters."),
    "dropped": ("messages_dropped", "Messages that were discarded, as a channel's options asked."),
    "failed": ("messages_failed", "Sends that failed and were kept in redmq.failed."),
    "redis_emptied": ("redis_emptied", "Times that Redis was found to have lost everything."),
    "broadcast_gaps": ("broadcast_gaps", "Times that listeners may have missed broadcasts."),
    "failed_logins": ("failed_logins", "Logins that were refused."),
}
HANDLER_COUNTERS = {
    "calls": "Calls of the handler. A cached route is not a call.",
    "errors": "Calls that raised, returned nonsense or took too long.",
    "rejected": "Messages that the handler rejected.",
    "seconds": "Time spent in the handler.",
}
# By the field of `QueueStats`.
CHANNEL_GAUGES = {
    "ready": ("ready_messages", "Messages that wait for a reader."),
    "in_flight": ("in_flight_messages", "Messages that readers hold."),
    "delayed": ("delayed_messages", "Messages that wait for a delay or a retry."),
    "outbox": ("outbox_messages", "Dead letters that have not reached their new address yet."),
    "age": ("oldest_message_seconds", "How long the oldest ready message has waited."),
    "archived": ("archived_messages", "Ready messages that are in the archive."),
    "groups": ("groups", "Groups that have a message."),
    "blocked": ("behind_group_messages", "Ready messages that wait behind another of their group."),
    "paused": ("paused", "Whether its deliveries are paused."),
    "consumers": ("readers", "Readers of the channel."),
}
STREAM_GAUGES = {
    "ready": ("messages", "Messages that the stream keeps."),
    "bytes": ("bytes", "The bytes of their bodies."),
    "archived": ("archived_messages", "Those of them that are in the archive."),
    "consumers": ("readers", "Readers of the stream."),
}
# By the key of `totals`.
VHOST_GAUGES = {
    "messages_ready": ("ready_messages", "Messages that wait for a reader."),
    "messages_unacknowledged": ("in_flight_messages", "Messages that readers hold."),
    "messages_delayed": ("delayed_messages", "Messages that wait for a delay or a retry."),
    "messages_archived": ("archived_messages", "Ready messages that are in the archive."),
    "messages_dead": ("dead_messages", "Messages that wait in dead-letter channels."),
    "messages_unroutable": ("unroutable_messages", "Messages that are kept in redmq.unroutable."),
}


def of_brokers(reports: list[NodeReport]) -> Iterator[Family]:
    """Counters stay apart by broker, since a sum would fall, and so look reset, whenever one left."""

    def each(kind: Kind, name: str, about: str, values: list[Any]) -> Family:
        return Family(kind, name, about, [({"broker": r.id}, value) for r, value in zip(reports, values, strict=True)])

    yield Family("gauge", "brokers", "Brokers that answered.", [({}, len(reports))])
    builds = [({"broker": r.id, "host": r.host, "version": r.version}, 1.0) for r in reports]
    yield Family("gauge", "broker_info", "The host and version of each broker.", builds)
    yield each("gauge", "broker_start_time_seconds", "When the broker started.", [r.started for r in reports])
    yield each("gauge", "broker_memory_bytes", "The broker's resident memory.", [r.memory for r in reports])
    alarms = [({"broker": r.id, "alarm": name}, float(name in r.alarms)) for r in reports for name in get_args(Alarm)]
    yield Family("gauge", "alarm", "Whether the broker is refusing, stalling or discarding work, by cause.", alarms)
    for field, (name, about) in COUNTERS.items():
        yield each("counter", name, about, [getattr(report.counters, field) for report in reports])
    for field, about in HANDLER_COUNTERS.items():
        samples = [({"broker": r.id, "handler": h["name"]}, h[field]) for r in reports for h in r.handlers]
        yield Family("counter", f"handler_{field}", about, samples)
    versions: Samples = [
        ({"broker": r.id, "handler": h["name"], "version": h["version"]}, 1) for r in reports for h in r.handlers
    ]
    yield Family("gauge", "handler_info", "The version of each handler on each broker.", versions)
    connections = [connection for report in reports for connection in report.connections]
    protocols = Counter(connection.protocol for connection in connections)
    by_protocol = [({"protocol": name}, float(protocols[name])) for name in sorted({"native", "amqp", *protocols})]
    yield Family("gauge", "connections", "Logged-in connections.", by_protocol)
    blocked = sum(connection.blocked is not None for connection in connections)
    yield Family("gauge", "blocked_connections", "Connections whose sends wait for Redis.", [({}, blocked)])
    if room := [report.redis_headroom for report in reports if report.redis_headroom is not None]:
        yield Family("gauge", "redis_headroom_bytes", "Room in Redis before sends are refused.", [({}, min(room))])
    if room := [report.disk_headroom for report in reports if report.disk_headroom is not None]:
        yield Family("gauge", "disk_headroom_bytes", "Room on disk before sends are refused.", [({}, min(room))])


async def of_channels(call: ApiRequest, surveyed: Surveyed, reports: list[NodeReport]) -> list[Family]:
    """What a stream keeps is no backlog, so it has metrics of its own, and sets off no alert about channels."""
    plain = {catalog.vhost.name: [s for s in statuses if not is_stream(s.record)] for catalog, statuses in surveyed}
    streams = [status for _, statuses in surveyed for status in statuses if is_stream(status.record)]
    return [*_of_channels(plain, reports), *await _of_streams(call, heapq.nlargest(MAX_CHANNELS, streams, key=_depth))]


async def _of_streams(call: ApiRequest, streams: list[ChannelStatus]) -> list[Family]:
    labelled = [({"vhost": status.record.vhost, "stream": status.record.name}, status) for status in streams]
    lags: Samples = []
    for labels, status in labelled:
        cursors = await call.admin.catalog(status.record.vhost).cursors(status.record)
        lags += [(labels | {"cursor": cursor.name}, cursor.lag) for cursor in cursors]
        lags = heapq.nlargest(MAX_CHANNELS, lags, key=lambda sample: sample[1])
    return [
        *(
            Family("gauge", f"stream_{name}", about, [(labels, getattr(s.stats, field)) for labels, s in labelled])
            for field, (name, about) in STREAM_GAUGES.items()
        ),
        Family("gauge", "stream_cursor_lag_messages", "Messages that are kept from the cursor on.", lags),
    ]


def _of_channels(by_vhost: dict[str, list[ChannelStatus]], reports: list[NodeReport]) -> Iterator[Family]:
    counts = [({"vhost": vhost}, float(len(statuses))) for vhost, statuses in by_vhost.items()]
    yield Family("gauge", "channels", "Channels in the virtual host.", counts)
    sums = {vhost: totals(statuses) for vhost, statuses in by_vhost.items()}
    for key, (name, about) in VHOST_GAUGES.items():
        yield Family("gauge", name, about, [({"vhost": vhost}, sums[vhost][key]) for vhost in sums])
    failed = [({"vhost": v}, float(sum(s.stats.ready for s in by_vhost[v] if s.record.name == FAILED))) for v in sums]
    yield Family("gauge", "failed_messages", "Messages that are kept in redmq.failed.", failed)
    held = [({"vhost": vhost}, float(sum(status.stats.outbox for status in by_vhost[vhost]))) for vhost in sums]
    yield Family("gauge", *CHANNEL_GAUGES["outbox"], held)
    # A private channel has a new name each time, and would leave a series behind.
    lasting = (status for statuses in by_vhost.values() for status in statuses if not status.record.owner)
    deepest = heapq.nlargest(MAX_CHANNELS, lasting, key=_depth)
    for field, (name, about) in CHANNEL_GAUGES.items():
        samples = [(_labels(status), getattr(status.stats, field) or 0) for status in deepest]
        yield Family("gauge", f"channel_{name}", about, samples)
    ages, about = in_flight_ages(reports), "How long a reader has held its oldest unsettled message."
    oldest: Samples = [({"vhost": vhost}, max(ages.get(vhost, {}).values(), default=0)) for vhost in by_vhost]
    yield Family("gauge", "oldest_in_flight_seconds", about, oldest)
    oldest = [(_labels(status), ages.get(status.record.vhost, {}).get(status.record.name, 0)) for status in deepest]
    yield Family("gauge", "channel_oldest_in_flight_seconds", about, oldest)


def _labels(status: ChannelStatus) -> dict[str, str]:
    return {"vhost": status.record.vhost, "channel": status.record.name}


def _depth(status: ChannelStatus) -> int:
    return status.stats.ready + status.stats.in_flight + status.stats.delayed + status.stats.outbox
