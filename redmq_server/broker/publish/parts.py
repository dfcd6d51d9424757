"""How much of a routed batch goes into the next commit, given its budget and what Redis can take."""

from typing import NamedTuple, cast

from redmq_client.protocol.errors import Full, RedMQError, TooLarge, Unroutable
from redmq_client.protocol.wording import counted
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.publish.batch import OVERHEAD_BYTES, Batch
from redmq_server.model.sending import Route, Target

# A send with more copies than this takes several commits, so that it holds nobody else up.
MAX_COPIES = 2000
MAX_COPIES_BYTES = 16 * 2**20
# A transaction cannot be split, so its copies have a limit instead.
MAX_TRANSACTION_BYTES = 256 * 2**20
# An element has names beside its body and headers, and an AMQP sender's has the headers twice.
ELEMENT_MARGIN_BYTES = 2048


class Part(NamedTuple):
    """The sends from the first that has no outcome up to `stop`, whose copies take `cost` bytes."""

    stop: int
    cost: int
    # Where the part is only some copies of one send, their targets.
    targets: tuple[Target, ...] | None = None


def next_part(batch: Batch, budget: float, capacity: Capacity, *, may_wait: bool) -> Part | RedMQError:
    """At least one send, or the reason why the next must wait. One that may not wait is refused instead."""
    start, cost = len(batch.outcomes), (batch.size + batch.growth) * batch.width
    is_small = cost <= budget and batch.width <= MAX_COPIES and not start and not batch.reached
    largest = 2 * (batch.size + batch.growth) + ELEMENT_MARGIN_BYTES
    if is_small and not (batch.atomic and batch.decided) and capacity.takes_all(largest):
        return Part(len(batch.sends), cost)
    if batch.atomic:
        return _whole_transaction(batch, capacity, may_wait)
    cost = 0
    for at in range(start, len(batch.sends)):
        size, targets = _size(batch, at), _targets(batch, at)
        if at == start and batch.reached:
            targets = tuple(target for target in targets if (target.name, target.live) not in batch.reached)
        error, may_pass = _refusal(batch, at, targets, cost + size * len(targets), capacity)
        if error and may_pass and (may_wait or at > start):
            return Part(at, cost) if at > start else error
        if error:
            batch.refuse(at, _with_reached(batch, error, targets) if at == start else error)
            targets = ()
        most_bytes = min(MAX_COPIES_BYTES, capacity.broadcast_bytes()) if _is_broadcast(targets) else MAX_COPIES_BYTES
        most = max(1, min(MAX_COPIES, int(most_bytes // size)))
        if len(targets) > most or (at == start and batch.reached):
            return Part(at, cost) if at > start else Part(at + 1, size * max(1, len(targets[:most])), targets[:most])
        cost += size * max(1, len(targets))
        if cost >= budget:
            return Part(at + 1, cost)
    return Part(len(batch.sends), cost)


def _whole_transaction(batch: Batch, capacity: Capacity, may_wait: bool) -> Part | RedMQError:
    failures = (each for each in batch.decided.values() if isinstance(each, RedMQError))
    error, cost = next((each for each in failures if not isinstance(each, Unroutable)), None), 0
    for at in range(len(batch.sends)):
        if error:
            break
        targets = _targets(batch, at)
        cost += _size(batch, at) * len(targets)
        error, may_pass = _refusal(batch, at, targets, cost, capacity)
        if cost > max(MAX_TRANSACTION_BYTES, batch.size):
            error = TooLarge(f"the transaction's copies would pass the limit of {MAX_TRANSACTION_BYTES} bytes")
        elif error and may_pass and may_wait:
            return error
    for at in range(len(batch.sends)) if error else ():
        if error and at not in batch.earlier:
            batch.refuse(at, error)
    return Part(len(batch.sends), batch.size if error else max(cost, batch.size))


def _refusal(
    batch: Batch, at: int, targets: tuple[Target, ...], copies_size: int, capacity: Capacity
) -> tuple[RedMQError | None, bool]:
    """Why a send cannot be stored, and whether that may pass. Dead letters have waited for their room already."""
    if not targets:
        return None, False
    element_size = _size(batch, at) + len(batch.sends[at].headers) + ELEMENT_MARGIN_BYTES
    own_size = copies_size if batch.atomic else _size(batch, at) * len(targets)
    if error := capacity.never_fits(element_size, own_size, broadcast=_is_broadcast(targets)):
        return error, False
    return None if batch.dead_letters else capacity.refusal(batch.vhost.name, targets, copies_size), True


def _with_reached(batch: Batch, error: RedMQError, left: tuple[Target, ...]) -> RedMQError:
    """A wide send that runs out of room says which channels have it."""
    if not (batch.reached and isinstance(error, Full)):
        return error
    stored = [name for (name, live), why in batch.reached.items() if not (live or why)]
    text = f"{error}, except in {counted(len(stored), 'channel')}"
    return Full(text, stored, [each.name for each in left if not each.live])


def _size(batch: Batch, at: int) -> int:
    """Of the send, or of its largest changed copy."""
    size = len(batch.sends[at].body) + len(batch.sends[at].headers)
    if changed := batch.changed.get(at):
        size = max(size, *(len(copy.body) + len(copy.headers) for copy in changed.copies))
    return size + OVERHEAD_BYTES


def _targets(batch: Batch, at: int) -> tuple[Target, ...]:
    route = cast(list[Route], batch.routes)[at]
    return route.targets + route.taps


def _is_broadcast(targets: tuple[Target, ...]) -> bool:
    return any(target.live for target in targets)
