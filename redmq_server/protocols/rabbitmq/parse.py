"""Turns a definitions file into records. It knows nothing of what the broker holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from redmq_client.protocol.errors import Invalid, RedMQError
from redmq_client.protocol.names import check_name
from redmq_server.model.arguments import POLICY_KEYS, SETTINGS
from redmq_server.model.records import ChannelRecord, PolicyRecord, Record
from redmq_server.protocols.rabbitmq import access_entries, entries
from redmq_server.protocols.rabbitmq.pacing import paced
from redmq_server.protocols.rabbitmq.restrictions import lift_restrictions
from redmq_server.protocols.rabbitmq.schedules import ScheduleEntry

# In the order in which they depend on each other, with what one entry is called.
SECTIONS: dict[str, tuple[str, type[entries.Entry]]] = {
    "vhosts": ("vhost", access_entries.VhostEntry),
    "users": ("user", access_entries.UserEntry),
    "permissions": ("permission", access_entries.GrantEntry),
    "topic_permissions": ("topic permission", access_entries.TopicGrantEntry),
    "user_limits": ("limit", access_entries.UserLimitEntry),
    "vhost_limits": ("limit", access_entries.VhostLimitEntry),
    "operator_policies": ("operator policy", entries.OperatorPolicyEntry),
    "policies": ("policy", entries.PolicyEntry),
    "exchanges": ("exchange", entries.ExchangeEntry),
    "queues": ("queue", entries.QueueEntry),
    "bindings": ("binding", entries.BindingEntry),
    # Apart from the rest, since RabbitMQ would refuse a file that had them under "bindings".
    "broadcast_bindings": ("binding", entries.BindingEntry),
    "schedules": ("schedule", ScheduleEntry),
}
GLOBAL_SECTIONS = ("vhosts", "users", "user_limits")
PERMISSION_SECTIONS = ("permissions", "topic_permissions")
# A file has these inside other entries.
LIFTED_SECTIONS = ("user_limits", "vhost_limits", "operator_policies")
TOPOLOGY_SECTIONS = ("exchanges", "queues", "bindings", "broadcast_bindings", "schedules")
# Entries that RabbitMQ would refuse, with the sections that they belong to.
SET_APART = {"plugin_exchanges": "exchanges", "plugin_bindings": "bindings", "native_policies": "policies"}
LACKING_SECTIONS = {
    "parameters": "RedMQ has no such component",
    "global_parameters": "RedMQ has no global parameters",
}
LACKING_COMPONENTS = {
    "shovel": "RedMQ has no shovels",
    "federation-upstream": "RedMQ has no federation",
    "federation-upstream-set": "RedMQ has no federation",
}
ABOUT_THE_EXPORT = {
    *("rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format"),
    *("original_cluster_name", "original_vhost_name", "explanation", "description", "metadata"),
}
QUEUE_ARGUMENTS = {f"x-{key}" for key in SETTINGS}


class Skipped(Struct, frozen=True, gc=False):
    entry: str
    reason: str


class Item(Struct, gc=False):
    """One sound entry. `raw` can hold a password, so it stays out of `repr`."""

    section: str
    number: int
    record: Record
    raw: dict[str, Any]
    vhost: str

    @property
    def label(self) -> str:
        return describe(self.section, self.number, self.raw, self.vhost)

    def __repr__(self) -> str:
        return f"Item({self.label})"


@dataclass
class Definitions:
    items: list[Item] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # By section, vhost and name: whether an entry that was left out was sound. What refers to it shares its fate.
    left_out: dict[tuple[str, str, str], bool] = field(default_factory=dict)

    def leave_out(self, section: str, vhost: Any, raw: Any, *, sound: bool) -> None:
        if section not in LIFTED_SECTIONS and isinstance(raw, dict) and isinstance(name := raw.get("name"), str):
            self.left_out[section, "" if section in GLOBAL_SECTIONS else str(vhost), name] = sound


def describe(section: str, number: int, raw: Any, vhost: str | None) -> str:
    """Name an entry as its author would. Only names are shown: other fields can hold passwords."""
    fields = {key: value for key, value in raw.items() if isinstance(value, str)} if isinstance(raw, dict) else {}
    component = fields.get("component", "")
    noun = component if component in LACKING_COMPONENTS else section.removesuffix("s").replace("_", " ")
    noun = SECTIONS[section][0] if section in SECTIONS else noun
    place = "" if vhost is None or section in GLOBAL_SECTIONS else f" in vhost {vhost!r:.260}"
    if "source" in fields and "destination" in fields:
        key = fields.get("routing_key", "")
        return f"{noun} of {fields['destination']!r:.260} to {fields['source']!r:.260} with key {key!r:.260}{place}"
    if "user" in fields and section != "schedules":
        return f"{noun} of user {fields['user']!r:.260}{place}"
    return f"{noun} {fields['name']!r:.260}{place}" if "name" in fields else f"entry {number} of {section}"


class Parser:
    """`vhost` is for entries that name none. With `confined`, every entry goes there, and no user or vhost is read."""

    def __init__(self, vhost: str, confined: bool) -> None:
        self._vhost = vhost
        self._confined = confined
        self._moved = False
        self._found = Definitions()

    async def parse(self, document: dict[str, Any]) -> Definitions:
        if not document.keys() & {*SECTIONS, *SET_APART, *LACKING_SECTIONS}:
            keys = ", ".join(name for name in SECTIONS if name not in (*LIFTED_SECTIONS, "broadcast_bindings"))
            raise Invalid(f"this is not a definitions file: it has none of the keys {keys}")
        sections = {name: self._list(name, document.get(name)) for name in (*SECTIONS, *LACKING_SECTIONS)}
        for name, section in SET_APART.items():
            sections[section] = sections[section] + self._list(name, document.get(name))
        lift_restrictions(sections)
        if document.get("product_name") == "RedMQ":
            # An export that does not say where a user came from is from before that made a difference.
            native = {"redmq": {"native": True}}
            sections["users"] = [native | raw if isinstance(raw, dict) else raw for raw in sections["users"]]
        self._choose_vhost(sections)
        for section in SECTIONS:
            async for number, raw in paced(enumerate(sections[section], 1)):
                self._read(section, number, raw)
        for section in LACKING_SECTIONS:
            async for number, raw in paced(enumerate(sections[section], 1)):
                self._skip_lacking(section, number, raw)
        for name, value in document.items():
            if value and name not in (*sections, *SET_APART, *ABOUT_THE_EXPORT):
                self._found.skipped.append(Skipped(f"section {name!r:.80}", "RedMQ does not know it"))
        return self._found

    def _list(self, section: str, value: Any) -> list[Any]:
        if isinstance(value, list):
            return value
        if value is not None:
            self._found.problems.append(f"{section}: expected a list of entries")
        return []

    def _choose_vhost(self, sections: dict[str, list[Any]]) -> None:
        """In a one-vhost export only policies and parameters name their vhost, and they must move with the rest."""
        named = {
            repr(raw.get("vhost")) for name in TOPOLOGY_SECTIONS for raw in sections[name] if isinstance(raw, dict)
        }
        if self._confined and len(named) > 1:
            raise Invalid("the file is for several virtual hosts, so it cannot be imported into one")
        self._moved = self._confined or (named == {repr(None)} and not sections["vhosts"])

    def _vhost_of(self, raw: Any) -> Any:
        return self._vhost if self._moved or not isinstance(raw, dict) else raw.get("vhost", self._vhost)

    def _read(self, section: str, number: int, raw: Any) -> None:
        vhost = self._vhost_of(raw)
        try:
            if self._confined and section in (*GLOBAL_SECTIONS, *PERMISSION_SECTIONS):
                raise entries.Lacking("an import into one virtual host takes no users, permissions or virtual hosts")
            entry = entries.convert(raw, SECTIONS[section][1])
            # A grant is for the vhost that it names, wherever the topology goes.
            vhost = raw.get("vhost", vhost) if section in PERMISSION_SECTIONS else vhost
            item = Item(section, number, entry.record(check_name(vhost, "virtual host")), raw, vhost)
        except RedMQError as error:
            label = describe(section, number, raw, vhost)
            if isinstance(error, entries.Lacking):
                self._found.skipped.append(Skipped(label, str(error)))
            else:
                self._found.problems.append(f"{label}: {error}")
            self._found.leave_out(section, vhost, raw, sound=isinstance(error, entries.Lacking))
            return
        self._found.items.append(item)
        for what, key in _without_effect(entry, item):
            self._found.skipped.append(Skipped(f"{what} {key!r:.80} of {item.label}", "it has no effect in RedMQ"))

    def _skip_lacking(self, section: str, number: int, raw: Any) -> None:
        fields = raw if isinstance(raw, dict) else {}
        reason = LACKING_COMPONENTS.get(str(fields.get("component")), LACKING_SECTIONS[section])
        vhost = None if section == "global_parameters" else self._vhost_of(raw)
        self._found.skipped.append(Skipped(describe(section, number, raw, vhost), reason))


def _without_effect(entry: entries.Entry, item: Item) -> Iterator[tuple[str, str]]:
    for key, value in item.raw.items():
        if key not in entry.__struct_encode_fields__ and key != "vhost" and key not in entry.harmless:
            yield from [("field", key)] if value not in (None, {}, []) else []
    if isinstance(item.record, PolicyRecord):
        yield from (("key", key) for key in item.record.definition if key not in POLICY_KEYS)
    elif isinstance(item.record, ChannelRecord) and item.record.declared:
        yield from (("argument", key) for key in item.record.declared.arguments if key not in QUEUE_ARGUMENTS)
