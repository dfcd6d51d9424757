"""Declaring and deleting exchanges and bindings for a session."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict
from redmq_client.protocol.names import check_name
from redmq_server.auth.permissions import NAMING_EXCHANGES
from redmq_server.broker.vetting import check_arguments
from redmq_server.model.arguments import check_same_exchange
from redmq_server.model.records import BindingRecord, Change, ExchangeRecord
from redmq_server.topology.removal import has_bindings, removal

if TYPE_CHECKING:
    from redmq_server.broker.session import Session


async def declare(session: "Session", record: ExchangeRecord) -> None:
    broker, vhost, rights = session.broker, session.vhost, session.rights
    wanted = replace(record, vhost=vhost.name)
    if not check_name(wanted.name, "exchange name", may_be_empty=True):
        raise AccessDenied("the nameless exchange cannot be declared")
    if wanted.declared:
        check_arguments(wanted.declared.arguments, broker.limits)

    def decide() -> Change | None:
        broker.registry.require_current(vhost)
        rights.require("configure", wanted.name, "exchange")
        if wanted.alternate is not None:
            rights.require("read", wanted.name, "exchange")
            if check_name(wanted.alternate, "alternate", may_be_empty=True) not in NAMING_EXCHANGES:
                rights.require("write", wanted.alternate, "exchange")
        old = vhost.exchange(wanted.name)
        if old is None:
            if wanted.name.startswith("amq."):
                raise AccessDenied(f"exchange name {wanted.name!r} contains reserved prefix 'amq.*'")
            vhost.router.check_exchange(wanted)
            return Change(put=[wanted])
        vhost.router.handler(wanted)
        check_same_exchange(old, wanted)
        # Like a channel's options, an alternate that is given replaces the old one, and one left out stays.
        if wanted.alternate in (None, old.alternate):
            return None
        return Change(put=[replace(old, alternate=wanted.alternate)])

    await broker.topology.change(decide)


async def delete(session: "Session", name: str, if_unused: bool) -> None:
    vhost = session.vhost

    def decide() -> Change | None:
        session.rights.require("configure", name, "exchange")
        if name in vhost.built_in or name.startswith("amq."):
            raise AccessDenied(f"the built-in exchange {name!r} cannot be deleted")
        vhost.router.require_exchange(name)
        if if_unused and has_bindings(vhost, name):
            raise Conflict(f"exchange {name!r} is in use")
        return removal(vhost, [vhost.exchanges[name]])

    await session.broker.topology.change(decide)


async def bind(session: "Session", record: BindingRecord) -> None:
    vhost, binding = session.vhost, _checked(session, record)

    def decide() -> Change | None:
        _require_rights(session, binding)
        vhost.router.require_exchange(binding.exchange)
        if binding.kind == "channel":
            vhost.channel(binding.destination)
        elif binding.kind == "exchange":
            vhost.router.require_exchange(binding.destination)
        if vhost.has_binding(binding):
            return None
        vhost.router.check_binding(binding)
        return Change(put=[binding])

    await session.broker.topology.change(decide)


async def unbind(session: "Session", record: BindingRecord) -> bool:
    """Returns whether there was such a binding."""
    vhost, binding, found = session.vhost, _checked(session, record), False

    def decide() -> Change | None:
        nonlocal found
        _require_rights(session, binding)
        found = vhost.has_binding(binding)
        return removal(vhost, [binding]) if found else None

    await session.broker.topology.change(decide)
    return found


def _checked(session: "Session", record: BindingRecord) -> BindingRecord:
    check_name(record.exchange, "exchange", may_be_empty=True)
    check_name(record.key, "key", may_be_empty=True)
    check_name(record.destination, record.kind, may_be_empty=record.kind == "exchange")
    check_arguments(record.arguments, session.broker.limits)
    if not record.exchange or not record.destination:
        raise AccessDenied("the nameless exchange cannot be bound")
    return replace(record, vhost=session.vhost.name, owner=None)


def _require_rights(session: "Session", binding: BindingRecord) -> None:
    session.broker.registry.require_current(session.vhost)
    session.rights.require("write", binding.destination, binding.kind)
    session.rights.require("read", binding.exchange, "exchange")
    if binding.kind == "channel" and (channel := session.vhost.channels.get(binding.destination)):
        session.rights.require_unlocked(channel)
