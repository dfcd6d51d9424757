"""Users, virtual hosts, policies, limits and definitions files."""

from collections.abc import Iterable, Mapping
from typing import Any

from redmq_client.admin.base import Commands, Listing, named
from redmq_client.core.operation import Op, operation
from redmq_client.outgoing import exact_json
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.wire import Argument


class AccessCommands(Commands):
    @operation
    def users(self) -> Op[Listing]:
        return self._json(b"USERS")

    @operation
    def add_user(self, name: str, password: str, *, administrator: bool = False, tags: Iterable[str] = ()) -> Op[None]:
        every = _tags(tags) + ["administrator"] * bool(administrator)
        yield from self._connection.calls.ask(b"ADDUSER", name, password, *every, repeatable=False)

    @operation
    def set_tags(self, name: str, tags: Iterable[str]) -> Op[None]:
        """Replace a user's tags, such as `monitoring` and `administrator`."""
        yield from self._connection.calls.ask(b"REDMQ.SETTAGS", name, *_tags(tags))

    @operation
    def set_password(self, name: str, password: str, *, close_connections: bool = False) -> Op[int]:
        """Returns how many other connections, on all brokers, logged in with an earlier password."""
        return self._connection.calls.ask(b"PASSWD", name, password, b"CLOSE" if close_connections else b"KEEP")

    @operation
    def grant(self, user: str, vhost: str = "/", *, configure: str = "", write: str = "", read: str = "") -> Op[None]:
        """Set a user's patterns for a virtual host. An empty one allows nothing."""
        yield from self._connection.calls.ask(b"GRANT", user, vhost, configure, write, read)

    @operation
    def revoke(self, user: str, vhost: str = "/") -> Op[None]:
        """Take away a user's access to a virtual host."""
        yield from self._connection.calls.ask(b"REVOKE", user, vhost, repeatable=False)

    @operation
    def grant_topic(self, user: str, exchange: str, vhost: str = "/", *, write: str = "", read: str = "") -> Op[None]:
        """Limit the keys that a user may send with, and bind with, on a topic exchange."""
        yield from self._connection.calls.ask(b"REDMQ.GRANTTOPIC", user, vhost, exchange, write, read)

    @operation
    def revoke_topic(self, user: str, exchange: str | None = None, vhost: str = "/") -> Op[None]:
        """Lift the limit of `grant_topic`, on one exchange or on all."""
        words = [] if exchange is None else [exchange]
        yield from self._connection.calls.ask(b"REDMQ.REVOKETOPIC", user, vhost, *words, repeatable=False)

    @operation
    def delete_user(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"DELUSER", name, repeatable=False)

    @operation
    def vhosts(self) -> Op[Listing]:
        return self._json(b"VHOSTS")

    @operation
    def add_vhost(
        self,
        name: str,
        *,
        description: str | None = None,
        tags: Iterable[str] | None = None,
        default_queue_type: str | None = None,
    ) -> Op[None]:
        """Add a virtual host, or change the settings that are given on one that exists."""
        settings = _settings(description, tags, default_queue_type)
        yield from self._connection.calls.ask(b"ADDVHOST", name, *settings, repeatable=False)

    @operation
    def delete_vhost(self, name: str) -> Op[None]:
        yield from self._connection.calls.ask(b"DELVHOST", name, repeatable=False)

    @operation
    def policies(self, vhost: str | None = None) -> Op[Listing]:
        """Operator policies included. Here and below, `vhost` defaults to the one in the client's URL."""
        return self._json(b"REDMQ.POLICIES", *named(vhost=vhost))

    @operation
    def set_policy(
        self,
        name: str,
        pattern: str,
        definition: Mapping[str, Any],
        *,
        vhost: str | None = None,
        apply_to: str = "all",
        priority: int = 0,
        operator: bool = False,
    ) -> Op[None]:
        """Give the `definition`, in RabbitMQ's keys, to what has a name that `pattern` matches."""
        words = spell_policy(name, pattern, definition, vhost, apply_to, priority, operator)
        yield from self._connection.calls.ask(b"REDMQ.SETPOLICY", *words)

    @operation
    def delete_policy(self, name: str, *, vhost: str | None = None, operator: bool = False) -> Op[None]:
        options = named(vhost=vhost, operator=int(operator))
        yield from self._connection.calls.ask(b"REDMQ.DELPOLICY", name, *options, repeatable=False)

    @operation
    def set_limit(self, name: str, value: int, *, vhost: str | None = None, user: str | None = None) -> Op[None]:
        """`max-connections` or `max-queues` for a virtual host; `max-connections` or `max-channels` for a user."""
        yield from self._connection.calls.ask(b"REDMQ.SETLIMIT", *_holder(vhost, user), name, value)

    @operation
    def clear_limit(self, name: str, *, vhost: str | None = None, user: str | None = None) -> Op[None]:
        yield from self._connection.calls.ask(b"REDMQ.DELLIMIT", *_holder(vhost, user), name, repeatable=False)

    @operation
    def import_definitions(self, data: bytes, dry_run: bool = False) -> Op[dict[str, Any]]:
        """Apply the bytes of a RabbitMQ definitions file, and return a report."""
        return self._json(b"IMPORT", data, *([b"DRYRUN"] if dry_run else []))

    @operation
    def export_definitions(self, vhost: str | None = None) -> Op[dict[str, Any]]:
        return self._json(b"EXPORT", *([] if vhost is None else [vhost]))


def spell_policy(
    name: str,
    pattern: str,
    definition: Mapping[str, Any],
    vhost: str | None = None,
    apply_to: str = "all",
    priority: int = 0,
    operator: bool = False,
) -> list[Argument]:
    options = named(vhost=vhost, applyto=apply_to, priority=priority, operator=int(operator))
    return [name, pattern, exact_json(dict(definition), "policy's definition"), *options]


def _tags(tags: Iterable[str]) -> list[str]:
    return [tags] if isinstance(tags, str) else list(tags)


def _settings(description: str | None, tags: Iterable[str] | None, default_queue_type: str | None) -> list[Argument]:
    joined = None if tags is None else ",".join(_tags(tags))
    return named(description=description, tags=joined, queuetype=default_queue_type)


def _holder(vhost: str | None, user: str | None) -> list[Argument]:
    if (vhost is None) == (user is None):
        raise Invalid("a limit is on either a vhost= or a user=")
    return named(vhost=vhost, user=user)
