"""The errors that RedMQ raises. The broker raises the same classes, and `code` names each on the wire."""

from collections.abc import Sequence
from typing import Any, ClassVar


class RedMQError(Exception):
    """The base of every RedMQ error."""

    code: ClassVar[str] = "ERR"
    # From `send_many`: the position of the first item that failed, and a receipt or error for each from there on.
    index: int | None = None
    outcomes: Sequence[Any] = ()


class Invalid(RedMQError, ValueError):
    """A name, address, option or header is malformed."""

    code = "INVALID"


class Rejected(Invalid):
    """A handler refused the message. The text is its reason."""

    code = "REJECTED"


class TooLarge(RedMQError):
    """A body or its headers are past a limit of size or nesting."""

    code = "TOOLARGE"


class NotFound(RedMQError):
    """The channel, user or virtual host does not exist, or was deleted while in use."""

    code = "NOTFOUND"


class UnknownExchange(NotFound):
    """No exchange has that name."""

    code = "NOEXCHANGE"


class UnknownHandler(RedMQError):
    """This broker has loaded no handler of that name."""

    code = "NOHANDLER"


class Unroutable(RedMQError):
    """The message has no destination."""

    code = "UNROUTABLE"


class RouteError(RedMQError):
    """A handler raised, returned nonsense or took too long."""

    code = "ROUTE"


class Full(RedMQError):
    """A channel, or Redis itself, has no room. Only the channels in `stored` have the message."""

    code = "FULL"

    def __init__(self, text: str, stored: Sequence[str] = (), refused: Sequence[str] = ()) -> None:
        super().__init__(text)
        self.stored = list(stored)
        self.refused = list(refused)


class Conflict(RedMQError):
    """The request contradicts what exists, such as an exchange declared again with another handler."""

    code = "CONFLICT"


class Locked(RedMQError):
    """The channel is private to another connection."""

    code = "LOCKED"


class InExclusiveUse(Locked):
    """The channel has an exclusive reader, or has readers and so cannot get one."""

    code = "EXCLUSIVE"


class AccessDenied(RedMQError):
    """The login failed, or the user lacks a permission."""

    code = "DENIED"


class LimitReached(RedMQError):
    """One of the broker's limits, such as the number of connections, is used up."""

    code = "LIMIT"


class Unavailable(RedMQError):
    """The broker or its Redis did not answer in time. The outcome is unknown."""

    code = "UNAVAILABLE"


class DeliveryLost(Unavailable):
    """An ack, retry or reject can no longer count: the message has returned to its channel."""

    code = "LOST"


class DeadlinePassed(DeliveryLost):
    """A settlement came after the channel's `ack_timeout`, when the message had used an attempt and returned."""

    code = "LATE"


class NoReply(Unavailable, TimeoutError):
    """A request was sent, and no reply came in time."""

    code = "NOREPLY"


class RemoteError(RedMQError):
    """The service failed at a request. `exception` names the class of its exception, if it raised one."""

    code = "REMOTE"

    def __init__(self, text: str, exception: str | None = None) -> None:
        super().__init__(text)
        self.exception = exception


class Overtaken(RedMQError):
    """A stream's retention removed `missed` messages before this reader had come to them."""

    code = "OVERTAKEN"

    def __init__(self, text: str, missed: int = 0) -> None:
        super().__init__(text)
        self.missed = missed
