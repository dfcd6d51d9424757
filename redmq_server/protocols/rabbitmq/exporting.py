"""Records in RabbitMQ's shapes, for an export and for the HTTP API."""

import base64
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import msgspec

from redmq_server.broker import Admin
from redmq_server.model.arguments import channel_options, exchange_type, queue_type
from redmq_server.model.records import (
    UNROUTABLE,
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
from redmq_server.protocols.rabbitmq.entries import ALGORITHMS, DESTINATION_TYPES, as_stored
from redmq_server.protocols.rabbitmq.pacing import paced
from redmq_server.topology.cache import TopologyCache
from redmq_server.topology.vhost import Vhost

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


def _parameters(vhost: Vhost) -> list[Fields]:
    values: list[tuple[str, str, Fields]] = (
        [("vhost-limits", "limits", limit_values(vhost.limits))] if vhost.limits else []
    )
    for policy in vhost.operator_policies.values():
        fields = {key: value for key, value in policy_fields(policy).items() if key not in ("vhost", "name")}
        values.append(("operator_policy", policy.name, fields))
    return [{"vhost": vhost.name, "component": kind, "name": name, "value": value} for kind, name, value in values]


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


def _exact(fields: Fields, **exact: Any) -> Fields:
    """Make an entry plain JSON, and add what it takes to get the same record back."""
    if arguments := fields["arguments"]:
        fields["arguments"] = msgspec.json.decode(msgspec.json.encode(arguments, enc_hook=repr))
        if fields["arguments"] != arguments:
            exact["arguments"] = base64.b64encode(msgspec.msgpack.encode(arguments)).decode()
    return fields | {"redmq": exact} if exact else fields


def _exchange_entry(record: ExchangeRecord) -> Fields:
    return _exact(exchange_fields(record), **({} if record.declared else {"native": True}))


def _queue_entry(record: ChannelRecord) -> Fields:
    fields, options = queue_fields(record), as_stored(record.options)
    fields["type"] = queue_type(record.declared)
    exact: Fields = {} if record.amqp else {"native": True}
    if options != as_stored(channel_options(fields["arguments"])):
        exact["options"] = options
    return _exact(fields, **exact)


async def _topology(vhosts: Iterable[Vhost]) -> dict[str, list[Fields]]:
    # Copied in one turn of the loop, so that no binding refers to something that the export lacks.
    policies: list[PolicyRecord] = []
    exchanges: list[ExchangeRecord] = []
    channels: list[ChannelRecord] = []
    bindings: list[BindingRecord] = []
    parameters: list[Fields] = []
    private = set()
    for vhost in vhosts:
        parameters += _parameters(vhost)
        policies += vhost.policies.values()
        # RabbitMQ has no exchange named after a handler, so the file declares those that have bindings.
        used = {*vhost.bindings_from, *(name for kind, name in vhost.bindings_to if kind == "exchange")}
        handlers = {name: record for name, record in vhost.built_in.items() if name == record.handler and name in used}
        exchanges += (handlers | vhost.exchanges).values()
        for channel in vhost.channels.values():
            if channel.owner:
                private.add((vhost.name, "channel", channel.name))
            elif channel.name != UNROUTABLE or ("channel", UNROUTABLE) in vhost.bindings_to:
                channels.append(channel)
        bindings += vhost.bindings()
    sections: dict[str, list[Fields]] = {
        "parameters": parameters,
        "policies": [policy_fields(record) for record in policies],
        "exchanges": [_exchange_entry(record) async for record in paced(exchanges)],
        "queues": [_queue_entry(record) async for record in paced(channels)],
        "bindings": [],
    }
    async for binding in paced(bindings):
        if not binding.owner and (binding.vhost, binding.kind, binding.destination) not in private:
            section = "broadcast_bindings" if binding.kind == "broadcast" else "bindings"
            sections.setdefault(section, []).append(_exact(binding_fields(binding)))
    return sections


async def export_definitions(admin: Admin, vhost: str | None = None) -> Fields:
    """Everything but messages and what lives with a connection. One `vhost` gives entries that name none."""
    cache = await admin.topology()
    about = {"product_name": "RedMQ", "product_version": version("redmq")}
    if vhost is not None:
        sections = await _topology([cache.vhost(vhost)])
        async for entry in paced([entry for entries in sections.values() for entry in entries]):
            del entry["vhost"]
        return about | sections
    vhosts = admin.vhosts()
    access = {
        "users": [user_fields(user, cache) | {"password_hash": user.password_hash} for user in cache.users.values()],
        "vhosts": [vhost_fields(each.record) for each in vhosts],
        "permissions": [grant_fields(grant) for each in vhosts for grant in each.grants.values()],
        "topic_permissions": [
            grant_fields(grant) for each in vhosts for grants in each.topic_grants.values() for grant in grants.values()
        ],
    }
    return about | access | await _topology(vhosts)
