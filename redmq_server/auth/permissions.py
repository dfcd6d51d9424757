"""What one user may do in one virtual host. It reads the grant anew each time, so changes take effect at once."""

from typing import Protocol

from redmq_client.protocol.errors import AccessDenied, Locked
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.model.patterns import matches
from redmq_server.model.records import DIRECT_REPLY_PREFIX, ChannelRecord, GrantRecord, Right, UserRecord
from redmq_server.model.sending import Route

ADMINISTRATOR = "administrator"
# May see every listing and report, and can change or read nothing by it.
MONITORING = "monitoring"
# RabbitMQ's name for the nameless exchange in permissions.
DEFAULT_EXCHANGE = "amq.default"
# The exchanges whose key is the destination's name. The permission is on that name, not on the exchange.
NAMING_EXCHANGES = ("", "channel", "broadcast")
# A connection needs no permission for its own channels with these names, which nobody else could want.
OWN_PREFIXES = (PRIVATE_PREFIX, DIRECT_REPLY_PREFIX)

_EVERYTHING = (".*", "^.*", "^.*$")


def sees_all(user: UserRecord | None) -> bool:
    return user is not None and (ADMINISTRATOR in user.tags or MONITORING in user.tags)


class Scope(Protocol):
    """As much of a virtual host as permissions depend on."""

    name: str
    grants: dict[str, GrantRecord]
    channels: dict[str, ChannelRecord]

    def channel(self, name: str) -> ChannelRecord: ...


class Permissions:
    def __init__(self, user: str, vhost: Scope, client: str = "") -> None:
        self.user = user
        self.vhost = vhost
        self.client = client

    @property
    def sends_anywhere(self) -> bool:
        return self.covers_all("write") and self.covers_all("configure")

    def covers_all(self, right: Right) -> bool:
        return self._pattern(right) in _EVERYTHING

    def may(self, right: Right, name: str) -> bool:
        pattern = self._pattern(right)
        return pattern in _EVERYTHING or (bool(pattern) and matches(pattern, name or DEFAULT_EXCHANGE))

    def may_use(self, right: Right, channel: str) -> bool:
        if channel.startswith(OWN_PREFIXES) and (record := self.vhost.channels.get(channel)) and self.owns(record):
            return True
        return self.may(right, channel)

    def knows(self, name: str) -> bool:
        """Whether the user has any permission for the name."""
        return any(self.may_use(right, name) for right in ("read", "write", "configure"))

    def owns(self, record: ChannelRecord) -> bool:
        return record.owner is not None and record.owner.client == self.client

    def require(self, right: Right, name: str, what: str) -> None:
        """`what` is "channel", "broadcast" or "exchange"."""
        if not (self.may_use(right, name) if what == "channel" else self.may(right, name)):
            raise AccessDenied(
                f"user {self.user!r} has no {right} permission for {what} {name or DEFAULT_EXCHANGE!r} "
                f"in virtual host {self.vhost.name!r}"
            )

    def require_channel(self, right: Right, name: str) -> ChannelRecord:
        """The channel, which must exist and must not be private to someone else."""
        self.require(right, name, "channel")
        return self.require_unlocked(self.vhost.channel(name))

    def require_known(self, channel: str) -> None:
        if not (self.knows(channel) or self.may("write", DEFAULT_EXCHANGE)):
            self.require("read", channel, "channel")

    def require_unlocked(self, record: ChannelRecord) -> ChannelRecord:
        if record.owner and not self.owns(record):
            raise Locked(f"channel {record.name!r} is private to another connection")
        return record

    def require_send(self, exchange: str, key: str) -> None:
        if exchange not in NAMING_EXCHANGES:
            self.require("write", exchange, "exchange")
        elif exchange or not self.may("write", DEFAULT_EXCHANGE):
            self.require("write", key, "broadcast" if exchange == "broadcast" else "channel")

    def require_route(self, route: Route, exchange: str) -> None:
        """Check what handlers named with no binding. A binding was checked when it was made."""
        for name in route.exchanges:
            if name not in NAMING_EXCHANGES:
                self.require("write", name, "exchange")
        for target in route.targets:
            if not target.named:
                continue
            if exchange or not self.may("write", DEFAULT_EXCHANGE):
                self.require("write", target.name, "broadcast" if target.live else "channel")
            if target.create and not target.live and target.name not in self.vhost.channels:
                self.require("configure", target.name, "channel")

    def require_look(self, exchange: str) -> None:
        """Seeing an exchange's bindings is reading from it."""
        if exchange not in NAMING_EXCHANGES:
            self.require("read", exchange, "exchange")

    def require_reply_to(self, name: str) -> None:
        """A sender must not make a more trusted replier write to a channel that is none of its business."""
        if name in self.vhost.channels and not self.may_use("read", name):
            self.require("write", name, "channel")

    def _pattern(self, right: Right) -> str:
        grant = self.vhost.grants.get(self.user)
        return getattr(grant, right) if grant else ""
