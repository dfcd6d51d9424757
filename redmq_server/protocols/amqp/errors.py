"""The broker's errors as AMQP's reply codes."""

import logging
from typing import Any

from redmq_client.protocol import errors
from redmq_server.broker import Session
from redmq_server.model.amqp.replies import AmqpError, Reply

log = logging.getLogger(__name__)

# The first that fits counts. Anything else is a precondition that failed.
_REPLIES = {
    errors.AccessDenied: Reply.ACCESS_REFUSED,
    errors.NotFound: Reply.NOT_FOUND,
    errors.Locked: Reply.RESOURCE_LOCKED,
    errors.UnknownHandler: Reply.COMMAND_INVALID,
    errors.LimitReached: Reply.NOT_ALLOWED,
    # The code that clients answer by connecting again.
    errors.Unavailable: Reply.CONNECTION_FORCED,
}


def translate(error: Exception) -> AmqpError:
    if isinstance(error, AmqpError):
        return error
    if isinstance(error, errors.RedMQError):
        replies = (reply for kind, reply in _REPLIES.items() if isinstance(error, kind))
        return AmqpError(next(replies, Reply.PRECONDITION_FAILED), str(error))
    log.error("An AMQP command failed", exc_info=error)
    return AmqpError(Reply.INTERNAL_ERROR, "the broker's log has the cause")


def reword(error: errors.NotFound | errors.Locked, fields: dict[str, Any], session: Session) -> Exception:
    """The failure of a method with these fields in RabbitMQ's very words, which programs are known to look for."""
    vhost = session.vhost
    if isinstance(error, errors.UnknownExchange):
        names = [fields[field] for field in ("exchange", "source", "destination") if field in fields]
        return _missing("exchange", min(names, key=lambda name: bool(vhost.router.exchange(name))), vhost.name)
    if "queue" not in fields:
        return error
    if isinstance(error, errors.NotFound):
        return _missing("queue", fields["queue"], vhost.name)
    queue = f"queue '{fields['queue']}' in vhost '{vhost.name}'"
    if isinstance(error, errors.InExclusiveUse):
        return AmqpError(Reply.ACCESS_REFUSED, f"{queue} in exclusive use")
    return AmqpError(Reply.RESOURCE_LOCKED, f"cannot obtain exclusive access to locked {queue}: {error}")


def _missing(what: str, name: str, vhost: str) -> AmqpError:
    return AmqpError(Reply.NOT_FOUND, f"no {what} '{name}' in vhost '{vhost}'")
