"""A part of a batch in one commit: its routes turned into an append for each queue, and their results into outcomes."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import msgspec

from redmq_client.protocol.envelope import Extras
from redmq_client.protocol.errors import Full, Unavailable
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.commit.roles import WriteBatch
from redmq_server.broker.publish.batch import CLOSED, KEEP, OVERHEAD_BYTES, Batch
from redmq_server.broker.publish.parts import Part
from redmq_server.broker.queues.base import LeftOut, Queue
from redmq_server.broker.queues.table import Queues
from redmq_server.model.records import UNROUTABLE
from redmq_server.model.sending import Outcome, Receipt, Route, Target
from redmq_server.model.stats import Counters
from redmq_server.store.ops import Append, MessageOptions, milliseconds
from redmq_server.store.results import Unstored
from redmq_server.tasks import Countdown

COMMIT_FAILED = Unavailable("the commit failed, and the broker's log has the cause")
OUT_OF_TURN = Unavailable("this send was repeated after later ones were stored, so it was not stored everywhere")
_NO_OPTIONS = MessageOptions()
# Stands for every broadcast among the names of channels, none of which is empty.
_BROADCASTS = ""

# Places among the staged sends, ascending.
Picks = Sequence[int]
# For each send that was not simply stored everywhere, the channels that differ and why.
Exceptions = defaultdict[int, dict[str, Unstored]]


class PlainSends:
    """A whole batch that goes to one channel, with nothing special about any send. Most batches are like that."""

    __slots__ = ("_answers", "_batch", "_left_out", "_queue")

    def __init__(self, write: WriteBatch, batch: Batch, queue: Queue, answers: Countdown) -> None:
        self._batch, self._queue, self._answers = batch, queue, answers
        origin, first, repeats, answered = batch.numbering
        elements = batch.elements(0, count := len(batch.sends), write.time)
        append = Append(count, first, first + count - 1, answered, batch.body_bytes, max(map(len, elements)))
        append.sender = f"sender:{origin.hex()}" if repeats else None
        append.grouped, append.gapless, append.keeps_refused = batch.grouped, batch.gapless, batch.keeps_refused
        if batch.only_copies:
            append.bytes = sum([len(copy.body) for copy in batch.only_copies])
        answers.add()
        queue.add(append, elements, self._answered)

    def _answered(self, left_out: LeftOut) -> None:
        self._left_out = left_out
        self._answers.done()

    def finish(self, counters: Counters) -> None:
        batch, route = self._batch, cast(list[Route], self._batch.routes)[0]
        batch.outcomes = [1] * len(batch.sends)
        counters.stored += len(batch.sends) - len(self._left_out)
        for at, why in self._left_out:
            batch.outcomes[at] = outcome_of(route, {route.targets[0].name: why}, ())
        if self._left_out:
            _reroute_if_closed(batch, batch.outcomes, [self._queue])


class StagedSends:
    """Any part of any batch."""

    def __init__(
        self, write: WriteBatch, batch: Batch, part: Part, queues: Queues, capacity: Capacity, answers: Countdown
    ) -> None:
        self._time = write.time
        self._answers = answers
        self._batch = batch
        self._part = part
        self._queues = queues
        self._capacity = capacity
        self._start = start = len(batch.outcomes)
        sends = batch.sends[start : part.stop]
        self._routes = cast(list[Route], batch.routes)[start : part.stop]
        self._elements = batch.elements(start, part.stop, write.time)
        self._sizes = [len(send.body) for send in sends]
        self._largest = max(map(len, self._elements))
        self._options = [_options(send.extras) for send in sends] if batch.has_options else None
        # The elements that differ from those, which many targets may share.
        self._others: dict[tuple[int, tuple[str, str] | None, int], bytes] = {}
        self._copies: dict[int, tuple[list[bytes], int]] = {}
        self._reached: list[Queue] = []
        self._exceptions: Exceptions = defaultdict(dict)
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
            for target in route.targets + route.taps if self._part.targets is None else self._part.targets:
                if target.live:
                    live += ((at, target) for at in picks)
                else:
                    by_channel[target.name].append((picks, target))
        for name, shares in by_channel.items():
            self._pack_channel(name, shares)
        if live:
            live.sort(key=lambda copy: copy[0])
            queue, own = self._queues.broadcasts, [self._element(at, target) for at, target in live]
            append = self._add(queue, _BROADCASTS, [at for at, _ in live], own)
            append.broadcasts = [queue.pubsub_name(self._batch.vhost.name, target.name) for _, target in live]

    def _pack_channel(self, name: str, shares: list[tuple[Picks, Target]]) -> None:
        vhost, own, size = self._batch.vhost, None, None
        picks = shares[0][0] if len(shares) == 1 else sorted(itertools.chain.from_iterable(p for p, _ in shares))
        if name not in vhost.channels:
            for at in picks:
                self._exceptions[at][name] = Unstored.CLOSED
            return
        if len(self._by_route) == 1 and (only := shares[0][1]).copy and not only.address:
            own, size = self._copies_of_all(only.copy)
        elif any(target.address or target.copy for _, target in shares):
            targets = {at: target for places, target in shares for at in places}
            own = [self._element(at, targets[at]) for at in picks]
            copies = [(at, self._batch.copy_for(self._start + at, targets[at])) for at in picks]
            size = sum([len(copy.body) if copy else self._sizes[at] for at, copy in copies])
        append = self._add(self._queues.open_any(vhost, name), name, picks, own, size)
        if self._options and name != UNROUTABLE:
            append.options = [self._options[at] for at in picks]
        self._capacity.charge(vhost.name, name, append.bytes + OVERHEAD_BYTES * append.count)

    def _copies_of_all(self, number: int) -> tuple[list[bytes], int]:
        """Where the sends share a route, the elements of the same copy of each, and the bytes of their bodies."""
        if number not in self._copies:
            batch, start = self._batch, self._start
            copies = [batch.changed[at].copies[number - 1] for at in range(start, self._part.stop)]
            size = sum([len(copy.body) for copy in copies])
            self._copies[number] = batch.encode_copies(start, copies, self._time), size
        return self._copies[number]

    def _element(self, at: int, target: Target) -> bytes:
        if target.address is None and not target.copy:
            return self._elements[at]
        if (element := self._others.get(which := (at, target.address, target.copy))) is None:
            batch, at = self._batch, self._start + at
            element = self._others[which] = batch.element(at, self._time, target.address, batch.copy_for(at, target))
        return element

    def _add(self, queue: Queue, name: str, picks: Picks, own: list[bytes] | None, size: int | None = None) -> Append:
        """An append of the staged elements at `picks`, or of its `own` in their place, with bodies of `size`."""
        batch, numbering = self._batch, self._batch.numbering
        base = numbering.first + self._start
        append = Append(len(picks), base, base + picks[-1], numbering.answered, 0, self._largest)
        if own:
            append.largest = max(map(len, own))
        if own is None and len(picks) == len(self._elements):
            append.bytes, own = sum(self._sizes), self._elements
        else:
            append.bytes = sum(map(self._sizes.__getitem__, picks)) if size is None else size
            append.picks = msgspec.json.encode(list(picks)).decode()
            own = own or list(map(self._elements.__getitem__, picks))
        # Broadcasts share one record for each sender, which could not tell apart the parts of a split send.
        if numbering.repeats and not (name == _BROADCASTS and self._part.targets is not None):
            append.sender = f"sender:{numbering.origin.hex()}"
        append.dead_letters, append.force = batch.dead_letters or batch.remembered, batch.overfills
        append.grouped, append.gapless, append.keeps_refused = batch.grouped, batch.gapless, batch.keeps_refused
        append.hands_over = batch.hands_over
        self._answers.add()
        queue.add(append, own, functools.partial(self._answered, name, picks))
        self._reached.append(queue)
        return append

    def finish(self, counters: Counters) -> None:
        """Give the batch the outcomes of the sends that are now done."""
        batch, start = self._batch, self._start
        if self._part.targets is not None and not self._has_reached_all():
            return
        routed: dict[Route, Outcome] = {route: len(_channels(route)) for route in self._by_route}
        outcomes = list(map(routed.__getitem__, self._routes))
        for route, picks in self._by_route.items():
            counters.stored += len(_channels(route)) * len(picks)
            if KEEP in route.targets:
                counters.unroutable += len(picks)
        for at, names in batch.created.items():
            if 0 <= at - start < len(outcomes):
                outcomes[at - start] = Receipt(len(_channels(self._routes[at - start])), names)
        for at, reasons in self._exceptions.items():
            counters.stored -= len(reasons.keys() - {_BROADCASTS, KEEP.name})
            outcomes[at] = outcome_of(self._routes[at], reasons, batch.created.get(start + at, ()))
        for at, outcome in batch.decided.items():
            if 0 <= at - start < len(outcomes):
                outcomes[at - start] = outcome
        batch.outcomes += outcomes
        if self._exceptions:
            _reroute_if_closed(batch, outcomes, self._reached)

    def _answered(self, name: str, picks: Picks, left_out: LeftOut) -> None:
        for at, why in left_out:
            # An outbox's refusals stand, so one of its numbers can be overtaken only by having been refused.
            refused = why is Unstored.OVERTAKEN and self._batch.dead_letters
            self._exceptions[picks[at]][name] = Unstored.FULL if refused else why
        self._answers.done()

    def _has_reached_all(self) -> bool:
        """Note how far a split send has come. Once that is all the way, it ends as if it had been staged whole."""
        batch, route = self._batch, self._routes[0]
        for target in self._part.targets or ():
            name = _BROADCASTS if target.live else target.name
            batch.reached[target.name, target.live] = self._exceptions[0].get(name)
        if any((target.name, target.live) not in batch.reached for target in route.targets + route.taps):
            return False
        reasons = {_BROADCASTS if live else name: why for (name, live), why in batch.reached.items() if why}
        self._exceptions, batch.reached = defaultdict(dict, {0: reasons} if reasons else {}), {}
        return True


def stage(
    write: WriteBatch, batch: Batch, part: Part, queues: Queues, capacity: Capacity, answers: Countdown
) -> PlainSends | StagedSends:
    """Put a part of a batch on its queues. `answers` counts down as they answer."""
    name = batch.only_channel
    whole = part.stop == len(batch.sends) and not (batch.outcomes or batch.decided or capacity.sizes is not None)
    if whole and name in batch.vhost.channels:
        return PlainSends(write, batch, queues.open_any(batch.vhost, name), answers)
    return StagedSends(write, batch, part, queues, capacity, answers)


def _reroute_if_closed(batch: Batch, outcomes: list[Outcome], queues: list[Queue]) -> None:
    if batch.may_reroute and any(outcome is CLOSED for outcome in outcomes):
        batch.deletions = [queue.deletion for queue in queues if queue.deletion]
        # Those behind must not pass the sends that are routed again.
        batch.outcomes += [batch.earlier.get(at, CLOSED) for at in range(len(batch.outcomes), len(batch.sends))]


def _channels(route: Route) -> list[str]:
    return [target.name for target in route.targets if not target.live and target is not KEEP]


def outcome_of(route: Route, reasons: dict[str, Unstored], created: tuple[str, ...]) -> Outcome:
    if Unstored.FAILED in reasons.values():
        return COMMIT_FAILED
    if Unstored.OVERTAKEN in reasons.values():
        return OUT_OF_TURN
    if all(not target.live and reasons.get(target.name) is Unstored.CLOSED for target in route.targets):
        return CLOSED
    # A channel that was being deleted counts as gone before the send came.
    channels = [name for name in _channels(route) if reasons.get(name) is not Unstored.CLOSED]
    if refused := [name for name, why in reasons.items() if why is Unstored.FULL]:
        stored = [name for name in channels if reasons.get(name) is not Unstored.FULL]
        text = f"full, so not stored in {', '.join(map(repr, refused[:10]))}"
        return Full(f"{text}; stored in {', '.join(map(repr, stored[:10]))}" if stored else text, stored, refused)
    duplicate = bool(channels) and all(reasons.get(name) is Unstored.DUPLICATE for name in channels)
    return Receipt(len(channels), created, duplicate)


def _options(extras: Extras | None) -> MessageOptions:
    if extras is None:
        return _NO_OPTIONS
    ttl = None if extras.ttl is None else milliseconds(extras.ttl)
    return MessageOptions(milliseconds(extras.delay or 0), ttl, extras.dedupe, milliseconds(max(0, extras.at or 0)))
