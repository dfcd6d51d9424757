"""A dead letter as it goes on, and the routes that are pinned for a page of them."""

from typing import Self

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from redmq_client.protocol.envelope import Content, Death, Element, Kind
from redmq_server.model.sending import Changed, Copy, Route, Target
from redmq_server.store.browse import DeadLetter
from redmq_server.topology.vhost import Vhost

MAX_DEATHS = 32

# An exchange and a key. A key of None keeps the letter's own.
DeadLetterAddress = tuple[str, str | None] | None


class PinnedRoute(Struct, frozen=True, omit_defaults=True):
    # Each with its channel's generation, so that a later channel of the same name is not taken for it.
    targets: tuple[tuple[Target, int], ...] = ()
    taps: tuple[Target, ...] = ()
    # Some channel has the letter already, and these are the ones that were full.
    stored: bool = False
    # It leads only back to where the letter has died, so waiting would not help.
    loops: bool = False
    # The body, kind and headers of each copy that handlers changed.
    copies: tuple[tuple[bytes, Kind, bytes], ...] = ()

    @classmethod
    def of(cls, route: Route, content: Content, vhost: Vhost, changed: Changed | None = None) -> Self:
        """As in RabbitMQ, a letter may not return to a channel that it died in, unless a reader rejected it since."""
        visited = set()
        for death in content.deaths:
            if death.reason == "rejected":
                break
            visited.add(death.channel)
        onward = [target for target in route.targets if target.live or target.name not in visited]
        targets = tuple((target._replace(create=False), _generation(vhost, target)) for target in onward)
        copies = tuple((each.body, each.kind, bytes(each.headers)) for each in changed.copies) if changed else ()
        return cls(targets, route.taps, loops=bool(route.targets) and not onward, copies=copies)

    def route(self, vhost: Vhost) -> Route:
        """Less the channels that have been deleted since."""
        return Route(
            tuple(each for each, generation in self.targets if _generation(vhost, each) == generation), self.taps
        )

    def with_copies(self, route: Route) -> Route | Changed:
        copies = tuple(Copy(body, kind, Raw(headers)) for body, kind, headers in self.copies)
        return Changed(route, copies) if copies and route.targets + route.taps else route

    def only(self, channels: list[str]) -> "PinnedRoute":
        targets = tuple(pair for pair in self.targets if pair[0].name in channels and not pair[0].live)
        return PinnedRoute(targets, stored=True, copies=self.copies)


class PinnedPage(Struct, omit_defaults=True):
    """Where the first letters of an outbox go. Redis keeps it until they have gone, for any broker to follow."""

    address: DeadLetterAddress
    # Whether a letter that its address does not take waits for it.
    waits: bool
    routes: list[PinnedRoute]
    # For each letter, the place of its route in `routes`.
    letters: list[int]

    @classmethod
    def of(cls, address: DeadLetterAddress, waits: bool, routes: list[PinnedRoute]) -> Self:
        places = {route: at for at, route in enumerate(dict.fromkeys(routes))}
        return cls(address, waits, list(places), [places[route] for route in routes])

    @classmethod
    def decode(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def _generation(vhost: Vhost, target: Target) -> int:
    record = None if target.live else vhost.channels.get(target.name)
    return record.generation if record else 0


def readdress(letter: DeadLetter, channel: str, address: DeadLetterAddress) -> Element:
    """The element with its death recorded, under its new address, and with no TTL to expire by again."""
    cause, element = letter
    content = element.content
    keys, time = (content.key, *content.cc), cause.time / 1000
    death = Death(channel, cause.reason, content.exchange, keys, time, element.failures, cause.error, ttl=content.ttl)
    first = content.first_death or death
    others = []
    for earlier in content.deaths:
        if (earlier.channel, earlier.reason) == (channel, cause.reason):
            death = replace(earlier, time=time, attempts=death.attempts, error=death.error, count=earlier.count + 1)
            death = replace(death, last_exchange=None if content.exchange == earlier.exchange else content.exchange)
        else:
            others.append(replace(earlier, traceback=None))
    # Only the latest death keeps its traceback, which bounds what a letter can grow to.
    deaths = (replace(death, traceback=cause.traceback), *others)[:MAX_DEATHS]
    content = replace(content, ttl=None, deaths=deaths, first_death=first)
    if address:
        content.exchange = address[0]
        if address[1] is not None:
            content.key, content.cc, content.bcc = address[1], (), ()
    return replace(element, content=content)
