"""Declaring, purging and deleting channels for a session."""

from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict, Invalid, Locked, NotFound
from redmq_client.protocol.names import PRIVATE_PREFIX, check_name
from redmq_server.auth.permissions import DEFAULT_EXCHANGE, OWN_PREFIXES, Rights
from redmq_server.broker.vetting import check_arguments
from redmq_server.model.arguments import channel_options, check_same_channel
from redmq_server.model.options import Given, parse_options
from redmq_server.model.records import DIRECT_REPLY_PREFIX, UNROUTABLE, Change, ChannelRecord, Declared, Owner
from redmq_server.store.plan import Result

if TYPE_CHECKING:
    from redmq_server.broker.session import Session


class ChannelInfo(Struct):
    name: str
    ready: int = 0
    consumers: int = 0
    created: bool = False


class Declaration(Struct):
    """What a front end asks a channel to be."""

    name: str
    options: Given
    # Options to take off the channel, so that its policy or the default applies again.
    unset: tuple[str, ...]
    declared: Declared | None
    owner: Owner | None


async def declare(session: "Session", wanted: Declaration) -> ChannelInfo:
    broker, vhost = session.broker, session.vhost
    check_name(wanted.name, "channel name")
    if wanted.declared:
        check_arguments(wanted.declared.arguments, broker.limits)
        channel_options(wanted.declared.arguments)
    parse_options(wanted.options)
    # As Redis will give them back, so that the same options compare equal.
    wanted.options = msgspec.msgpack.decode(msgspec.msgpack.encode(wanted.options))
    info = ChannelInfo(wanted.name)

    def decide() -> Change | None:
        broker.registry.require_current(vhost)
        old = vhost.channels.get(wanted.name)
        info.created = old is None
        new = _updated(session.rights, old, wanted) if old else _new(session.rights, wanted)
        return None if new == old else Change(put=[new])

    await broker.topology.change(decide)
    if wanted.owner:
        session.own(vhost.channel(wanted.name))
    if info.created and vhost.options(vhost.channel(wanted.name)).expires is None:
        return info
    return replace(await _count(session, wanted.name), created=info.created)


async def find(session: "Session", name: str) -> ChannelInfo:
    await session.broker.topology.sync()
    if not check_name(name, "channel name").startswith(DIRECT_REPLY_PREFIX):
        session.rights.require_known(name)
        session.rights.require_unlocked(session.vhost.channel(name))
    return await _count(session, name)


async def purge(session: "Session", name: str) -> int:
    await session.broker.topology.sync()
    session.rights.require_channel("read", name)
    result = await session.broker.patience.wait(session.broker.mailboxes.open(session.vhost, name).request(purge=True))
    return result.purged


async def delete(session: "Session", name: str, if_unused: bool, if_empty: bool) -> int:
    await session.broker.topology.sync()
    session.rights.require_channel("configure", name)

    def allowed(result: Result) -> bool:
        if if_unused and result.consumers:
            raise Conflict(f"channel {name!r} is in use")
        if if_empty and (result.ready or result.delayed):
            raise Conflict(f"channel {name!r} is not empty")
        return True

    return await session.broker.reaper.delete(session.broker.mailboxes.open(session.vhost, name), allowed)


async def _count(session: "Session", name: str) -> ChannelInfo:
    try:
        result = await session.broker.patience.wait(
            session.broker.mailboxes.open(session.vhost, name).request(use=True)
        )
    except NotFound:
        raise NotFound(f"no channel {name!r} in virtual host {session.vhost.name!r}") from None
    return ChannelInfo(name, result.ready, result.consumers)


def _new(rights: Rights, wanted: Declaration) -> ChannelRecord:
    name = wanted.name
    if name.startswith(PRIVATE_PREFIX) and not wanted.owner:
        raise NotFound(f"no channel {name!r}: names that start with {PRIVATE_PREFIX!r} are for private channels")
    if name.startswith("amq.") and not (wanted.declared or wanted.owner):
        raise AccessDenied(f"cannot create {name!r}: names that start with 'amq.' are reserved")
    if name == UNROUTABLE:
        if wanted.owner:
            raise Locked(f"{UNROUTABLE!r} cannot be private")
        rights.require_known(name)
        return _with_options(rights, ChannelRecord(rights.vhost.name, name), wanted.options, ())
    if not (wanted.owner and name.startswith(OWN_PREFIXES)):
        rights.require("configure", name, "channel")
    amqp = wanted.declared is not None
    record = ChannelRecord(rights.vhost.name, name, declared=wanted.declared, amqp=amqp, owner=wanted.owner)
    by_arguments = channel_options(wanted.declared.arguments) if wanted.declared else {}
    return _with_options(rights, record, by_arguments | wanted.options, ())


def _updated(rights: Rights, old: ChannelRecord, wanted: Declaration) -> ChannelRecord:
    if wanted.declared:
        rights.require("configure", old.name, "channel")
    rights.require_known(old.name)
    rights.require_unlocked(old)
    # RabbitMQ answers a change of exclusivity, either way, with "locked".
    if (wanted.owner and not old.owner) or (wanted.declared and old.owner and not wanted.owner):
        raise Locked(f"channel {old.name!r} exists, and is {'private' if old.owner else 'not private'}")
    record, options = replace(old, owner=wanted.owner or old.owner), wanted.options
    if wanted.declared and old.declared:
        check_same_channel(old.name, old.vhost, old.declared, wanted.declared)
    elif wanted.declared and old.name != UNROUTABLE:
        record, options = (
            replace(record, declared=wanted.declared),
            channel_options(wanted.declared.arguments) | options,
        )
    record = _with_options(rights, record, options, wanted.unset)
    if record.options != old.options:
        rights.require("configure", old.name, "channel")
    return record


def _with_options(rights: Rights, record: ChannelRecord, given: Given, unset: tuple[str, ...]) -> ChannelRecord:
    options = {name: value for name, value in (record.options | given).items() if name not in unset}
    if options and record.name == UNROUTABLE:
        raise Invalid(f"the options of {UNROUTABLE!r} are fixed")
    if options.get("dead_letter") == record.options.get("dead_letter"):
        return replace(record, options=options)
    if not isinstance(options.get("dead_letter", True), bool):
        _require_dead_letter(rights, record, parse_options(options).dead_letter_address(record.name))
    return replace(record, options=options, steward=rights.user)


def _require_dead_letter(rights: Rights, record: ChannelRecord, address: tuple[str, str | None] | None) -> None:
    """Dead-lettering reads from the channel and sends to the address, so the user must be allowed both."""
    if address is None:
        return
    exchange, key = address
    if not (record.owner and record.name.startswith(OWN_PREFIXES)):
        rights.require("read", record.name, "channel")
    if key is None:
        rights.require("write", exchange or DEFAULT_EXCHANGE, "exchange")
        return
    rights.require_send(exchange, key)
    if exchange == "channel" and key not in rights.vhost.channels:
        rights.require("configure", key, "channel")
