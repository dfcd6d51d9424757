"""The half of a reader that holds messages: how it settles them, and how long it may take over that."""

import random
from collections.abc import Callable, Iterable
from enum import Enum, auto
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from redmq_client.protocol.errors import DeadlinePassed, DeliveryLost, Invalid
from redmq_server.broker.queues.deadlines import Deadlines
from redmq_server.broker.queues.state import ChannelState
from redmq_server.broker.queues.unacked import Unacked
from redmq_server.model.arguments import queue_type
from redmq_server.model.checks import check_seconds
from redmq_server.model.options import Options
from redmq_server.model.records import ChannelRecord
from redmq_server.model.stats import Counters
from redmq_server.store.ops import Settlement, milliseconds
from redmq_server.tasks import Signal, tell

MAX_ERROR_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 8000
MAX_JITTER = 1.25
# As in lua/pacing.lua: a rate may be made good over this long.
BURST_SECONDS = 0.025

# When the application counts as having a message: as it is delivered, when the front end calls `start`, or, for a
# client whose read-ahead cannot be seen, once every earlier one is settled.
Starts = Literal["on_delivery", "when_reported", "in_turn"]


class State(Enum):
    """A reader only ever moves down this list."""

    ACTIVE = auto()
    # It takes no more, which the next commit tells Redis, and can still settle.
    STOPPING = auto()
    STOPPED = auto()
    # What it holds stays in Redis for its client, once its settles are committed.
    SUSPENDING = auto()
    # What it holds goes back once its settles are committed.
    LEAVING = auto()
    # One of those has begun, so its mirror of the held list no longer holds, and it can settle nothing.
    RETURNING = auto()
    # Redis has taken back what it held, and its front end has yet to hear why.
    LOST = auto()
    CLOSED = auto()


STAYING = (State.ACTIVE, State.STOPPING, State.STOPPED)
_SETTLING = (*STAYING, State.SUSPENDING, State.LEAVING)


class Unsettled(NamedTuple):
    tag: int
    age: float
    started: bool
    deadline: float | None


class Holder:
    """Its tags count up from 1. Settling a tag that it does not hold does nothing."""

    def __init__(
        self, identity: str, channel: ChannelState, join_commit: Callable[[str, bool], None], counters: Counters
    ) -> None:
        self.id = identity
        self._join_commit = join_commit
        self._channel = channel
        self._counters = counters
        self._state = State.ACTIVE
        self._unacked = Unacked()
        self._deadlines = Deadlines(self._unacked, channel.clock, self._time_out)
        self._own_timeout: float | None = None
        self.starts: Starts = "on_delivery"
        # The broker has taken these tags back, so whoever settles one of them must be told that it did not count.
        self.revoked: Signal[list[int], DeliveryLost] = Signal()
        self._deadlines.configure(self.ack_timeout)

    @property
    def record(self) -> ChannelRecord:
        return self._channel.record

    @property
    def options(self) -> Options:
        return self._channel.options

    @property
    def ack_timeout(self) -> float | None:
        return self._own_timeout or self._channel.options.ack_timeout

    @property
    def read_ahead(self) -> int | None:
        """Under a rate, how many messages may be on their way to the application. More could reach it as a burst."""
        rate = self._channel.options.rate
        return None if rate is None else max(1, int(rate * BURST_SECONDS))

    @property
    def held(self) -> int:
        """How many messages are unsettled, or have settles that wait for the next commit."""
        return self._unacked.count

    @property
    def oldest_age(self) -> float | None:
        """For how long it has held the oldest of them."""
        return next((each.age for each in self.unsettled(1)), None)

    @property
    def counts_deliveries(self) -> bool:
        """Whether every return to its channel costs an attempt, as on RabbitMQ's quorum queues."""
        declared = self.record.declared
        return bool(declared and (queue_type(declared) == "quorum" or "x-delivery-limit" in declared.arguments))

    def ack(self, tags: Iterable[int]) -> None:
        if self._state in _SETTLING:
            self._unacked.ack(tags)
            # The next message of a group is waiting for it.
            self._join_commit(self.id, bool(self._unacked.groups))

    def retry(
        self, tag: int, delay: float | None = None, error: str | None = None, traceback: str | None = None
    ) -> None:
        """Count a failed attempt, and deliver it again after `delay` or the channel's backoff."""
        wait = None if delay is None else milliseconds(check_seconds(delay, "delay"))
        jitter = random.uniform(1, MAX_JITTER)
        self._settle((tag,), Settlement("retry", -1, _head(error), wait, jitter, _tail(traceback)))

    def reject(self, tags: Iterable[int], error: str | None = None, traceback: str | None = None) -> None:
        self._settle(tags, Settlement("reject", error=_head(error), traceback=_tail(traceback)))

    def release(self, tag: int, delay: float | None = None) -> None:
        """Return a message at no cost in attempts: to the front, or to be delivered again after `delay`."""
        wait = milliseconds(check_seconds(delay or 0, "delay"))
        self._settle((tag,), Settlement("postpone", delay=wait) if wait else Settlement("return"))

    def requeue(self, tags: Iterable[int], failed: bool = False) -> None:
        """Return messages to the front, at the cost of an attempt if they `failed`."""
        self._settle(tags, Settlement("fail" if failed else "return"))

    def recover(self, tags: Iterable[int]) -> None:
        """Return messages that the application was given, though it has not said that they failed."""
        self.requeue(tags, failed=self.counts_deliveries)

    def extend(self, tag: int, seconds: float | None = None) -> bool:
        """Move a deadline to `seconds`, or the `ack_timeout`, from now. Returns whether the message is still held."""
        if seconds is not None and check_seconds(seconds, "extension") == 0:
            raise Invalid("the extension must be more than 0 seconds")
        if held := self._state in _SETTLING and bool(self._unacked.among((tag,))):
            self._deadlines.extend(tag, seconds)
        return held

    def limit_time(self, seconds: float | None) -> None:
        """Give it an `ack_timeout` of its own, in place of its channel's."""
        self._own_timeout = seconds
        self._configure_deadlines()

    # What follows is for the broker, not for front ends.

    @property
    def next_deadline(self) -> float:
        """No deadline of its passes in fewer seconds than this."""
        return self._deadlines.next_check - self._channel.clock.monotonic()

    def unsettled(self, limit: int, older_than: float = -1) -> list[Unsettled]:
        """The oldest messages that Redis has as held by it, once the commit in flight is done."""
        now, deadlines, unacked = self._channel.clock.monotonic(), self._deadlines, self._unacked
        oldest = islice(unacked.arrivals(), limit if self._state in _SETTLING else 0)
        held = list(takewhile(lambda arrival: now - arrival[1] > older_than, oldest))
        still_open = set(unacked.among(tag for tag, _ in held))
        return [
            Unsettled(tag, now - time, tag <= deadlines.started, deadlines.left(tag) if tag in still_open else None)
            for tag, time in held
        ]

    def revoke(self, tag: int) -> bool:
        """Take a message from the application, at no cost in attempts. Returns whether it had it."""
        return self._revoke([tag], Settlement("return"), DeliveryLost("the message was released by someone else"))

    def _paced(self, room: int, *, unlimited: bool) -> int:
        """What a rate leaves of `room`. Read-ahead that cannot be seen is trusted only if the client has limited it."""
        if self.starts == "when_reported":
            return min(room, (self.read_ahead or 0) - self._unacked.count_after(self._deadlines.started))
        return min(room, (self.read_ahead or 0) - self.held) if unlimited else room

    def _configure_deadlines(self) -> None:
        self._deadlines.configure(self.ack_timeout if self._state in _SETTLING else None)
        self._start_next()

    def _start_next(self) -> None:
        if self.starts == "on_delivery":
            self._deadlines.start(self._unacked.last_tag)
        elif self.starts == "in_turn":
            self._deadlines.start(self._unacked.first_tag)

    def _time_out(self, tags: list[int]) -> None:
        cause = f"not settled within the ack_timeout of {self.ack_timeout:g} s"
        error = DeadlinePassed(f"the message was {cause}, so it has used an attempt and left this reader")
        if self._revoke(tags, Settlement("fail", error=cause), error):
            self._counters.timed_out += len(tags)

    def _revoke(self, tags: list[int], settlement: Settlement, error: DeliveryLost) -> bool:
        if revoked := self._state in STAYING and bool(self._settle(tags, settlement)):
            tell(self.revoked.emit, tags, error)
        return revoked

    def _settle(self, tags: Iterable[int], settlement: Settlement) -> int:
        if self._state not in _SETTLING:
            return 0
        count = self._unacked.add_settlement(tags, settlement)
        if settlement.action == "reject":
            self._counters.rejected += count
        else:
            self._counters.returned += count
        self._channel.keys.widen()
        self._join_commit(self.id, True)
        return count


def _head(error: str | None) -> str | None:
    return error and error[:MAX_ERROR_LENGTH].encode(errors="replace").decode()


def _tail(traceback: str | None) -> str | None:
    """Its end names the exception, and where it was raised."""
    return traceback and traceback[-MAX_TRACEBACK_LENGTH:].encode(errors="replace").decode()
