"""Declaring and deleting exchanges and bindings for a user."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict
from redmq_client.protocol.names import check_name
from redmq_server.auth.permissions import NAMING_EXCHANGES, Permissions
from redmq_server.model.arguments import check_same_exchange
from redmq_server.model.checks import check_arguments
from redmq_server.model.limits import Limits
from redmq_server.model.records import BindingRecord, Change, Declared, ExchangeRecord
from redmq_server.topology.removal import has_bindings, removal
from redmq_server.topology.sync import Check, Topology, unchecked
from redmq_server.topology.vhost import Vhost

# These say what kind of exchange AMQP declared, and its later declares are compared with them.
_AMQP_ARGUMENTS = ("alternate-exchange", "x-delayed-type")


class Exchanges:
    def __init__(self, topology: Topology, limits: Limits) -> None:
        self._topology = topology
        self._limits = limits

    async def declare(
        self,
        vhost: Vhost,
        permissions: Permissions,
        record: ExchangeRecord,
        arguments: dict[str, Any] | None = None,
        check: Check = unchecked,
    ) -> None:
        """`arguments` replace those that it has. Those of a record that AMQP `declared` count only if it is new."""
        wanted = replace(record, vhost=vhost.name)
        if not check_name(wanted.name, "exchange name", may_be_empty=True):
            raise AccessDenied("the nameless exchange cannot be declared")
        if wanted.declared:
            check_arguments(wanted.declared.arguments, self._limits)
        if arguments:
            check_arguments(arguments, self._limits)
        await vhost.router.start_handler(wanted.handler)

        def decide() -> Change | None:
            self._topology.cache.require_current(vhost)
            permissions.require("configure", wanted.name, "exchange")
            if wanted.alternate is not None:
                _require_alternate(vhost, permissions, wanted.name, wanted.alternate)
            check(old := vhost.exchange(wanted.name))
            if old is None or (wanted.name not in vhost.exchanges and vhost.router.may_hide(wanted)):
                if wanted.name.startswith("amq."):
                    raise AccessDenied(f"exchange name {wanted.name!r} contains reserved prefix 'amq.*'")
                new = wanted
            else:
                vhost.router.handler(wanted.handler, wanted.name)
                check_same_exchange(old, wanted)
                # Like a channel's options, an alternate that is given replaces the old one, and one left out stays.
                new = old if wanted.alternate is None else replace(old, alternate=wanted.alternate)
            new = new if arguments is None else _with_arguments(new, arguments)
            if _packed(new) == _packed(old):
                return None
            vhost.router.check_exchange(new)
            return Change(put=[new])

        await self._topology.change(decide)

    async def edit(
        self,
        vhost: Vhost,
        permissions: Permissions,
        name: str,
        alternate: str | UnsetType | None,
        arguments: dict[str, Any] | None,
        check: Check,
    ) -> None:
        """Change one that exists. An `alternate` of None clears it."""
        if not name:
            raise AccessDenied("the nameless exchange cannot be changed")
        if arguments:
            check_arguments(arguments, self._limits)
        if found := vhost.exchange(name):
            await vhost.router.start_handler(found.handler)

        def decide() -> Change | None:
            self._topology.cache.require_current(vhost)
            permissions.require("configure", name, "exchange")
            permissions.refuse_if_unknown(name)
            old = vhost.exchange(name) or vhost.router.require_exchange(name)
            check(old)
            if isinstance(alternate, str) and alternate != old.alternate:
                _require_alternate(vhost, permissions, name, alternate)
            new = old if alternate is UNSET else replace(old, alternate=alternate)
            new = new if arguments is None else _with_arguments(new, arguments)
            if _packed(new) == _packed(old):
                return None
            vhost.router.check_exchange(new)
            return Change(put=[new])

        await self._topology.change(decide)

    async def delete(self, vhost: Vhost, permissions: Permissions, name: str, if_unused: bool) -> None:
        def decide() -> Change | None:
            permissions.require("configure", name, "exchange")
            if (name in vhost.built_in and name not in vhost.exchanges) or name.startswith("amq."):
                raise AccessDenied(f"the built-in exchange {name!r} cannot be deleted")
            permissions.refuse_if_unknown(name)
            vhost.router.require_exchange(name)
            if if_unused and has_bindings(vhost, name):
                raise Conflict(f"exchange {name!r} is in use")
            change = removal(vhost, [vhost.exchanges[name]])
            if change and name in NAMING_EXCHANGES:
                # The taps under that name watch the built-in one, which stays.
                change.remove = [each for each in change.remove if not (isinstance(each, BindingRecord) and each.owner)]
            return change

        await self._topology.change(decide)

    async def bind(self, vhost: Vhost, permissions: Permissions, record: BindingRecord, check: Check) -> None:
        binding = self._checked(vhost, record)
        if source := vhost.exchange(binding.exchange):
            await vhost.router.start_handler(source.handler)

        def decide() -> Change | None:
            self._require_permissions(vhost, permissions, binding)
            permissions.refuse_if_unknown(binding.exchange)
            vhost.router.require_exchange(binding.exchange)
            if binding.kind == "channel":
                vhost.channel(binding.destination)
            elif binding.kind == "exchange":
                permissions.refuse_if_unknown(binding.destination)
                vhost.router.require_exchange(binding.destination)
            check(old := binding if vhost.has_binding(binding) else None)
            if old:
                return None
            vhost.router.check_binding(binding)
            return Change(put=[binding])

        await self._topology.change(decide)

    async def unbind(self, vhost: Vhost, permissions: Permissions, record: BindingRecord) -> bool:
        """Returns whether there was such a binding."""
        binding, found = self._checked(vhost, record), False

        def decide() -> Change | None:
            nonlocal found
            self._require_permissions(vhost, permissions, binding)
            found = vhost.has_binding(binding)
            return removal(vhost, [binding]) if found else None

        await self._topology.change(decide)
        return found

    def _checked(self, vhost: Vhost, record: BindingRecord) -> BindingRecord:
        check_name(record.exchange, "exchange", may_be_empty=True)
        check_name(record.key, "key", may_be_empty=True)
        check_name(record.destination, record.kind, may_be_empty=record.kind == "exchange")
        check_arguments(record.arguments, self._limits)
        if not record.exchange or not record.destination:
            raise AccessDenied("the nameless exchange cannot be bound")
        return replace(record, vhost=vhost.name, owner=None)

    def _require_permissions(self, vhost: Vhost, permissions: Permissions, binding: BindingRecord) -> None:
        self._topology.cache.require_current(vhost)
        permissions.require("write", binding.destination, binding.kind)
        permissions.require("read", binding.exchange, "exchange")
        permissions.require_key("read", binding.exchange, binding.key)
        if binding.kind == "channel" and (channel := vhost.channels.get(binding.destination)):
            permissions.require_unlocked(channel)


def _require_alternate(vhost: Vhost, permissions: Permissions, name: str, alternate: str) -> None:
    permissions.require("read", name, "exchange")
    check_name(alternate, "alternate", may_be_empty=True)
    if alternate not in NAMING_EXCHANGES or alternate in vhost.router.set_aside:
        permissions.require("write", alternate, "exchange")
    if alternate in ("", "channel"):
        permissions.require_sending_by_name()


def _with_arguments(record: ExchangeRecord, arguments: dict[str, Any]) -> ExchangeRecord:
    if record.declared is None:
        return replace(record, declared=Declared(arguments=arguments)) if arguments else record
    kept = {name: value for name, value in record.declared.arguments.items() if name in _AMQP_ARGUMENTS}
    return replace(record, declared=replace(record.declared, arguments=arguments | kept))


def _packed(record: ExchangeRecord | None) -> bytes:
    """For comparing, since Python takes 1 and True for equal."""
    return msgspec.msgpack.encode(record, order="deterministic")
