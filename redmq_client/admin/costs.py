"""Asking what a call would cost or break, before making it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from redmq_client.admin.access import spell_policy
from redmq_client.admin.base import Commands, Row, named
from redmq_client.core.operation import Op, operation
from redmq_client.outgoing import exact_json
from redmq_client.protocol.errors import Invalid
from redmq_client.protocol.wire import Argument

Action = Literal["purge", "delete_channel", "delete_exchange", "delete_vhost", "channel", "set_policy", "delete_policy"]


def _declare(name: str, **options: Any) -> list[Argument]:
    plain = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
    return [b"DECLARE", name, b"OPTIONS", exact_json(plain, "channel options")]


def _delete_policy(name: str, *, vhost: str | None = None, operator: bool = False) -> list[Argument]:
    return [b"DELPOLICY", name, *named(vhost=vhost, operator=int(operator))]


_COMMANDS: Mapping[str, Callable[..., list[Argument]]] = {
    "purge": lambda channel: [b"PURGE", channel],
    "delete_channel": lambda channel: [b"DELETE", channel],
    "delete_exchange": lambda name: [b"DELEXCHANGE", name],
    "delete_vhost": lambda name: [b"DELVHOST", name],
    "channel": _declare,
    "set_policy": lambda *arguments, **options: [b"SETPOLICY", *spell_policy(*arguments, **options)],
    "delete_policy": _delete_policy,
}


class CostCommands(Commands):
    @operation
    def cost(self, action: Action, *arguments: Any, **options: Any) -> Op[Row]:
        """What the method named `action` would drop, delete or break if it were called with these arguments."""
        if action not in _COMMANDS:
            raise Invalid(f"the action is one of {', '.join(_COMMANDS)}, not {action!r:.40}")
        return self._json(b"REDMQ.COST", *_COMMANDS[action](*arguments, **options))
