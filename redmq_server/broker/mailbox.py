"""One channel as this broker sees it: its readers here, and what the next commit should do to it."""

import asyncio
import itertools
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from redmq_client.protocol.errors import NotFound, RedMQError, Unavailable
from redmq_server.broker.reader import Reader
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys, notices
from redmq_server.store.commit import Place
from redmq_server.store.plan import Hand, HandReport, Parcel, Result, Step, encode_options
from redmq_server.tasks import new_future, resolve
from redmq_server.topology.vhost import Vhost

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker

log = logging.getLogger(__name__)

HANDS_PER_STEP = 256
EVICTIONS_PER_STEP = 8
# How long messages are left for another broker's readers before this one's take them.
YIELD_SECONDS = 0.1
# Timers that are due closer together than this share a commit.
TIMER_SECONDS = 0.005


class Mailbox:
    def __init__(self, broker: "Broker", vhost: Vhost, record: ChannelRecord) -> None:
        self._broker = broker
        self._wake = notices.encode(notices.Wake(record.vhost, record.name)).decode()
        self.vhost = vhost
        self.place = Place(broker.link, keys.tag(record.vhost, record.name))
        self.configure(record)
        self.deleted = False
        self.readers: dict[str, Reader] = {}
        # The readers that want messages, in the order of their turns.
        self.hungry: dict[Reader, None] = {}
        # For the next commit.
        self._busy: dict[Reader, None] = {}
        self._evicting: dict[str, None] = {}
        self._parcels: list[Parcel] = []
        self._requests: list[asyncio.Future[Any]] = []
        self._asked: dict[str, Any] = {}
        # In the commit in flight.
        self._planned: list[Reader | str] = []
        self._answering: list[asyncio.Future[Any]] = []
        # It had no room for some of the busy readers.
        self._crowded = False
        # A reader has become hungry since it was planned.
        self._latecomer = False
        # From the last result. While it is dry, Redis will wake this broker, so more credit needs no commit.
        self._last = Result()
        self._dry = False
        self._timer: asyncio.TimerHandle | None = None
        self._yielding: asyncio.TimerHandle | None = None
        self._tidying: asyncio.Task[None] | None = None

    def configure(self, record: ChannelRecord) -> None:
        self.record = record
        self.options = self.vhost.options(record)
        self._encoded_options = encode_options(self.options, auto_delete=record.auto_delete)

    @property
    def ready(self) -> int:
        """How many messages waited for a reader after the last commit."""
        return self._last.ready

    def touch(self) -> None:
        """Take part in the next commit."""
        self._broker.commits.include(self)

    def request(self, **asked: Any) -> asyncio.Future[Result]:
        """The result of the next step, in which the fields of `Step` named in `asked` are set."""
        self._requests.append(answer := new_future())
        self._asked |= asked
        self.touch()
        return answer

    def add_parcel(self, parcel: Parcel) -> int:
        """Returns its place among the step's parcels."""
        self._parcels.append(parcel)
        return len(self._parcels) - 1

    def attend(self, reader: Reader, *, hurry: bool = True) -> None:
        """`reader` has something for the next commit."""
        if reader.id in self.readers:
            self._busy[reader] = None
            self._broker.commits.include(self, hurry=hurry)

    def feed(self, reader: Reader) -> None:
        if reader not in self.hungry:
            self.hungry[reader] = None
            if self._dry:
                self._latecomer = True
            else:
                self.touch()

    def forget(self, reader: Reader) -> None:
        self.readers.pop(reader.id, None)
        self.hungry.pop(reader, None)
        self._busy.pop(reader, None)

    async def evict(self, readers: Iterable[str]) -> None:
        """Return what these readers hold. Their broker's lease has ended, or this one has lost them."""
        for other in readers:
            self._evicting[other] = None
            # The lease was this broker's own. What a step dealt to a reader that it also evicts would be lost.
            if reader := self.readers.get(other):
                reader.lose()
        while self._evicting:
            await self.request()

    def lose(self, reader: Reader, error: RedMQError) -> None:
        """Redis no longer knows `reader` as this broker does."""
        self.forget(reader)
        self._broker.tasks.spawn(self._end_lost(reader, error))

    async def tidied(self) -> None:
        """Wait for the deletion that its last reader's leaving has started, if any."""
        if self._tidying:
            await self._broker.patience.wait(self._tidying)

    def close(self) -> None:
        """The channel has been deleted, or the broker is stopping."""
        self.deleted = True
        for timer in (self._timer, self._yielding):
            if timer:
                timer.cancel()
        for reader in list(self.readers.values()):
            reader.end(self._gone())

    def plan(self) -> Step | None:
        if self.deleted:
            resolve(self._requests, self._gone())
            return None
        hands: dict[Reader | str, Hand] = {}
        settling = {reader: reader.plan() for reader in itertools.islice(self._busy, HANDS_PER_STEP)}
        for reader in settling:
            del self._busy[reader]
        self._crowded, self._latecomer = bool(self._busy), False
        polling = [reader for reader in settling if reader.polling and reader not in self.hungry]
        if self.hungry or polling:
            for reader in sorted(polling + self._next_in_turn(settling), key=lambda reader: -reader.priority):
                hands[reader] = settling.get(reader) or reader.plan()
                hands[reader].want = reader.reserve()
        hungry = len(self.hungry) + len(polling)
        priority = next(iter(hands.values())).priority if hands else 0
        hands.update(settling.items())
        for other in itertools.islice(self._evicting, EVICTIONS_PER_STEP):
            hands[other] = Hand(other, 0, 0, leave=True, evict=True)

        step = Step(self.record.born, self._encoded_options, self._wake, hungry, priority, **self._asked)
        step.parcels, step.hands = self._parcels or None, list(hands.values()) or None
        step.insist |= any(reader.polling for reader in settling)
        self._planned, self._parcels, self._asked = list(hands), [], {}
        self._answering, self._requests = self._requests, []
        return step

    def _next_in_turn(self, settling: dict[Reader, Hand]) -> list[Reader]:
        """As many hungry readers as there may be messages for, so that a step's cost does not grow with idle ones."""
        if len(self.hungry) <= 1:
            return list(self.hungry)
        if self.options.single_active:
            active = self.readers.get(self._last.active or "")
            chosen = [active] if active in self.hungry else [min(self.hungry, key=lambda reader: reader.serial)]
        else:
            expected = self._last.ready + sum(parcel.count for parcel in self._parcels)
            turns: Iterable[Reader] = self.hungry
            if self._broker.mailboxes.has_priorities:
                turns = sorted(turns, key=lambda reader: -reader.priority)
            chosen = list(itertools.islice(turns, min(max(expected, 16), HANDS_PER_STEP)))
        chosen += [reader for reader in settling if reader.polling and reader in self.hungry and reader not in chosen]
        return [reader for reader in chosen if reader]

    def finish(self, result: Result) -> None:
        if result.error or result.gone:
            self._fail(result)
            return
        self._last, self._dry = result, result.waiting and not result.ready
        self._broker.counters.dropped += result.dropped
        if not self.deleted:
            self._follow_up(result)
        served = []
        hungry = len(self.hungry)
        for reader, report in zip(self._planned, result.hands, strict=True):
            if isinstance(reader, Reader):
                reader.finish(report, result)
                if report.took:
                    served.append((report.took, reader))
            elif report.left or report.lost:
                self._evicting.pop(reader, None)
        # Those that got the most go to the very back.
        for _, reader in sorted(served, key=lambda pair: pair[0]):
            if reader in self.hungry:
                self.hungry[reader] = self.hungry.pop(reader)
        # Messages are left for which the readers in this step had no room, but others may.
        passed_over = result.ready and not result.yielded and (served or self._latecomer or self._none_wanted(hungry))
        # The result is kept, and an idle channel must not keep the last bodies that it delivered.
        self._planned, result.hands = [], []
        resolve(self._answering, result)
        if result.again or self._crowded or (self.hungry and (passed_over or not result.waiting)):
            self.touch()

    def _none_wanted(self, hungry: int) -> bool:
        return hungry > 0 and not any(reader in self.hungry for reader in self._planned)

    def _follow_up(self, result: Result) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        self._timer = None if result.due is None else loop.call_later(max(result.due / 1000, TIMER_SECONDS), self.touch)
        if result.yielded and not self._yielding:
            self._yielding = loop.call_later(YIELD_SECONDS, self._insist)
        elif self._yielding and not result.yielded:
            self._yielding.cancel()
            self._yielding = None
        if result.outbox:
            self._broker.dead_letters.forward(self)
        if result.abandoned and not self._tidying:
            self._tidying = self._broker.tasks.spawn(self._delete_abandoned())

    def _insist(self) -> None:
        self._yielding = None
        self.request(insist=True)

    async def _delete_abandoned(self) -> None:
        try:
            await self._broker.reaper.delete_abandoned(self)
        finally:
            self._tidying = None

    async def _end_lost(self, reader: Reader, error: RedMQError) -> None:
        try:
            # The usual cause is a deletion on another broker, and then that is what the reader should hear.
            await self._broker.topology.sync()
        finally:
            reader.end(self._gone() if self.deleted else error)
        await self.evict([reader.id])

    def _fail(self, result: Result) -> None:
        if result.error:
            log.error("A commit failed on channel %r: %s", self.record.name, result.error)
        planned, self._planned = self._planned, []
        # Parcels are left only if the commit broke before this step was planned, and mean nothing to another.
        self._dry, self._evicting, self._parcels = False, {}, []
        resolve(self._answering, Unavailable(f"the commit failed: {result.error}") if result.error else self._gone())
        for reader in planned:
            if isinstance(reader, Reader):
                reader.finish(HandReport(lost=True), result)
        if self._busy or self._requests:
            self.touch()

    def _gone(self) -> NotFound:
        return NotFound(f"channel {self.record.name!r} was deleted")
