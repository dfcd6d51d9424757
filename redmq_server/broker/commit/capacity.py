"""What Redis can take: its memory, a private Redis's disk, and whether it is safe to write to.

From 90% of its memory limit, the largest channels are refused and the others go on. The less is left, the smaller a
channel must be, until at 95% every send is refused. The rest is for takes, acks, timers and leases.
"""

import math
from collections.abc import Awaitable, Callable, Container, Iterable

from redmq_client.protocol.errors import Full, RedMQError, TooLarge, Unavailable
from redmq_server.alarms import Alarms
from redmq_server.model.sending import Route, Target
from redmq_server.store.redis import Link, Memory
from redmq_server.tasks import Signal, Tasks

LARGE_CHANNELS_SHARE = 0.90
ALL_CHANNELS_SHARE = 0.95
# The alarm outlasts the refusals by a little, so that a Redis that hovers at its limit logs one line and not many.
ALARM_ENDS_SHARE = 0.88
# A channel is large if it holds more than this part of what is left below 95%.
LARGE_PART = 0.2
# Dead letters may always fill a channel this far, so that whoever drains it makes room for the rest.
DEAD_LETTER_BYTES = 2**18
# A reading is trusted for this share of the room that it showed, since Redis adds overhead and other brokers write.
TRUSTED_SHARE = 0.25
# Another program can take a disk's room at any moment, so however large it was, it is looked at again after this.
TRUSTED_DISK_BYTES = 32 * 2**20

DiskRoom = Callable[[], Awaitable[int]]
# By virtual host and name.
Sizes = dict[tuple[str, str], int]


class Capacity:
    def __init__(self, link: Link, disk_room: DiskRoom | None, alarms: Alarms, tasks: Tasks) -> None:
        self._link = link
        self._disk_room = disk_room
        self._alarms = alarms
        self._tasks = tasks
        self._reading = False
        self.memory: Memory | None = None
        # Running totals of bytes: put into commits, answered by Redis, and answered when the last reading began.
        self._staged = self._committed = self._seen = 0
        self._trusted: float = 0
        # Bytes left below 90% of the memory limit, and on the disk, where those are known.
        self.memory_headroom: int | None = None
        self.disk_headroom: int | None = None
        self.is_short = False
        # The memory that each channel takes. It is measured only while room is short.
        self.sizes: Sizes | None = None
        # The channels whose senders must wait a moment, by virtual host and name, while the archive catches up.
        self.slowed: Container[tuple[str, str]] | None = None
        # With an archive, how large a channel must grow before any of it can go there.
        self.archived_from = 0
        self.changed: Signal[*tuple[()]] = Signal()

    @property
    def allowance(self) -> float:
        """Bytes that may be sent before the next reading."""
        return self._trusted - (self._staged - self._seen)

    def spend(self, size: int) -> None:
        self._staged += size

    def committed(self, size: int) -> None:
        self._committed += size
        # In good time, so that a steady stream never waits for a reading.
        if self._committed - self._seen > self._trusted / 2 or self.allowance <= 0:
            self.refresh()

    def charge(self, vhost: str, name: str, size: int) -> None:
        """Keep a channel's size current between measurements."""
        if self.sizes is not None:
            self.sizes[vhost, name] = self.sizes.get((vhost, name), 0) + size

    def refresh(self) -> None:
        if not self._reading:
            self._reading = True
            self._tasks.spawn(self.read())

    async def read(self) -> None:
        self._alarms.set("unsafe_redis", self._link.unsafe and f"Sends are refused: {self._link.unsafe}")
        seen = self._committed
        try:
            self.disk_headroom = await self._disk_room() if self._disk_room else None
            self.memory = memory = await self._link.memory()
        except Unavailable:
            # Whatever took Redis away may have taken its room too.
            self._trusted = 0
            return
        finally:
            self._reading = False
        self.memory_headroom = None if memory is None else int(memory.limit * LARGE_CHANNELS_SHARE) - memory.used
        headroom = min(_or_unlimited(self.memory_headroom), _or_unlimited(self.disk_headroom))
        self.is_short, self._seen = headroom <= 0, seen
        # With nothing left every send is refused, which needs no allowance to stop it.
        self._trusted = TRUSTED_SHARE * max(headroom, self._left / 4) if self._left > 0 else math.inf
        if self._disk_room and self._left > 0:
            self._trusted = min(self._trusted, TRUSTED_DISK_BYTES)
        self._raise_alarms()
        self.changed.emit()
        if self.allowance <= 0 and self._committed > seen:
            self.refresh()

    def takes_all(self, size: int) -> bool:
        """Whether sends that are within the allowance, and none larger than `size`, need no closer look."""
        link = self._link
        largest = min(_or_unlimited(link.max_argument_bytes), _or_unlimited(link.max_pubsub_bytes))
        return not (self.is_short or link.unsafe) and size <= largest

    def slows(self, vhost: str, routes: Iterable[Route]) -> bool:
        """Whether any of these routes leads to a channel that is `slowed`."""
        targets = (target for route in set(routes) for target in route.targets if not target.live)
        return self.slowed is not None and any((vhost, target.name) in self.slowed for target in targets)

    def broadcast_bytes(self) -> float:
        """How much may be published in one commit, for subscribers to keep up."""
        return _or_unlimited(self._link.max_pubsub_bytes) / 4

    def never_fits(self, size: int, copies_size: int, *, broadcast: bool) -> RedMQError | None:
        """The refusal of a message that no wait would help."""
        if size > (most := _or_unlimited(self._link.max_argument_bytes)):
            limits = "client-query-buffer-limit and proto-max-bulk-len"
            return TooLarge(f"the message has about {size} bytes, and Redis's {limits} let only {most} through")
        if broadcast and size > (most := _or_unlimited(self._link.max_pubsub_bytes)):
            limit = "client-output-buffer-limit for pubsub"
            return TooLarge(f"the broadcast has about {size} bytes, and Redis's {limit} lets only {most} through")
        if self.memory and copies_size > self.memory.limit * LARGE_CHANNELS_SHARE > self.memory.used:
            return Full(
                f"the message and its copies need {copies_size} bytes, and Redis's memory limit is {self.memory.limit}"
            )
        return None

    def refusal(self, vhost: str, targets: Iterable[Target], copies_size: int) -> RedMQError | None:
        """Why a message cannot be stored now, if it cannot."""
        if self._link.unsafe:
            return Unavailable(f"the message was not stored, because {self._link.unsafe}")
        if copies_size > _or_unlimited(self.disk_headroom):
            return Full("Redis's disk has too little room, so the message was not stored")
        if copies_size > self._left - (self._staged - self._seen):
            return Full("Redis has too little of its maxmemory left, so the message was not stored")
        if self.is_short and (name := self._first_large(vhost, targets, self._left * LARGE_PART)):
            return Full(
                f"Redis is at 90% of its maxmemory and {name!r} is one of its largest channels, "
                "so the message was not stored"
            )
        return None

    def holds_back_dead_letters(self, vhost: str, targets: Iterable[Target]) -> str | None:
        """The name of a target that must be drained before it gets more."""
        most = max(DEAD_LETTER_BYTES, self.archived_from, self._left * LARGE_PART)
        return self._first_large(vhost, targets, most) if self.is_short else None

    @property
    def _left(self) -> float:
        """Bytes until every send is refused."""
        memory = self.memory
        return min(memory.limit * ALL_CHANNELS_SHARE - memory.used if memory else math.inf, self._disk_left)

    @property
    def _disk_left(self) -> float:
        return _or_unlimited(self.disk_headroom)

    def _first_large(self, vhost: str, targets: Iterable[Target], most: float) -> str | None:
        """Until the channels have been measured, any may be large."""
        names = (target.name for target in targets if not target.live)
        return next((name for name in names if self.sizes is None or self.sizes.get((vhost, name), 0) > most), None)

    def _raise_alarms(self) -> None:
        memory, alarms = self.memory, self._alarms
        if memory is None or memory.used < memory.limit * ALARM_ENDS_SHARE:
            alarms.set("memory", None)
        elif memory.used >= int(memory.limit * LARGE_CHANNELS_SHARE):
            used = f"Redis uses {memory.used / 2**20:.0f} of its {memory.limit / 2**20:.0f} MiB of memory"
            alarms.set("memory", f"{used}, so sends to the largest channels are refused until readers drain them")
        low = "Redis's disk is nearly full, so sends are refused while readers drain it"
        alarms.set("disk", low if self._disk_left <= 0 else None)


def _or_unlimited(size: int | None) -> float:
    return math.inf if size is None else size
