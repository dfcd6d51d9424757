"""A batch's part in one commit: its routes turned into a parcel for each channel, and their verdicts into outcomes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import msgspec

from redmq_client.protocol.envelope import Extras
from redmq_client.protocol.errors import Full, Unavailable
from redmq_server.broker.batch import KEEP, Batch
from redmq_server.broker.broadcasts import Broadcasts
from redmq_server.broker.commit_loop import Round
from redmq_server.broker.mailbox import Mailbox
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.sending import Outcome, Receipt, Route, Target
from redmq_server.store.commit import Place
from redmq_server.store.plan import Parcel, Result, Terms, milliseconds

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

_NO_TERMS = Terms()

# Places in the shipment, ascending.
Picks = Sequence[int]


class Shipment:
    def __init__(self, broker: "Broker", current: Round, batch: Batch, stop: int) -> None:
        """Ship the sends of `batch` that have no outcome yet, up to `stop`."""
        self._broker = broker
        self._round = current
        self._batch = batch
        self._start = start = len(batch.outcomes)
        self._routes = cast(list[Route], batch.routes)[start:stop]
        self._stored = broker.lease.stamp()
        self._elements = batch.elements(start, stop, self._stored)
        self._sizes = [len(send.body) for send in batch.sends[start:stop]]
        self._largest = max(map(len, self._elements))
        self._terms = [_terms(send.extras) for send in batch.sends[start:stop]] if batch.has_terms else None
        self._block: int | None = None
        self._parcels: list[tuple[Mailbox | Broadcasts, int, Picks]] = []
        self._by_route = self._group()
        self._pack()

    def _group(self) -> dict[Route, Picks]:
        if self._routes.count(self._routes[0]) == len(self._routes):
            return {self._routes[0]: range(len(self._routes))}
        groups: defaultdict[Route, list[int]] = defaultdict(list)
        for at, route in enumerate(self._routes):
            groups[route].append(at)
        return dict(groups)

    def _pack(self) -> None:
        by_channel: defaultdict[str, list[tuple[Picks, Target]]] = defaultdict(list)
        live: list[tuple[int, Target]] = []
        for route, picks in self._by_route.items():
            for target in route.targets + route.taps:
                if target.live:
                    live += ((at, target) for at in picks)
                else:
                    by_channel[target.name].append((picks, target))
        vhost = self._batch.vhost
        for name, parts in by_channel.items():
            # A channel deleted since the routing would have had the message a moment ago, and lost it then.
            if name in vhost.channels:
                self._pack_channel(self._broker.mailboxes.open(vhost, name), parts)
        if live:
            live.sort(key=lambda copy: copy[0])
            broadcasts = self._broker.broadcasts
            parcel = self._add(broadcasts, [at for at, _ in live], [self._element(at, target) for at, target in live])
            parcel.broadcasts = [broadcasts.pubsub_name(vhost.name, target.name) for _, target in live]

    def _pack_channel(self, mailbox: Mailbox, parts: list[tuple[Picks, Target]]) -> None:
        picks = parts[0][0] if len(parts) == 1 else sorted(itertools.chain.from_iterable(p for p, _ in parts))
        own = None
        if any(target.address for _, target in parts):
            targets = {at: target for places, target in parts for at in places}
            own = [self._element(at, targets[at]) for at in picks]
        parcel = self._add(mailbox, picks, own)
        if self._terms and mailbox.record.name != UNROUTABLE:
            parcel.terms = [self._terms[at] for at in picks]

    def _element(self, at: int, target: Target) -> bytes:
        if target.address is None:
            return self._elements[at]
        return self._batch.element(self._start + at, self._stored, target.address)

    def _add(self, destination: Mailbox | Broadcasts, picks: Picks, own: list[bytes] | None) -> Parcel:
        """A parcel of the shipment's elements at `picks`, or of its `own` in their place."""
        commit, numbering = self._round.commit, self._batch.numbering
        if own is not None:
            block = commit.add_block(own)
        else:
            block = self._block = commit.add_block(self._elements) if self._block is None else self._block
        base = numbering.first + self._start
        parcel = Parcel(block, len(picks), base, base + picks[-1], numbering.answered, 0, self._largest)
        if own is None and len(picks) == len(self._elements):
            parcel.bytes = sum(self._sizes)
        else:
            parcel.bytes = sum(map(self._sizes.__getitem__, picks))
            parcel.picks, parcel.dense = msgspec.json.encode(list(picks)).decode(), own is not None
        parcel.sender = numbering.origin.hex() if numbering.repeats else None
        parcel.force = self._batch.overfills
        self._parcels.append((destination, destination.add_parcel(parcel), picks))
        self._round.participants[destination] = None
        return parcel

    def outcomes(self, results: dict[Place, Result]) -> list[Outcome]:
        batch, counters = self._batch, self._broker.counters
        routed: dict[Route, Outcome] = {route: len(_channels(route)) for route in self._by_route}
        outcomes = list(map(routed.__getitem__, self._routes))
        for route, picks in self._by_route.items():
            counters.stored += len(_channels(route)) * len(picks)
            if KEEP in route.targets:
                counters.unroutable += len(picks)
        for at, names in batch.created.items():
            if 0 <= at - self._start < len(outcomes):
                outcomes[at - self._start] = Receipt(len(_channels(self._routes[at - self._start])), names)
        for at, verdicts in self._exceptions(results).items():
            counters.stored -= len(verdicts)
            outcomes[at] = _explain(_channels(self._routes[at]), verdicts, batch.created.get(self._start + at, ()))
        for at, error in batch.refusals.items():
            if 0 <= at - self._start < len(outcomes):
                outcomes[at - self._start] = error
        return outcomes

    def _exceptions(self, results: dict[Place, Result]) -> dict[int, dict[str, str]]:
        """For each message that was not simply stored everywhere, the verdicts of the channels that differ."""
        found: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for destination, index, picks in self._parcels:
            result = results[destination.place]
            unstored = result.error or result.gone or result.stale
            verdicts = "e" * len(picks) if unstored else result.verdicts and result.verdicts[index]
            if not verdicts:
                continue
            name = destination.record.name if isinstance(destination, Mailbox) else ""
            if isinstance(destination, Mailbox) and destination.options.refuses:
                # It was refused the first time that it was sent, or a later message could not have passed it.
                verdicts = verdicts.replace("o", "f")
            for at, verdict in zip(picks, verdicts, strict=True):
                if verdict != "s":
                    found[at][name] = verdict
        return found


def _channels(route: Route) -> list[str]:
    return [target.name for target in route.targets if not target.live and target is not KEEP]


def _explain(channels: list[str], verdicts: dict[str, str], created: tuple[str, ...]) -> Outcome:
    if "e" in verdicts.values():
        return Unavailable("a channel was being replaced, or its commit failed and the broker's log has the cause")
    if "o" in verdicts.values():
        return Unavailable("this send was repeated after later ones were stored, so it was not stored everywhere")
    if refused := [name for name, verdict in verdicts.items() if verdict == "f"]:
        stored = [name for name in channels if name not in refused]
        text = f"full, so not stored in {', '.join(map(repr, refused[:10]))}"
        return Full(f"{text}; stored in {', '.join(map(repr, stored[:10]))}" if stored else text, stored, refused)
    return Receipt(len(channels), created, duplicate=len(verdicts) == len(channels))


def _terms(extras: Extras | None) -> Terms:
    if extras is None:
        return _NO_TERMS
    return Terms(
        milliseconds(extras.delay or 0), None if extras.ttl is None else milliseconds(extras.ttl), extras.dedupe
    )
