"""A channel as a row of RabbitMQ's API. Each figure that takes a further question to Redis is read only if wanted."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec

from redmq_server.broker import Catalog, ChannelStatus
from redmq_server.model.amqp.properties import split_properties
from redmq_server.model.arguments import channel_type, is_stream
from redmq_server.model.elements import decode_element
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import QueueStats
from redmq_server.protocols.http.api.nodes import steady_name
from redmq_server.protocols.http.api_request import ApiRequest, etag
from redmq_server.protocols.http.listing import Row
from redmq_server.protocols.http.rates import OF_CHANNELS, Rates, utilisation
from redmq_server.protocols.http.survey import dead_letter_channel
from redmq_server.protocols.rabbitmq.exporting import queue_fields


def _messages(stats: QueueStats) -> int:
    return stats.ready + stats.in_flight + stats.delayed


FIGURES: dict[str, Callable[[QueueStats], Any]] = {
    "messages": _messages,
    "messages_ready": attrgetter("ready"),
    "messages_unacknowledged": attrgetter("in_flight"),
    "messages_delayed": attrgetter("delayed"),
    "messages_persistent": _messages,
    "messages_ram": lambda stats: _messages(stats) - stats.archived,
    "messages_ready_ram": lambda stats: stats.ready - stats.archived,
    "messages_unacknowledged_ram": attrgetter("in_flight"),
    "messages_paged_out": attrgetter("archived"),
    # Redis does not count the bytes that readers hold.
    "message_bytes": attrgetter("bytes"),
    "message_bytes_ready": attrgetter("bytes"),
    "message_bytes_persistent": attrgetter("bytes"),
    "message_bytes_ram": lambda stats: max(0, stats.bytes - stats.archived_bytes),
    "message_bytes_paged_out": attrgetter("archived_bytes"),
    "oldest_message_age": attrgetter("age"),
    "consumers": attrgetter("consumers"),
    "archived": attrgetter("archived"),
    "groups": attrgetter("groups"),
    "messages_behind_group": attrgetter("blocked"),
    "paused": attrgetter("paused"),
}


async def head_timestamps(catalog: Catalog, statuses: Sequence[ChannelStatus]) -> dict[str, int]:
    """By channel, the `timestamp` property of its oldest ready message, where that has one."""
    records = [status.record for status in statuses if status.stats.ready]
    found = {}
    for record, head in zip(records, await catalog.heads(records), strict=True):
        try:
            properties = head and decode_element(head).content.properties
        except msgspec.DecodeError:
            continue
        if properties and (timestamp := split_properties(properties).get("timestamp")) is not None:
            found[record.name] = timestamp
    return found


async def memory_sizes(catalog: Catalog, statuses: Sequence[ChannelStatus]) -> dict[str, int]:
    """By channel, the bytes that its messages take in Redis, where it has any."""
    records = [status.record for status in statuses if _messages(status.stats) or status.stats.outbox]
    return {record.name: size for record, size in zip(records, await catalog.memory(records), strict=True)}


def _row(catalog: Catalog, status: ChannelStatus, ready: dict[str, int]) -> Row:
    record, stats = status.record, status.stats
    dead = dead_letter_channel(status)
    dead = dead if dead is not None and catalog.sees(dead) else None
    operator_policy = catalog.vhost.operator_policy(record)
    return {
        **queue_fields(record),
        **{name: figure(stats) for name, figure in FIGURES.items()},
        **({"first_offset": stats.first_offset, "next_offset": stats.next_offset} if is_stream(record) else {}),
        "type": channel_type(record),
        "state": "running",
        "exclusive": record.owner is not None,
        "policy": status.policy,
        "operator_policy": operator_policy and operator_policy.name,
        "effective_policy_definition": catalog.vhost.definition(record),
        "dead_letter_channel": dead,
        "messages_dead": None if dead is None else ready.get(dead, 0),
        "etag": etag(record),
        "options": record.options,
        "effective_options": status.options,
    }


def _rates(rates: Rates, status: ChannelStatus) -> Row:
    trend = rates.past.channels([(status.record, status.stats)])
    return {
        "message_stats": rates.counts(trend, OF_CHANNELS),
        **rates.lengths(trend),
        **dict.fromkeys(("consumer_utilisation", "consumer_capacity"), utilisation(trend, status.stats.consumers)),
    }


async def queue_rows(call: ApiRequest, records: Sequence[ChannelRecord]) -> list[Row]:
    rows, node = [], steady_name(call)
    for vhost, group in groupby(records, key=attrgetter("vhost")):
        catalog = call.admin.catalog(vhost)
        statuses = await catalog.status(list(group))
        wants_rates = call.wants("message_stats", "consumer_", "messages_details", "messages_ready_", "messages_unack")
        rates = await call.rates() if wants_rates else None
        names = {dead_letter_channel(status) for status in statuses} - {status.record.name for status in statuses}
        dead = await catalog.status([catalog.vhost.channels[name] for name in catalog.vhost.channels.keys() & names])
        ready = {status.record.name: status.stats.ready for status in statuses + dead}
        heads = await head_timestamps(catalog, statuses) if call.wants("head_message_timestamp") else None
        sizes = await memory_sizes(catalog, statuses) if call.wants("memory") else None
        for status in statuses:
            row = _row(catalog, status, ready) | {"node": node} | (_rates(rates, status) if rates else {})
            if heads is not None:
                row["head_message_timestamp"] = heads.get(status.record.name)
            if sizes is not None:
                row["memory"] = sizes.get(status.record.name, 0)
            rows.append(row)
    return rows
