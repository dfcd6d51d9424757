"""Running the calls that traversals ask for: at once where they are inline, and otherwise in batches."""

import asyncio

from redmq_client.protocol.errors import RedMQError
from redmq_server.routing.calls import RouteCall
from redmq_server.routing.exchange import ExchangeState
from redmq_server.routing.instances import HandlerInstance
from redmq_server.routing.loaded_handler import LoadedHandler, Tally
from redmq_server.routing.traversal import Pending, Traversal

Batches = dict[LoadedHandler, list[RouteCall]]


class Driver:
    """Runs a traversal's calls. It has stopped at `pending` while that is set, and has failed if `error` is."""

    def __init__(self, traversal: Traversal, start: ExchangeState, first: RouteCall | None = None) -> None:
        self.traversal = traversal
        self.start = start
        self.first = first
        self.pending: Pending | None = None
        self.error: RedMQError | None = None
        self._steps = traversal.steps(start, first)

    def advance(self) -> bool:
        """Go as far as inline handlers take it, and say whether it now has to wait."""
        try:
            for step in self._steps:
                if isinstance(step, HandlerInstance) or not step[0].inline:
                    self.pending = step
                    return True
                step[0].run_inline(step[1], step[0].tally if self.traversal.traces is None else Tally())
        except RedMQError as error:
            self.error = error.with_traceback(None)
        self.pending = None
        return False


async def run_batches(batches: Batches, *, counted: bool = True) -> None:
    runs = [handler.run_batch(calls, handler.tally if counted else Tally()) for handler, calls in batches.items()]
    # One is the usual case, and it needs no task.
    await (runs[0] if len(runs) == 1 else asyncio.gather(*runs))


async def complete(drivers: list[Driver], *, counted: bool = True) -> None:
    """Take drivers that wait to their ends, in step, so that each handler gets a batch at a time."""
    while drivers:
        batches: Batches = {}
        starting: set[HandlerInstance] = set()
        for driver in drivers:
            if isinstance(driver.pending, HandlerInstance):
                starting.add(driver.pending)
            elif driver.pending:
                batches.setdefault(driver.pending[0], []).append(driver.pending[1])
        for instance in starting:
            await instance.prepare()
        await run_batches(batches, counted=counted)
        drivers = [driver for driver in drivers if driver.advance()]
