"""The queues that this broker has used, kept in step with the topology."""

from collections.abc import Iterator

from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.queues.broadcasts import BroadcastQueue
from redmq_server.broker.queues.channel import ChannelQueue
from redmq_server.broker.queues.wipe import Wiper
from redmq_server.clock import Clock
from redmq_server.model.records import ChannelRecord
from redmq_server.store import notices
from redmq_server.store.keys import QueueKeys
from redmq_server.store.redis import Link
from redmq_server.store.results import QueueResult
from redmq_server.tasks import Signal, Tasks
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost


class Queues:
    def __init__(
        self, link: Link, pending: PendingWork, topology: Topology, wiper: Wiper, tasks: Tasks, clock: Clock
    ) -> None:
        self._link = link
        self._pending = pending
        self._topology = topology
        self._wiper = wiper
        self._tasks = tasks
        self._clock = clock
        self._open: dict[tuple[str, str], ChannelQueue] = {}
        self.broadcasts = BroadcastQueue(link, pending)
        # A channel's result has dead letters to forward, drops to count or a deletion to finish.
        self.needs_care: Signal[ChannelQueue, QueueResult] = Signal()
        topology.cache.channel_changed.connect(self._configure)
        topology.cache.channel_removed.connect(self._remove)
        topology.cache.policies_changed.connect(self._apply_policies)

    def __iter__(self) -> Iterator[ChannelQueue]:
        return iter(list(self._open.values()))

    def find(self, vhost: str, name: str) -> ChannelQueue | None:
        return self._open.get((vhost, name))

    def open(self, vhost: Vhost, name: str) -> ChannelQueue:
        """Raises `NotFound` if there is no such channel."""
        record = vhost.channel(name)
        if (queue := self._open.get((vhost.name, name))) is None:
            keys = QueueKeys.of_channel(self._link, vhost.name, name)
            queue = self._open[vhost.name, name] = ChannelQueue(
                vhost, record, keys, self._pending, self._topology, self.needs_care, self._tasks, self._clock
            )
        return queue

    def wake(self, notice: notices.Wake) -> None:
        if queue := self.find(notice.vhost, notice.channel):
            queue.wake()

    def wake_all(self) -> None:
        """Wake-ups may have been lost."""
        for queue in self:
            if queue.line.with_credit:
                queue.touch()

    def _configure(self, record: ChannelRecord) -> None:
        if queue := self.find(record.vhost, record.name):
            queue.configure(record)

    def _apply_policies(self, vhost: Vhost) -> None:
        for queue in self:
            if queue.vhost is vhost:
                queue.configure(queue.record)

    def _remove(self, record: ChannelRecord) -> None:
        if queue := self._open.pop((record.vhost, record.name), None):
            queue.close()
            # A commit of this broker's may be in flight, and would leave keys behind after anyone else's wipe.
            self._wiper.wipe([record])
