"""What a plugin is, and what it is given. docs/plugins.md has examples."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zope.interface import Attribute, Interface

from redmq_server.model.address import Address
from redmq_server.model.destinations import Binding, Destination, WithMessage
from redmq_server.model.message import Message

__all__ = ["Binding", "ICommand", "IRoute", "IRouteHooks", "IRouter", "IStartable", "NearMiss", "Result"]

# What `route` returns: each address that receivers should see, with the destinations that get it.
Result = Mapping[Any, Iterable[Destination | WithMessage]]
# What `explain` gives: a binding that did not match, or None for a remark on the message itself, and the reason.
NearMiss = tuple[Binding | None, str]


class IRoute(Interface):
    """A handler: it decides where a message goes. Its class name is its name.

    The broker makes one instance for each virtual host, with no arguments, and a second where the first has taps:
    that one is shown the taps as its only bindings. Each has these attributes, already within `__init__`:

    - `self.router`, an `IRouter`;
    - `self.redis`, a blocking redis-py client, and `self.async_redis`, an asyncio one.

    Only `route` is required. The hooks of `IRouteHooks` and `IStartable` are optional.
    """

    def route(address: Address, message: Message) -> Result:
        """Map addresses to lists of `Channel`, `Broadcast` or `Exchange`. `{}` means unroutable.

        It may be a plain method, which runs in threads and may block, or `async`. It may run more than once for a
        message, or with no send at all, so it should change nothing. It raises `Reject` to refuse the message.
        """


class IRouteHooks(Interface):
    """What a handler may add, one by one. These are plain methods that run on the reactor, so they do no I/O."""

    def check_exchange(name: str, arguments: Mapping[str, Any]) -> None:
        """Raise `ValueError` to refuse an exchange that is being declared with this handler."""

    def check_binding(binding: Binding) -> None:
        """Raise `ValueError` to refuse a binding that is being made."""

    def binding_added(binding: Binding) -> None:
        """A binding exists: it was made on this broker or another, or was loaded at start-up."""

    def binding_removed(binding: Binding) -> None:
        """A binding that `binding_added` took is gone."""

    def explain(address: Address, message: Message) -> Iterable[NearMiss]:
        """Give the bindings that nearly matched, nearest first, each with the reason why it did not."""


class IStartable(Interface):
    """What a handler or a command may add. Each is `async`, or a plain method, which runs in a thread and may block."""

    def start() -> None:
        """Open what the instance needs. It serves only after this, and at a reload, before the old one stops."""

    def stop() -> None:
        """Close what `start` opened. The instance's last call has ended."""


class IRouter(Interface):
    """A plugin's `self.router`: the topology of one virtual host. It is safe to use from any thread."""

    vhost = Attribute("The name of the virtual host.")

    def bindings(exchange: str) -> Sequence[Binding]:
        """The exchange's bindings as they are now, each with `.key`, `.arguments` and `.destination`."""

    def arguments(exchange: str) -> Mapping[str, Any]:
        """The arguments that the exchange was declared with."""


class ICommand(Interface):
    """A command of the native protocol. Its class name, in upper case, is its name.

    As with a handler, each virtual host has its own instance, with `self.router`, `self.redis` and
    `self.async_redis`. With `binary = True` on the class, its arguments are bytes rather than text.
    """

    def run(connection: Any, *args: Any) -> Any:
        """Return the reply, or raise a `RedMQError`. It may be a plain method, which may block, or `async`.

        A reply is None, a boolean, a number, text, bytes, or a list or dict of those. `connection` has `.user`,
        `.vhost` and `.address`, and `.call(name, *args)`, which runs another command with the caller's permissions.
        """
