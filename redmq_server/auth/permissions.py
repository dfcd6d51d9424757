"""What one user may do in one virtual host. It reads the grant anew each time, so changes take effect at once."""

from collections.abc import Mapping
from typing import Literal, Protocol

import regex

from redmq_client.protocol.errors import AccessDenied, Locked, UnknownExchange
from redmq_client.protocol.names import PRIVATE_PREFIX
from redmq_server.auth.tags import is_policymaker, may_list, require_listing, sees_all
from redmq_server.model.patterns import matches
from redmq_server.model.records import (
    DIRECT_REPLY_PREFIX,
    ChannelRecord,
    ExchangeRecord,
    GrantRecord,
    Right,
    TopicGrantRecord,
    UserRecord,
)
from redmq_server.model.sending import Route

# RabbitMQ's name for the nameless exchange in permissions.
DEFAULT_EXCHANGE = "amq.default"
# The exchanges whose key is the destination's name. The permission is on that name, not on the exchange.
NAMING_EXCHANGES = ("", "channel", "broadcast")
# A connection needs no permission for its own channels with these names, which nobody else could want.
OWN_PREFIXES = (PRIVATE_PREFIX, DIRECT_REPLY_PREFIX)

# What RabbitMQ calls a queue that it names itself. An imported user's private channels and taps count as such.
GENERATED_NAME = "amq.gen-private"

_VARIABLE = regex.compile(r"\{(username|vhost)\}")
_EVERYTHING = (".*", "^.*", "^.*$")


class Scope(Protocol):
    """As much of a virtual host as permissions depend on."""

    name: str
    grants: dict[str, GrantRecord]
    topic_grants: dict[str, dict[str, TopicGrantRecord]]
    users: Mapping[str, UserRecord]
    channels: dict[str, ChannelRecord]

    def exchange(self, name: str) -> ExchangeRecord | None: ...

    def channel(self, name: str) -> ChannelRecord: ...


class Permissions:
    def __init__(self, user: str, vhost: Scope, client: str = "") -> None:
        self.user = user
        self.vhost = vhost
        self.client = client

    @property
    def sends_anywhere(self) -> bool:
        if (grant := self.vhost.grants.get(self.user)) is None or self.user in self.vhost.topic_grants:
            return False
        return grant.write in _EVERYTHING and grant.configure in _EVERYTHING

    @property
    def imported(self) -> bool:
        user = self.vhost.users.get(self.user)
        return user is not None and user.imported

    @property
    def sees_everything(self) -> bool:
        """Whether no name or key in the virtual host is hidden from the user."""
        user = self.vhost.users.get(self.user)
        knows_all = self.covers_all("read") or self.covers_all("write") or self.covers_all("configure")
        return sees_all(user) or (knows_all and may_list(user) and self.user not in self.vhost.topic_grants)

    @property
    def sees_all_policies(self) -> bool:
        return self.sees_everything or is_policymaker(self.vhost.users.get(self.user))

    def sees(self, name: str) -> bool:
        return sees_all(self.vhost.users.get(self.user)) or self.knows(name)

    def sees_binding(self, exchange: str, key: str, destination: str) -> bool:
        if sees_all(self.vhost.users.get(self.user)):
            return True
        return self.knows(exchange) and self.knows(destination) and self.may_use_key("read", exchange, key)

    def require_listing(self) -> None:
        require_listing(self.user, self.vhost.users.get(self.user))

    def refuse_if_unknown(self, exchange: str) -> None:
        """The router's own error suggests similar names, which this user may have no right to see."""
        if self.vhost.exchange(exchange) is None and not self.sees_everything:
            raise UnknownExchange(f"no exchange is named {exchange!r:.300} in virtual host {self.vhost.name!r}")

    def covers_all(self, right: Right) -> bool:
        return self._pattern(right) in _EVERYTHING

    def may(self, right: Right, name: str) -> bool:
        pattern = self._pattern(right)
        return pattern in _EVERYTHING or (bool(pattern) and matches(pattern, name or DEFAULT_EXCHANGE))

    def may_use(self, right: Right, channel: str) -> bool:
        if channel.startswith(OWN_PREFIXES) and (record := self.vhost.channels.get(channel)) and self.owns(record):
            return self.may_own(right, channel)
        return self.may(right, channel)

    def may_own(self, right: Right, channel: str) -> bool:
        """For a channel of the connection's own, whose name starts with one of `OWN_PREFIXES`."""
        if not self.imported or (channel.startswith(DIRECT_REPLY_PREFIX) and right != "write"):
            return True
        return self.may(right, channel) or self.may(right, GENERATED_NAME)

    def may_use_key(self, right: Literal["write", "read"], exchange: str, key: str | None) -> bool:
        """By the user's topic permissions. A `key` of None is one that cannot be known yet."""
        grants = self.vhost.topic_grants.get(self.user)
        if not grants or exchange not in grants:
            return True
        if (record := self.vhost.exchange(exchange)) and record.handler != "topic":
            return True
        pattern = getattr(grants[exchange], right) or "^$"
        values = {"username": self.user, "vhost": self.vhost.name}
        # Escaped, so that the user `a.b` does not get the keys of `a-b`.
        expanded = _VARIABLE.sub(lambda found: regex.escape(values[found[1]]), pattern)
        return pattern in _EVERYTHING or (key is not None and matches(expanded, key))

    def require_key(self, right: Literal["write", "read"], exchange: str, key: str | None) -> None:
        if not self.may_use_key(right, exchange, key):
            what = "every key, so it must name one," if key is None else f"the key {key!r}"
            raise AccessDenied(
                f"user {self.user!r} has no {right} topic permission for {what} on exchange {exchange!r} "
                f"in virtual host {self.vhost.name!r}"
            )

    def require_tap(self, exchange: str, key: str) -> None:
        self.require("read", exchange, "exchange")
        self.require_key("read", exchange, key)
        if self.imported:
            # In RabbitMQ this takes a queue of one's own to bind.
            for right in ("configure", "write", "read"):
                self.require(right, GENERATED_NAME, "channel")

    def require_sending_by_name(self) -> None:
        """In RabbitMQ, write permission for a queue only lets a user bind it."""
        if self.imported:
            self.require("write", DEFAULT_EXCHANGE, "exchange")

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

    def require_send(self, exchange: str, key: str, *, amqp: bool = False) -> None:
        """To `amqp` senders, an exchange that was declared as `channel` or `broadcast` is one like any other."""
        if exchange not in NAMING_EXCHANGES or (amqp and self._is_redeclared(exchange)):
            self.require("write", exchange, "exchange")
            self.require_key("write", exchange, key)
        elif exchange or not self.may("write", DEFAULT_EXCHANGE):
            if exchange != "broadcast":
                self.require_sending_by_name()
            self.require("write", key, "broadcast" if exchange == "broadcast" else "channel")

    def require_route(self, route: Route, exchange: str) -> None:
        """Check what handlers named with no binding. A binding was checked when it was made."""
        for name in route.exchanges:
            if name not in NAMING_EXCHANGES:
                self.require("write", name, "exchange")
                self.require_key("write", name, None)
        for target in route.targets:
            if not target.named:
                continue
            if not target.live:
                self.require_sending_by_name()
            if exchange or not self.may("write", DEFAULT_EXCHANGE):
                self.require("write", target.name, "broadcast" if target.live else "channel")
            if target.create and not target.live and target.name not in self.vhost.channels:
                self.require("configure", target.name, "channel")

    def require_look(self, exchange: str) -> None:
        """Seeing an exchange's bindings is reading from it."""
        if exchange in NAMING_EXCHANGES:
            return
        if not self.sees(exchange):
            raise AccessDenied(f"user {self.user!r} has no read permission for an exchange on the message's path")
        self.require("read", exchange, "exchange")

    def require_reply_to(self, name: str) -> None:
        """A sender must not make a more trusted replier write to a channel that is none of its business."""
        if name in self.vhost.channels and not self.may_use("read", name):
            self.require("write", name, "channel")

    def _is_redeclared(self, exchange: str) -> bool:
        record = self.vhost.exchange(exchange)
        return bool(exchange and record and record.handler != exchange)

    def _pattern(self, right: Right) -> str:
        grant = self.vhost.grants.get(self.user)
        return getattr(grant, right) if grant else ""
