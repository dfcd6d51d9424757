"""Records in RabbitMQ's shapes, for an export and for listings."""

from collections.abc import Mapping
from typing import Any

import msgspec

from redmq_server.model.arguments import exchange_type
from redmq_server.model.records import (
    BindingRecord,
    ChannelRecord,
    Declared,
    ExchangeRecord,
    GrantRecord,
    LimitRecord,
    PolicyRecord,
    TopicGrantRecord,
    UserRecord,
    VhostRecord,
)
from redmq_server.protocols.rabbitmq.access_entries import ALGORITHMS
from redmq_server.protocols.rabbitmq.entries import DESTINATION_TYPES
from redmq_server.topology.cache import TopologyCache

Fields = dict[str, Any]


def exchange_arguments(record: ExchangeRecord) -> Fields:
    arguments = dict(record.declared.arguments) if record.declared else {}
    return arguments if record.alternate is None else arguments | {"alternate-exchange": record.alternate}


def exchange_fields(record: ExchangeRecord) -> Fields:
    declared = record.declared or Declared()
    return {
        "name": record.name,
        "vhost": record.vhost,
        "type": exchange_type(record) if record.name else "direct",
        "durable": declared.durable,
        "auto_delete": declared.auto_delete,
        "internal": record.internal,
        "arguments": exchange_arguments(record),
    }


def queue_fields(record: ChannelRecord) -> Fields:
    declared = record.declared or Declared()
    return {
        "name": record.name,
        "vhost": record.vhost,
        "durable": declared.durable,
        "auto_delete": declared.auto_delete,
        "arguments": declared.arguments,
    }


def binding_fields(record: BindingRecord) -> Fields:
    return {
        "source": record.exchange,
        "vhost": record.vhost,
        "destination": record.destination,
        "destination_type": DESTINATION_TYPES[record.kind],
        "routing_key": record.key,
        "arguments": record.arguments,
    }


def policy_fields(record: PolicyRecord) -> Fields:
    return {
        "vhost": record.vhost,
        "name": record.name,
        "pattern": record.pattern,
        "apply-to": record.apply_to,
        "definition": record.definition,
        "priority": record.priority,
    }


def vhost_fields(record: VhostRecord) -> Fields:
    settings = {
        "description": record.description,
        "tags": list(record.tags),
        "default_queue_type": record.default_queue_type,
    }
    return {"name": record.name, **settings, "metadata": settings}


def limit_values(limits: Mapping[str, LimitRecord]) -> dict[str, int]:
    return {name: record.value for name, record in limits.items()}


def grant_fields(record: GrantRecord | TopicGrantRecord) -> Fields:
    return msgspec.structs.asdict(record)


def user_fields(record: UserRecord, cache: TopologyCache) -> Fields:
    """Without the hash, which only an export has."""
    return {
        "name": record.name,
        "hashing_algorithm": ALGORITHMS[record.hashing],
        "tags": list(record.tags),
        "limits": limit_values(cache.user_limits.get(record.name, {})),
        "redmq": {"native": not record.imported},
    }
