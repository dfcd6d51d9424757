"""Moving an in-memory broker through time, as if it had all passed."""

import asyncio

from redmq_server.broker import Broker
from redmq_server.clock import AdjustableClock
from redmq_server.store.results import QueueResult

# For what clients have sent without waiting for an answer, such as an AMQP reject.
ARRIVAL_SECONDS = 0.02
# Work that a timer starts reaches Redis within this many turns of the event loop.
TURNS = 32
# Only a plugin that hangs, or another thread that keeps sending, takes this long.
SETTLE_SECONDS = 30.0


async def advance(broker: Broker, clock: AdjustableClock, seconds: float) -> None:
    """Stop at each due time on the way, since what happens then may set the next."""
    await asyncio.sleep(ARRIVAL_SECONDS)
    while True:
        tick = await broker.scheduler.settle()
        results = await _settle(broker)
        if seconds <= 0:
            return
        dues = [result.due / 1000 for result in results if result.due is not None]
        dues += [max(0, reader.next_deadline) for queue in broker.queues for reader in queue.line.members.values()]
        dues += [] if tick is None else [tick]
        step = min([seconds, *(due + 0.001 for due in dues)])
        clock.advance(step)
        seconds -= step


async def _settle(broker: Broker) -> list[QueueResult]:
    """Commit on every channel until none has work left, and return how they then stand."""
    deadline = broker.clock.monotonic() + SETTLE_SECONDS
    while broker.clock.monotonic() < deadline:
        before = broker.topology.version, broker.counters.dead_lettered
        for _ in range(TURNS):
            await asyncio.sleep(0)
        answers = await asyncio.gather(
            *(queue.request() for queue in broker.queues.of_any_kind()), return_exceptions=True
        )
        results = [answer for answer in answers if isinstance(answer, QueueResult)]
        # Dead letters that are held up wait for something other than time.
        held_up = "dead_letters" in broker.alarms
        busy = any(each.again or ((each.outbox or each.closed) and not held_up) for each in results)
        if not busy and before == (broker.topology.version, broker.counters.dead_lettered):
            return results
    raise TimeoutError(f"the broker was still busy after {SETTLE_SECONDS:g} s")
