"""One call of a handler's `route`, and the reading of what it returns."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from redmq_client.protocol.errors import Invalid
from redmq_server.model.address import Address
from redmq_server.model.destinations import Destination, DestinationSpec, WithMessage
from redmq_server.model.message import Message, changed_in_place
from redmq_server.model.records import BindingRecord
from redmq_server.model.sending import Copy
from redmq_server.plugins.calls import PluginCall
from redmq_server.plugins.errors import PluginFault

# Far above any real fan-out. It ends a generator that would never stop.
MAX_DESTINATIONS = 1_000_000

# A result as a plain value, in order. Its names are not checked yet.
Decision = tuple[DestinationSpec, ...]


class RouteCall(PluginCall, eq=False):
    """Running it sets `decision` or `error`."""

    route: Callable[[Address, Message], Any]
    address: Address
    message: Message
    # If this is a list, it is given the bindings whose destinations were returned.
    matched: list[BindingRecord] | None = None
    decision: Decision = ()
    # The changed copies that the decision names by number.
    copies: tuple[Copy, ...] = ()

    def run(self) -> None:
        try:
            self._read(self.route(self.address, self.message))
        except BaseException as error:
            self.fail(error)

    async def run_async(self) -> None:
        try:
            self._read(await self.route(self.address, self.message))
        except BaseException as error:
            self.fail(error)

    def _read(self, result: Any) -> None:
        if self.message._lent:
            _require_unchanged(self.message)
        # Nearly every result is {address: [destinations]}, which needs no closer look.
        if type(result) is dict and len(result) == 1 and self.matched is None:
            found = result.get(self.address)
            if type(found) is list:
                if len(found) == 1:
                    if isinstance(only := found[0], Destination):
                        self.decision = (only.spec,)
                        return
                    changed = only.message if type(only) is WithMessage else None
                    if type(changed) is Message and changed._copy and not changed._lent:
                        kind, name, naming, key, _, _ = only.destination.spec
                        self.decision, self.copies = ((kind, name, naming, key, None, 1),), (changed._copy,)
                        return
                self.decision = tuple([each.spec for each in found if isinstance(each, Destination)])
                if len(self.decision) == len(found):
                    return
        self._read_closely(result)

    def _read_closely(self, result: object) -> None:
        if not isinstance(result, Mapping):
            if inspect.iscoroutine(result):
                result.close()
            raise PluginFault(f"returned {_kind(result)}, not a dict of addresses to lists of destinations")
        specs: list[DestinationSpec] = []
        copies: dict[Copy, int] = {}
        for address, destinations in result.items():
            shown = None if address == self.address else _parts(address, self.address)
            if type(destinations) is not list and (
                isinstance(destinations, str | bytes) or not isinstance(destinations, Iterable)
            ):
                raise PluginFault(f"returned {_kind(destinations)} where a list of destinations belongs")
            for destination in islice(destinations, MAX_DESTINATIONS + 1):
                number = 0
                if type(destination) is WithMessage:
                    if destination.message is not self.message:
                        number = copies.setdefault(_copy_of(destination.message), len(copies) + 1)
                    destination = destination.destination
                if not isinstance(destination, Destination):
                    raise PluginFault(f"returned {_kind(destination)} where a Channel, Broadcast or Exchange belongs")
                spec = destination.spec
                specs.append((*spec[:4], shown, number) if shown or number else spec)
                if self.matched is not None and spec[2] == "bound":
                    self.matched.append(destination.record)
            if len(specs) > MAX_DESTINATIONS:
                raise PluginFault(f"returned over {MAX_DESTINATIONS:,} destinations")
        self.decision, self.copies = tuple(specs), tuple(copies)


def _copy_of(message: object) -> Copy:
    if not isinstance(message, Message):
        raise PluginFault(f"gave with_message {_kind(message)}, not a message from message.replace")
    if message._lent:
        _require_unchanged(message)
    return message._copy or Copy(message._send.body, message._send.kind, message._send.headers)


def _require_unchanged(message: Message) -> None:
    """To go on would deliver what the handler meant to take out."""
    if part := changed_in_place(message):
        raise PluginFault(
            f"changed message.{part} in place, which no destination would see; "
            f"return destination.with_message(message.replace({part}=...))"
        )


def _parts(address: Any, asked: Address) -> tuple[str, str] | None:
    try:
        parsed = Address(address)
    except Invalid as error:
        raise PluginFault(f"returned a bad address: {error}") from None
    parts = (str.__str__(parsed.exchange), str.__str__(parsed.key))
    return None if parts == (asked.exchange, asked.key) else parts


def _kind(value: object) -> str:
    # The value itself is not shown: it may be a secret that the handler looked up.
    return "None" if value is None else f"a value of type {type(value).__name__}"
