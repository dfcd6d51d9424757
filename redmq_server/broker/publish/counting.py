"""Counting a batch of new sends, for the broker as a whole and for each exchange."""

from collections.abc import Sequence
from operator import attrgetter
from typing import cast

from redmq_client.protocol.envelope import Send
from redmq_client.protocol.errors import RedMQError, Unroutable
from redmq_server.broker.publish.batch import Batch
from redmq_server.model.sending import Receipt
from redmq_server.model.stats import Counters

_exchange = attrgetter("exchange")


def count_stored(counters: Counters, batch: Batch, confirming: bool) -> None:
    """Every outcome is a bare number. Sends that share a route share an exchange, so most batches need no loop."""
    sends = batch.sends
    if not batch.only_channel and len(set(map(_exchange, sends))) > 1:
        count_outcomes(counters, batch, sends, confirming)
        return
    counters.sent += len(sends)
    counters.confirmed += confirming * len(sends)
    copies = len(sends) if batch.only_channel else sum(cast(list[int], batch.outcomes))
    counters.count_exchange(batch.vhost.name, sends[0].exchange, len(sends), copies)


def count_outcomes(counters: Counters, batch: Batch, sends: Sequence[Send], confirming: bool) -> None:
    """A refused send counts for no exchange, since it may name any."""
    counters.sent += len(sends)
    for send, outcome in zip(sends, batch.outcomes, strict=True):
        if isinstance(outcome, Unroutable):
            counters.unroutable += 1
            counters.unroutable_returned += 1
            counters.count_exchange(batch.vhost.name, send.exchange, 1, 0)
        if isinstance(outcome, RedMQError):
            counters.refused += 1
        else:
            counters.confirmed += confirming
            copies = outcome.routed if isinstance(outcome, Receipt) else outcome
            counters.count_exchange(batch.vhost.name, send.exchange, 1, copies)
