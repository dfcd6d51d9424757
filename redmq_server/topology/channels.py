"""The rules for declaring a channel: what its record becomes, and which permissions that takes."""

from msgspec import Struct
from msgspec.structs import replace

from redmq_client.protocol.errors import AccessDenied, Conflict, Invalid, Locked, NotFound
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.permissions import DEFAULT_EXCHANGE, OWN_PREFIXES, Permissions
from redmq_server.model.arguments import channel_options, check_same_channel, is_stream
from redmq_server.model.options import Given, check_options_fit_kind, parse_options
from redmq_server.model.records import ChannelRecord, Declared, Owner
from redmq_server.topology.policies import FIXED_OPTIONS
from redmq_server.topology.sync import Check, unchecked


class Declaration(Struct):
    """What a front end asks a channel to be."""

    name: str
    options: Given
    # Options to take off the channel, so that its policy or the default applies again.
    unset: tuple[str, ...]
    declared: Declared | None
    owner: Owner | None
    # Only change a channel, and never create it.
    must_exist: bool = False
    check: Check = unchecked


def new_channel(permissions: Permissions, wanted: Declaration) -> ChannelRecord:
    name = wanted.name
    if name.startswith(PRIVATE_PREFIX) and not wanted.owner:
        raise NotFound(f"no channel {name!r}: names that start with {PRIVATE_PREFIX!r} are for private channels")
    if name.startswith("amq.") and not (wanted.declared or wanted.owner):
        raise AccessDenied(f"cannot create {name!r}: names that start with 'amq.' are reserved")
    if name in FIXED_OPTIONS:
        if wanted.owner:
            raise Locked(f"{name!r} cannot be private")
        permissions.require_known(name)
        return _with_options(permissions, ChannelRecord(permissions.vhost.name, name), wanted.options, ())
    if not (wanted.owner and name.startswith(OWN_PREFIXES) and permissions.may_own("configure", name)):
        permissions.require("configure", name, "channel")
    amqp = wanted.declared is not None
    record = ChannelRecord(permissions.vhost.name, name, declared=wanted.declared, amqp=amqp, owner=wanted.owner)
    by_arguments = channel_options(wanted.declared.arguments) if wanted.declared else {}
    options = by_arguments | wanted.options
    if options.get("stream") and (record.owner or record.auto_delete):
        raise Invalid(f"stream {name!r} cannot be private, or go with its last reader")
    return _with_options(permissions, record, options, ())


def updated_channel(permissions: Permissions, old: ChannelRecord, wanted: Declaration) -> ChannelRecord:
    if wanted.declared:
        permissions.require("configure", old.name, "channel")
    permissions.require_known(old.name)
    permissions.require_unlocked(old)
    # RabbitMQ answers a change of exclusivity, either way, with "locked".
    if (wanted.owner and not old.owner) or (wanted.declared and old.owner and not wanted.owner):
        raise Locked(f"channel {old.name!r} exists, and is {'private' if old.owner else 'not private'}")
    record, options = replace(old, owner=wanted.owner or old.owner), wanted.options
    if wanted.declared and old.declared:
        check_same_channel(old.name, old.vhost, old.declared, wanted.declared)
        # A queue that was stored before this argument had an effect.
        if "ack_timeout" not in old.options and (
            timeout := channel_options(wanted.declared.arguments).get("ack_timeout")
        ):
            options = {"ack_timeout": timeout} | options
    elif wanted.declared and old.name not in FIXED_OPTIONS:
        record, options = (
            replace(record, declared=wanted.declared),
            {"stream": False} | channel_options(wanted.declared.arguments) | options,
        )
    if options.get("stream", is_stream(old)) != is_stream(old):
        raise Conflict(f"channel {old.name!r} exists, and is {'a stream' if is_stream(old) else 'not a stream'}")
    record = _with_options(permissions, record, options, tuple(name for name in wanted.unset if name != "stream"))
    if record.options != old.options:
        permissions.require("configure", old.name, "channel")
    return record


def _with_options(
    permissions: Permissions, record: ChannelRecord, given: Given, unset: tuple[str, ...]
) -> ChannelRecord:
    options = {name: value for name, value in (record.options | given).items() if name not in unset}
    if not options.get("stream"):
        options.pop("stream", None)
    check_options_fit_kind(record.name, options)
    if options and record.name in FIXED_OPTIONS:
        raise Invalid(f"the options of {record.name!r} are fixed")
    if options.get("dead_letter") == record.options.get("dead_letter"):
        return replace(record, options=options)
    if not isinstance(options.get("dead_letter", True), bool):
        _require_dead_letter(permissions, record, parse_options(options).dead_letter_address(record.name))
    return replace(record, options=options, dead_letter_user=permissions.user)


def _require_dead_letter(
    permissions: Permissions, record: ChannelRecord, address: tuple[str, str | None] | None
) -> None:
    """Dead-lettering reads from the channel and sends to the address, so the user must be allowed both."""
    if address is None:
        return
    exchange, key = address
    if not (record.owner and record.name.startswith(OWN_PREFIXES) and permissions.may_own("read", record.name)):
        permissions.require("read", record.name, "channel")
    if key is None:
        permissions.require("write", exchange or DEFAULT_EXCHANGE, "exchange")
        permissions.require_key("write", exchange, None)
        return
    permissions.require_send(exchange, key, amqp=record.amqp)
    if exchange == "channel" and key not in permissions.vhost.channels:
        permissions.require("configure", key, "channel")
