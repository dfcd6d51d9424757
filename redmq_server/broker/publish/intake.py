"""Messages that are moved in from another broker. They were routed there, so they go straight to one channel."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import AccessDenied, RedMQError
from redmq_server.auth.permissions import Permissions
from redmq_server.auth.tags import is_administrator
from redmq_server.broker.publish.batch import BROKEN, Found, Numbering
from redmq_server.broker.publish.new_sends import NewSends
from redmq_server.model.limits import Limits
from redmq_server.model.sending import Outcome, Route, SendMode, Target
from redmq_server.topology.vhost import Vhost


class Arrivals(NamedTuple):
    """`sends` have the addresses that their readers are to see, and are numbered from `first` within a `series`.

    A number that is stored is not stored again, unless it is below the `answered` of an earlier batch.
    """

    channel: str
    sends: list[Send]
    series: bytes
    first: int
    answered: int


class Intake(NewSends):
    """All are stored, or none. The other broker confirmed them, so a channel that rejects when full takes them too."""

    overfills = True
    remembered = True

    def __init__(
        self,
        vhost: Vhost,
        permissions: Permissions,
        limits: Limits,
        arrivals: Arrivals,
        done: Callable[[list[Outcome]], None],
    ) -> None:
        # Nothing vouches for their addresses and user ids.
        if not is_administrator(vhost.users.get(permissions.user)):
            raise AccessDenied(f"user {permissions.user!r} is not an administrator")
        channel, sends, series, first, answered = arrivals
        numbering = Numbering(hashlib.blake2b(series, digest_size=8).digest(), first, True, answered)
        # They are checked as sends to the channel, since their own exchange may be gone, or may delay messages.
        direct = [replace(send, exchange="", key=channel) for send in sends]
        super().__init__(vhost, permissions, limits, direct, numbering, SendMode.TRANSACTION, done)
        self._channel = channel
        self._addresses = [(send.exchange, send.key) for send in sends]

    def find_routes(self) -> Found:
        found = super().find_routes()
        try:
            self.permissions.require_unlocked(self.vhost.channel(self._channel))
        except RedMQError as error:
            return [BROKEN if at in self.earlier else error for at in range(len(found))]
        routes = {address: Route((Target(self._channel, address=address),)) for address in set(self._addresses)}
        return [
            each if isinstance(each, RedMQError) else routes[address]
            for each, address in zip(found, self._addresses, strict=True)
        ]
