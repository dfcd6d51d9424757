"""Every binding whose arguments match the message's headers, by value and by kind."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from msgspec.msgpack import Ext

from redmq_server import Address, Message, router
from redmq_server.interfaces import Binding, NearMiss, Result
from redmq_server.model.message import unchecked_headers
from redmq_server.routing.multimap import MultiMap
from redmq_server.routing.near_misses import distance, quote, value_parts

MODES = ("all", "any", "all-with-x", "any-with-x")
MAX_BINDINGS_COMPARED = 200

# A header's name and comparable value. A binding's null is the name alone, and the empty fact is always true.
Fact = tuple[Hashable, ...]


class Rule(NamedTuple):
    needs_all: bool
    facts: tuple[Fact, ...]
    # The facts under which the index holds it. A message that matches has at least one of them.
    entries: tuple[Fact, ...]


def comparable(value: Any) -> Hashable:
    """Equal only for values of one kind: Python has `1 == True`. As in RabbitMQ, 1 and 1.0 are the same number."""
    if isinstance(value, bool):
        return bool, value
    if isinstance(value, list | tuple):
        return list, tuple(map(comparable, value))
    if isinstance(value, dict):
        return dict, frozenset((name, comparable(item)) for name, item in value.items())
    if isinstance(value, Ext):
        return Ext, value.code, bytes(value.data)
    hashable: Hashable = value
    return hashable


def facts_of(headers: Mapping[str, Any]) -> dict[Fact, None]:
    facts: dict[Fact, None] = {(): None}
    for name, value in headers.items():
        facts[name,] = facts[name, comparable(value)] = None
    return facts


class Rules:
    """One exchange's bindings, indexed so that a message meets only those that share a fact with it."""

    def __init__(self) -> None:
        self.rules: dict[Binding, Rule] = {}
        self.index: MultiMap[Fact, Binding] = MultiMap()

    def add(self, binding: Binding) -> None:
        mode = binding.arguments.get("x-match", "all")
        facts: tuple[Fact, ...] = tuple(
            (name,) if value is None else (name, comparable(value))
            for name, value in binding.arguments.items()
            if name != "x-match" and (mode.endswith("-with-x") or not name.startswith("x-"))
        )
        needs_all = mode.startswith("all")
        entries = (min(facts, key=lambda fact: len(self.index.get(fact, ())), default=()),) if needs_all else facts
        self.rules[binding] = Rule(needs_all, facts, entries)
        for fact in entries:
            self.index.add(fact, binding)

    def remove(self, binding: Binding) -> None:
        for fact in self.rules.pop(binding).entries:
            self.index.discard(fact, binding)

    def candidates(self, facts: dict[Fact, None]) -> Iterator[Binding]:
        return chain.from_iterable([self.index[fact] for fact in facts if fact in self.index])

    def matches(self, binding: Binding, facts: dict[Fact, None]) -> bool:
        rule = self.rules[binding]
        return (all if rule.needs_all else any)(map(facts.__contains__, rule.facts))


@router.route(cache=True, bindings="each", ignores_key=True)
class headers:
    def __init__(self) -> None:
        self._exchanges: dict[str, Rules] = {}

    def check_binding(self, binding: Binding) -> None:
        mode = binding.arguments.get("x-match", "all")
        if mode not in MODES:
            raise ValueError(f"x-match must be one of {', '.join(MODES)}, not {mode!r:.60}")

    def binding_added(self, binding: Binding) -> None:
        self._exchanges.setdefault(binding.exchange, Rules()).add(binding)

    def binding_removed(self, binding: Binding) -> None:
        rules = self._exchanges[binding.exchange]
        rules.remove(binding)
        if not rules.rules:
            del self._exchanges[binding.exchange]

    def route(self, address: Address, message: Message) -> Result:
        rules = self._exchanges.get(address.exchange)
        if rules is None:
            return {}
        facts = facts_of(unchecked_headers(message))
        return {address: [binding.destination for binding in rules.candidates(facts) if rules.matches(binding, facts)]}

    def explain(self, address: Address, message: Message) -> Iterator[NearMiss]:
        rules = self._exchanges.get(address.exchange, Rules())
        facts = facts_of(message.headers)
        misses = []
        for binding in dict.fromkeys(islice(chain(rules.candidates(facts), rules.rules), MAX_BINDINGS_COMPARED)):
            if not rules.matches(binding, facts):
                rule = rules.rules[binding]
                unmet = [str(fact[0]) for fact in rule.facts if fact not in facts]
                faults = [_fault(name, binding.arguments[name], message.headers) for name in unmet]
                cost, reason = min(faults, default=(2.0, "the binding wants any of its headers, and names none"))
                misses.append((sum(cost for cost, _ in faults) if rule.needs_all else cost, binding, reason))
        for _, binding, reason in sorted(misses, key=lambda miss: miss[0]):
            yield binding, reason


def _fault(name: str, wanted: Any, headers: Mapping[str, Any]) -> tuple[float, str]:
    """How far a header is from what a binding wants, and in what way."""
    wanted_kind, wanted_text = value_parts(wanted)
    wants = "it with any value" if wanted is None else f"{wanted_kind} {quote(wanted_text)}"
    if name not in headers:
        for other in islice(headers, 50):
            if other.casefold() == name.casefold():
                return 0.2, f"the message has header {quote(other)}, the binding wants {quote(name)}"
        return 1.5, f"header {quote(name)} is missing, the binding wants {wants}"
    kind, text = value_parts(headers[name])
    has = f"header {quote(name)} is {kind} {quote(text)}"
    if text == wanted_text and kind != wanted_kind:
        return 0.1, f"{has}, the binding wants {wanted_kind}"
    return distance(text, wanted_text), f"{has}, the binding wants {wants}"
