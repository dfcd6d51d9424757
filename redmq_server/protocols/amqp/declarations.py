"""The methods on exchanges, queues and bindings. Each takes the method's fields and returns those of its answer."""

import contextlib
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from redmq_client.protocol.errors import AccessDenied, Invalid, Locked, NotFound, UnknownExchange
from redmq_server.auth.permissions import Permissions
from redmq_server.broker import Session
from redmq_server.model.amqp.replies import AmqpError, Reply
from redmq_server.model.arguments import exchange_record, is_stream, queue_type
from redmq_server.model.records import DIRECT_REPLY_PREFIX, BindingRecord, Declared, ExchangeRecord
from redmq_server.protocols.amqp.incoming import REPLY_TO
from redmq_server.topology.queue_types import with_default_type
from redmq_server.topology.vhost import Vhost

Fields = dict[str, Any]
MAX_COUNT = 2**32 - 1


def new_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)


def clean_name(name: str) -> str:
    """RabbitMQ takes line breaks out of a name that is declared, bound or deleted."""
    return name.replace("\r", "").replace("\n", "")


def clean_names(fields: Fields, vhost: Vhost) -> None:
    """A name that has line breaks already, from a native client or an earlier release, stays within reach."""
    for field in fields.keys() & {"queue", "exchange", "source", "destination"}:
        if fields[field] not in (vhost.channels if field == "queue" else vhost.exchanges):
            fields[field] = clean_name(fields[field])


async def declare_exchange(
    session: Session,
    exchange: str,
    type: str,  # noqa: A002
    passive: bool,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Fields,
) -> Fields:
    if not exchange:
        raise AccessDenied("operation not permitted on the default exchange")
    if passive:
        await session.find_exchange(exchange)
        if _is_free_name(session.vhost, exchange):
            raise UnknownExchange(f"nobody has declared or bound {exchange!r}")
    else:
        vhost = session.vhost.name
        await session.declare_exchange(
            exchange_record(vhost, exchange, type, durable, auto_delete, internal, arguments)
        )
    return {}


async def delete_exchange(session: Session, exchange: str, if_unused: bool) -> Fields:
    try:
        await session.delete_exchange(exchange, if_unused)
    except NotFound:
        pass
    except AccessDenied:
        # A handler's own exchange stays, but to a program that deletes before it declares there is none.
        if not _is_free_name(session.vhost, exchange):
            raise
        Permissions(session.user, session.vhost).require("configure", exchange, "exchange")
    return {}


def _is_free_name(vhost: Vhost, name: str) -> bool:
    """Whether all that has the name is a built-in handler's own exchange, with no use that a declare would disturb."""
    in_use = name in vhost.exchanges or vhost.bindings_from.get(name) or vhost.bindings_to.get(("exchange", name))
    return not in_use and vhost.router.may_hide(ExchangeRecord(vhost.name, name, "", declared=Declared()))


async def bind_exchange(session: Session, destination: str, source: str, routing_key: str, arguments: Fields) -> Fields:
    await session.bind(BindingRecord(session.vhost.name, source, routing_key, "exchange", destination, arguments))
    return {}


async def unbind_exchange(
    session: Session, destination: str, source: str, routing_key: str, arguments: Fields
) -> Fields:
    await session.unbind(BindingRecord(session.vhost.name, source, routing_key, "exchange", destination, arguments))
    return {}


def queue_declaration(vhost: Vhost, name: str, declared: Declared, *, exclusive: bool = False) -> Declared:
    """What a declare asks for, with the virtual host's default type. Over HTTP too."""
    if name and not exclusive:
        declared = with_default_type(declared, vhost.record, vhost.channels.get(name))
    check_queue(name, declared, exclusive=exclusive)
    return declared


def check_queue(name: str, declared: Declared, *, exclusive: bool = False) -> None:
    """What RabbitMQ refuses in a declare, over HTTP too. An empty name asks the broker for one."""
    if name.startswith("amq."):
        raise AccessDenied(f"queue name '{name}' contains reserved prefix 'amq.*'")
    kind = queue_type(declared)
    if kind in ("quorum", "stream") and (exclusive or declared.auto_delete or not declared.durable or not name):
        raise Invalid(f"a {kind} queue must be named and durable, and neither exclusive nor auto-delete")


async def declare_queue(
    session: Session, queue: str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, arguments: Fields
) -> Fields:
    if queue == REPLY_TO:
        return {"queue": queue, "consumer_count": 1}
    if passive or queue.startswith(DIRECT_REPLY_PREFIX):
        info = await session.declare_channel(queue, passive=True, openly=True)
    else:
        declared = queue_declaration(
            session.vhost, queue, Declared(durable, auto_delete, arguments), exclusive=exclusive
        )
        info = await session.declare_channel(queue or new_name("amq.gen-"), declared=declared, private=exclusive)
    return {"queue": info.name, "message_count": min(info.ready, MAX_COUNT), "consumer_count": info.consumers}


async def bind_queue(session: Session, queue: str, exchange: str, routing_key: str, arguments: Fields) -> Fields:
    await session.bind(BindingRecord(session.vhost.name, exchange, routing_key, "channel", queue, arguments))
    return {}


async def unbind_queue(session: Session, queue: str, exchange: str, routing_key: str, arguments: Fields) -> Fields:
    await session.unbind(BindingRecord(session.vhost.name, exchange, routing_key, "channel", queue, arguments))
    return {}


async def is_stream_queue(session: Session, queue: str) -> bool:
    if queue not in session.vhost.channels:
        # Another broker may have declared it a moment ago. If not, the method that follows says what is wrong.
        with contextlib.suppress(NotFound, Locked, Invalid):
            await session.declare_channel(queue, passive=True, openly=True)
    record = session.vhost.channels.get(queue)
    return record is not None and is_stream(record)


async def purge_queue(session: Session, queue: str) -> Fields:
    if await is_stream_queue(session, queue):
        raise AmqpError(Reply.NOT_IMPLEMENTED, f"queue.purge not supported by stream '{queue}'")
    return {"message_count": min(await session.purge(queue), MAX_COUNT)}


async def delete_queue(session: Session, queue: str, if_unused: bool, if_empty: bool) -> Fields:
    try:
        return {"message_count": min(await session.delete_channel(queue, if_unused, if_empty), MAX_COUNT)}
    except NotFound:
        return {}


METHODS: dict[str, Callable[..., Coroutine[Any, Any, Fields]]] = {
    "exchange.declare": declare_exchange,
    "exchange.delete": delete_exchange,
    "exchange.bind": bind_exchange,
    "exchange.unbind": unbind_exchange,
    "queue.declare": declare_queue,
    "queue.bind": bind_queue,
    "queue.unbind": unbind_queue,
    "queue.purge": purge_queue,
    "queue.delete": delete_queue,
}
