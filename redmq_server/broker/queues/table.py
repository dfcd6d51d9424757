"""The queues that this broker has used, kept in step with the topology."""

from collections.abc import Iterator

from redmq_client.protocol.errors import Invalid
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.broadcasts import BroadcastQueue
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.streams.pages import PageBudget
from redmq_server.broker.queues.streams.queue import StreamQueue
from redmq_server.broker.queues.wipe import Wiper
from redmq_server.clock import Clock
from redmq_server.model.arguments import is_stream
from redmq_server.model.records import ChannelRecord
from redmq_server.store import notices
from redmq_server.store.archive import Archive
from redmq_server.store.keys import QueueKeys
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult
from redmq_server.store.streams.keys import of_stream
from redmq_server.store.streams.log import StreamLog
from redmq_server.tasks import Signal, Tasks
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

AnyQueue = ChannelQueue | StreamQueue


class Queues:
    def __init__(
        self,
        link: Link,
        pending: PendingWork,
        topology: Topology,
        wiper: Wiper,
        tasks: Tasks,
        clock: Clock,
        archive: Archive | None,
    ) -> None:
        self._link = link
        self._pending = pending
        self._topology = topology
        self._wiper = wiper
        self._tasks = tasks
        self._clock = clock
        self._archive = archive
        self._page_budget = PageBudget()
        self._open: dict[tuple[str, str], AnyQueue] = {}
        self.broadcasts = BroadcastQueue(link, pending)
        # A channel's result has dead letters to forward, drops to count or a deletion to finish.
        self.needs_care: Signal[ChannelQueue, QueueResult] = Signal()
        self.stream_closed: Signal[StreamQueue, QueueResult] = Signal()
        topology.cache.channel_changed.connect(self._configure)
        topology.cache.channel_removed.connect(self._remove)
        topology.cache.policies_changed.connect(self._apply_policies)

    def __iter__(self) -> Iterator[ChannelQueue]:
        """The plain channels."""
        return iter([queue for queue in self._open.values() if isinstance(queue, ChannelQueue)])

    def of_any_kind(self) -> list[AnyQueue]:
        return list(self._open.values())

    def find(self, vhost: str, name: str) -> ChannelQueue | None:
        return queue if isinstance(queue := self.find_any(vhost, name), ChannelQueue) else None

    def find_any(self, vhost: str, name: str) -> AnyQueue | None:
        return self._open.get((vhost, name))

    def open(self, vhost: Vhost, name: str) -> ChannelQueue:
        """For what only a plain channel can do."""
        if isinstance(queue := self.open_any(vhost, name), StreamQueue):
            raise Invalid(f"{name!r} is a stream, and this can be done only to a channel that is not")
        return queue

    def open_any(self, vhost: Vhost, name: str) -> AnyQueue:
        """Raises `NotFound` if there is no such channel."""
        record = vhost.channel(name)
        if (queue := self._open.get((vhost.name, name))) is None:
            make = self._make_stream if is_stream(record) else self._make_channel
            queue = self._open[vhost.name, name] = make(vhost, record)
        return queue

    async def archive_stream(self, record: ChannelRecord, size: int) -> int | None:
        return await StreamLog(self._link, self._archive, record).move_out(size)

    async def give_up_stream_segment(self, record: ChannelRecord, name: str) -> int | None:
        """Returns how many messages it had, or None if the channel is not a stream."""
        return await StreamLog(self._link, self._archive, record).give_up(name) if is_stream(record) else None

    def wake(self, notice: notices.Wake) -> None:
        if queue := self.find_any(notice.vhost, notice.channel):
            queue.wake()

    def wake_all(self) -> None:
        """Wake-ups may have been lost."""
        for queue in self.of_any_kind():
            if queue.awaited:
                queue.touch()

    def _make_channel(self, vhost: Vhost, record: ChannelRecord) -> AnyQueue:
        keys = QueueKeys.of_channel(self._link, vhost.name, record.name)
        return ChannelQueue(
            vhost, record, keys, self._pending, self._topology, self.needs_care, self._tasks, self._clock
        )

    def _make_stream(self, vhost: Vhost, record: ChannelRecord) -> AnyQueue:
        keys, log = of_stream(self._link, vhost.name, record.name), StreamLog(self._link, self._archive, record)
        shared = (self._page_budget, self._pending, self._topology, self.stream_closed.emit, self._tasks, self._clock)
        return StreamQueue(vhost, record, keys, log, *shared)

    def _configure(self, record: ChannelRecord) -> None:
        if queue := self.find_any(record.vhost, record.name):
            queue.configure(record)

    def _apply_policies(self, vhost: Vhost) -> None:
        for queue in self.of_any_kind():
            if queue.vhost is vhost:
                queue.configure(queue.record)

    def _remove(self, record: ChannelRecord) -> None:
        if queue := self._open.pop((record.vhost, record.name), None):
            queue.close()
            # A commit of this broker's may be in flight, and would leave keys behind after anyone else's wipe.
            self._wiper.wipe([record])
