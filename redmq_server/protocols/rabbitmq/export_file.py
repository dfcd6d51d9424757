"""A definitions file that gives RedMQ the same topology back, and that RabbitMQ imports too.

RabbitMQ refuses a whole file over one entry that it cannot take, but it ignores keys that it does not know. So all
that only RedMQ understands goes under keys of its own.
"""

import base64
import math
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from redmq_server.auth.logins import GUEST
from redmq_server.broker import Admin
from redmq_server.model.arguments import channel_type, exchange_type, is_stream
from redmq_server.model.records import (
    UNROUTABLE,
    BindingRecord,
    ChannelRecord,
    ExchangeRecord,
    PolicyRecord,
    ScheduleRecord,
    UserRecord,
    VhostRecord,
)
from redmq_server.protocols.rabbitmq.access_entries import ALGORITHMS, guest_hash
from redmq_server.protocols.rabbitmq.entries import as_stored, follows_arguments
from redmq_server.protocols.rabbitmq.exporting import (
    Fields,
    binding_fields,
    exchange_fields,
    grant_fields,
    limit_values,
    policy_fields,
    queue_fields,
    user_fields,
    vhost_fields,
)
from redmq_server.protocols.rabbitmq.pacing import paced
from redmq_server.protocols.rabbitmq.schedules import schedule_fields
from redmq_server.protocols.rabbitmq.version import RABBITMQ_VERSION
from redmq_server.topology.cache import TopologyCache
from redmq_server.topology.vhost import Vhost

STANDARD_TYPES = ("direct", "fanout", "topic", "headers")
NATIVE_POLICY_KEYS = ("rate",)
# RedMQ takes these on either type of queue.
REFUSED_ARGUMENTS = {"classic": ("x-delivery-limit", "x-dead-letter-strategy"), "quorum": ("x-max-priority",)}


async def export_definitions(admin: Admin, vhost: str | None = None) -> Fields:
    """Everything but messages and what lives with a connection. One `vhost` gives entries that name none."""
    cache = await admin.topology()
    about = {"rabbitmq_version": RABBITMQ_VERSION, "product_name": "RedMQ", "product_version": version("redmq")}
    if vhost is not None:
        sections = await _topology([cache.vhost(vhost)])
        async for entry in paced([entry for entries in sections.values() for entry in entries]):
            del entry["vhost"]
        return about | sections
    guest = cache.users.get(GUEST)
    if not (guest and guest.hashing == "argon2" and await admin.users.has_password(guest, GUEST)):
        guest = None
    vhosts = admin.vhosts()
    access = {
        "users": [_user_entry(user, cache, is_public=user == guest) for user in cache.users.values()],
        "vhosts": [vhost_fields(each.record) for each in vhosts],
        "permissions": [grant_fields(grant) for each in vhosts for grant in each.grants.values()],
        "topic_permissions": [
            grant_fields(grant) for each in vhosts for grants in each.topic_grants.values() for grant in grants.values()
        ],
    }
    return about | access | await _topology(vhosts)


def _user_entry(user: UserRecord, cache: TopologyCache, *, is_public: bool) -> Fields:
    """RabbitMQ has no Argon2, so there the user has no password, unless it is guest's, which everybody knows."""
    fields = user_fields(user, cache)
    if user.hashing != "argon2":
        return fields | {"password_hash": user.password_hash}
    if user.password_hash:
        fields["redmq"]["password_hash"] = user.password_hash
    portable = guest_hash(user.password_hash) if is_public else ""
    return fields | {"hashing_algorithm": ALGORITHMS["sha256"], "password_hash": portable}


async def _topology(vhosts: Iterable[Vhost]) -> dict[str, list[Fields]]:
    # Copied in one turn of the loop, so that no binding refers to something that the export lacks.
    sections: dict[str, list[Fields]] = {
        name: [] for name in ("parameters", "policies", "exchanges", "queues", "bindings")
    }
    exchanges: list[ExchangeRecord] = []
    channels: list[tuple[ChannelRecord, VhostRecord]] = []
    bindings: list[BindingRecord] = []
    schedules: list[ScheduleRecord] = []
    private = set()
    for vhost in vhosts:
        sections["parameters"] += _parameters(vhost)
        for entry in map(_policy_entry, vhost.policies.values()):
            sections.setdefault("policies" if entry["definition"] else "native_policies", []).append(entry)
        # RabbitMQ has no exchange named after a handler, so the file declares those that have bindings.
        used = {*vhost.bindings_from, *(name for kind, name in vhost.bindings_to if kind == "exchange")}
        handlers = {name: record for name, record in vhost.built_in.items() if name == record.handler and name in used}
        exchanges += (handlers | vhost.exchanges).values()
        for channel in vhost.channels.values():
            if channel.owner:
                private.add((vhost.name, "channel", channel.name))
            elif channel.name != UNROUTABLE or ("channel", UNROUTABLE) in vhost.bindings_to:
                channels.append((channel, vhost.record))
        bindings += vhost.bindings()
        schedules += vhost.schedules.values()
    of_plugins = set()
    async for exchange in paced(exchanges):
        # RabbitMQ's own plugins give their types this prefix.
        if is_foreign := not ((kind := exchange_type(exchange)) in STANDARD_TYPES or kind.startswith("x-")):
            of_plugins.add((exchange.vhost, "exchange", exchange.name))
        fields = exchange_fields(exchange)
        entry = _exact(fields) if exchange.declared else _exact(fields, native=True)
        sections.setdefault("plugin_exchanges" if is_foreign else "exchanges", []).append(entry)
    sections["queues"] = [_queue_entry(*pair) async for pair in paced(channels)]
    async for binding in paced(bindings):
        source, destination = (
            (binding.vhost, "exchange", binding.exchange),
            (binding.vhost, binding.kind, binding.destination),
        )
        if binding.owner or destination in private:
            continue
        section = "plugin_bindings" if source in of_plugins or destination in of_plugins else "bindings"
        section = "broadcast_bindings" if binding.kind == "broadcast" else section
        sections.setdefault(section, []).append(_exact(binding_fields(binding)))
    if schedules:
        sections["schedules"] = [_exact(schedule_fields(each), table="headers") async for each in paced(schedules)]
    return sections


def _parameters(vhost: Vhost) -> list[Fields]:
    values = [("vhost-limits", "limits", dict[str, Any](limit_values(vhost.limits)))] if vhost.limits else []
    for policy in vhost.operator_policies.values():
        fields = {key: value for key, value in policy_fields(policy).items() if key not in ("vhost", "name")}
        values.append(("operator_policy", policy.name, fields))
    return [{"vhost": vhost.name, "component": kind, "name": name, "value": value} for kind, name, value in values]


def _policy_entry(record: PolicyRecord) -> Fields:
    own = {key: value for key, value in record.definition.items() if key in NATIVE_POLICY_KEYS}
    shared = {key: value for key, value in record.definition.items() if key not in own}
    return policy_fields(record) | {"definition": shared} | ({"redmq": {"definition": own}} if own else {})


def _queue_entry(record: ChannelRecord, vhost: VhostRecord) -> Fields:
    fields = queue_fields(record) | {"type": channel_type(record)}
    exact: Fields = {} if record.amqp else {"native": True}
    if not follows_arguments(record):
        exact["options"] = as_stored(record.options)
    return _exact(fields, _arguments_for_rabbitmq(record, fields["arguments"], vhost), **exact)


def _arguments_for_rabbitmq(record: ChannelRecord, declared: Fields, vhost: VhostRecord) -> Fields:
    kind = channel_type(record)
    arguments = {name: value for name, value in declared.items() if name not in REFUSED_ARGUMENTS.get(kind, ())}
    if kind != "classic" or vhost.default_queue_type != "classic":
        arguments["x-queue-type"] = kind
    if is_stream(record) and not record.declared:
        if seconds := record.options.get("retain"):
            arguments["x-max-age"] = f"{math.ceil(seconds)}s"
        if (size := record.options.get("retain_bytes")) is not None:
            arguments["x-max-length-bytes"] = size
    return arguments


def _exact(fields: Fields, shown: Fields | None = None, table: str = "arguments", **exact: Any) -> Fields:
    """Make an entry plain JSON, with `shown` in its `table`, and add what it takes to get the same record back."""
    arguments = fields[table]
    if arguments or shown:
        plain = msgspec.json.encode(arguments if shown is None else shown, enc_hook=repr)
        fields[table] = msgspec.json.decode(plain)
        if fields[table] != arguments:
            exact["arguments"] = base64.b64encode(msgspec.msgpack.encode(arguments)).decode()
    return fields | {"redmq": exact} if exact else fields
