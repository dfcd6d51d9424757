"""The values that pass between a front end, the router and the broker for one send."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Raw, Struct

from redmq_client.protocol.envelope import Extras, Kind, Send
from redmq_client.protocol.errors import RedMQError, TooLarge


class AmqpExtras(Extras, frozen=True):
    """What only the AMQP front end may add to a send. See `Content` for the fields."""

    properties: bytes | None = None
    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()


def is_amqp(send: Send) -> bool:
    return type(send.extras) is AmqpExtras and send.extras.properties is not None


class SendMode(Enum):
    # The sender hears each outcome.
    CONFIRMED = auto()
    # It cannot be told of a failure, so a message that fails through no mistake of its own goes to `redmq.failed`.
    UNCONFIRMED = auto()
    # Like CONFIRMED, but the sends are stored in one commit, and none is if any cannot be routed.
    TRANSACTION = auto()


class Target(NamedTuple):
    """One place that a message goes to."""

    name: str
    # A broadcast rather than a channel.
    live: bool = False
    # A handler named it with no binding, so the sender needs permission for it.
    named: bool = False
    # The channel is created if it is missing.
    create: bool = False
    # The exchange and key that receivers see, where they are not the send's own.
    address: tuple[str, str] | None = None
    # Which of the send's changed copies it gets, counting from 1.
    copy: int = 0


class Route(Struct, frozen=True, eq=False, gc=False):
    """Where a message goes. Sends that go to the same places share one `Route` where they can."""

    # Each destination once. With none, the message is unroutable.
    targets: tuple[Target, ...]
    # The broadcasts of the taps that watch it.
    taps: tuple[Target, ...] = ()
    # Exchanges that a handler named with no binding, so that the sender needs permission for them.
    exchanges: tuple[str, ...] = ()

    @property
    def only_channel(self) -> str:
        """The channel, if all that it does is put the message there as it was sent."""
        if len(self.targets) != 1 or self.taps:
            return ""
        name, live, _, _, address, copy = self.targets[0]
        return "" if live or address or copy else name


class Copy(Struct, frozen=True, eq=False, gc=False):
    """All that a handler can change in a message."""

    body: bytes
    kind: Kind
    headers: Raw


class Changed(Struct, eq=False, gc=False):
    """The route of a send that handlers changed for some of its targets. The route itself is still shared."""

    route: Route
    copies: tuple[Copy, ...]


class CopyTooLarge(TooLarge):
    """A changed copy is past a limit, which is no mistake of the sender's."""


class Receipt(Struct, gc=False):
    routed: int
    created: tuple[str, ...] = ()
    duplicate: bool = False


# A bare number, which is by far the commonest, is short for `Receipt(routed=number)`.
Outcome = int | Receipt | RedMQError
