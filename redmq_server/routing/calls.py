"""One call of a handler's `route`, and the reading of what it returns."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from redmq_client.protocol.errors import Invalid
from redmq_server.model.address import Address
from redmq_server.model.destinations import Destination, Pick
from redmq_server.model.message import Message
from redmq_server.model.records import BindingRecord

# Far above any real fan-out. It ends a generator that would never stop.
MAX_DESTINATIONS = 1_000_000

# A result as a plain value, in order. Its names are not checked yet.
Choice = tuple[Pick, ...]


class Fault(Exception):
    """A handler broke a rule. The text completes "the handler x ..."."""


def too_slow(seconds: float) -> Fault:
    return Fault(f"took over {seconds:g} s")


class Call(Struct, eq=False):
    """Running it sets `choice` or `error`. An error counts even if a late result follows it."""

    route: Callable[[Address, Message], Any]
    address: Address
    message: Message
    # If this is a list, it is given the bindings whose destinations were returned.
    matched: list[BindingRecord] | None = None
    choice: Choice = ()
    error: BaseException | None = None
    started: float = 0.0
    seconds: float = 0.0
    done: bool = False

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

    def fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error

    def _read(self, result: Any) -> None:
        # Nearly every result is {address: [destinations]}, which needs no closer look.
        if type(result) is dict and len(result) == 1 and self.matched is None:
            found = result.get(self.address)
            if type(found) is list:
                if len(found) == 1 and isinstance(found[0], Destination):
                    self.choice = (found[0].pick,)
                    return
                self.choice = tuple([each.pick for each in found if isinstance(each, Destination)])
                if len(self.choice) == len(found):
                    return
        self.choice = _choice(result, self.address, self.matched)


def _choice(result: object, asked: Address, matched: list[BindingRecord] | None) -> Choice:
    if not isinstance(result, Mapping):
        if inspect.iscoroutine(result):
            result.close()
        raise Fault(f"returned {_kind(result)}, not a dict of addresses to lists of destinations")
    picks: list[Pick] = []
    for address, destinations in result.items():
        shown = None if address == asked else _parts(address, asked)
        if isinstance(destinations, str | bytes) or not isinstance(destinations, Iterable):
            raise Fault(f"returned {_kind(destinations)} where a list of destinations belongs")
        for destination in islice(destinations, MAX_DESTINATIONS + 1):
            if not isinstance(destination, Destination):
                raise Fault(f"returned {_kind(destination)} where a Channel, Broadcast or Exchange belongs")
            pick = destination.pick
            picks.append(pick if shown is None else (*pick[:4], shown))
            if matched is not None and pick[2] == "bound":
                matched.append(destination.record)
        if len(picks) > MAX_DESTINATIONS:
            raise Fault(f"returned over {MAX_DESTINATIONS:,} destinations")
    return tuple(picks)


def _parts(address: Any, asked: Address) -> tuple[str, str] | None:
    try:
        parsed = Address(address)
    except Invalid as error:
        raise Fault(f"returned a bad address: {error}") from None
    parts = (str.__str__(parsed.exchange), str.__str__(parsed.key))
    return None if parts == (asked.exchange, asked.key) else parts


def _kind(value: object) -> str:
    # The value itself is not shown: it may be a secret that the handler looked up.
    return "None" if value is None else f"a value of type {type(value).__name__}"
