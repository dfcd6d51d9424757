"""Keeping in `redmq.failed` the sends that failed when their sender cannot be told."""

import secrets

from msgspec.structs import replace

from redmq_client.protocol.envelope import Death, Element, Reason
from redmq_client.protocol.errors import Full, RedMQError, Rejected, RouteError, Unavailable, UnknownHandler
from redmq_server.broker.publish.batch import Batch, Numbering
from redmq_server.broker.publish.resends import Letter, Resends, was_stored
from redmq_server.broker.queues.reader import MAX_ERROR_LENGTH
from redmq_server.model.elements import decode_element
from redmq_server.model.options import FAILED
from redmq_server.model.sending import CopyTooLarge, Outcome, Route, Target
from redmq_server.model.stats import Counters

# The same send may work later, or with another plugin. Any other error is a misuse, which closes the sender's way in.
PASSING_ERRORS = (Full, RouteError, Unavailable, UnknownHandler, Rejected, CopyTooLarge)

_TO_FAILED = Route((Target(FAILED, create=True),))


def keep_failures(batch: Batch, counters: Counters, now: int) -> Batch | None:
    """A batch that stores the failures among the outcomes. Each that is kept, or was asked for, becomes a 0."""
    outcomes, places, letters = batch.outcomes, [], []
    for at, error in enumerate(outcomes):
        if isinstance(error, PASSING_ERRORS):
            letters += (kept := failure_letters(batch, at, error, counters, now))
            places += [(at, error)] * len(kept)
            outcomes[at] = 0
    if not letters:
        return None

    def done(kept: list[Outcome]) -> None:
        for (at, error), outcome in zip(places, kept, strict=True):
            if was_stored(outcome):
                counters.failed += 1
            else:
                outcomes[at] = error
        batch.done(outcomes)

    return Resends(batch.vhost, None, letters, Numbering(secrets.token_bytes(8), 1), done)


def failure_letters(batch: Batch, at: int, error: RedMQError, counters: Counters, now: int) -> list[Letter]:
    """What `redmq.failed` keeps of one send: a letter for each full channel, or else one to be routed again."""
    channels = _unasked_refusals(batch, error, counters) if isinstance(error, Full) and error.refused else [""]
    return [Letter(_with_cause(_element(batch, at, name), name, error, now / 1000), _TO_FAILED) for name in channels]


def _unasked_refusals(batch: Batch, error: Full, counters: Counters) -> list[str]:
    """The full channels that neither keep what they refuse, nor were told to drop it by RabbitMQ's `x-overflow`."""
    names = []
    for record in filter(None, map(batch.vhost.channels.get, error.refused)):
        options = batch.vhost.options(record)
        if options.overflow == "reject-dead-letter":
            continue
        if record.declared and options.refuses:
            counters.dropped += 1
        else:
            names.append(record.name)
    return names


def _element(batch: Batch, at: int, channel: str) -> Element:
    """A replay to a full channel passes no handler, so it must be the copy that was meant for there."""
    targets = batch.changed[at].route.targets if at in batch.changed else ()
    target = next((each for each in targets if each.name == channel and not each.live), None)
    return decode_element(batch.element(at, 0, None, batch.copy_for(at, target) if target else None))


def _with_cause(element: Element, channel: str, error: RedMQError, time: float) -> Element:
    """A replay sends it to the full `channel`, or with none, through routing again."""
    content = element.content
    reason: Reason = "overflow" if channel else "failed"
    text = str(error)[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
    death = Death(channel, reason, content.exchange, (content.key, *content.cc), time, error=text, ttl=content.ttl)
    return replace(element, content=replace(content, ttl=None, deaths=(death,), first_death=death))
