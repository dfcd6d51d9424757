"""The archive's parts, put together."""

from redmq_client.protocol.errors import Unavailable
from redmq_client.protocol.wording import counted
from redmq_server.broker.archiving.archiver import Archiver
from redmq_server.broker.archiving.collector import Collector
from redmq_server.broker.archiving.mover import Mover
from redmq_server.broker.archiving.restorer import Restorer
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.queues.table import Queues
from redmq_server.broker.queues.wipe import Wiper
from redmq_server.clock import Clock
from redmq_server.cluster.lease import LeaseKeeper
from redmq_server.model.arguments import is_stream
from redmq_server.model.records import ChannelRecord
from redmq_server.store import keys
from redmq_server.store.archive import Archive, moves
from redmq_server.store.archive.layout import read_entries
from redmq_server.store.redis import Link
from redmq_server.tasks import Tasks
from redmq_server.topology.sync import Topology


class Archiving:
    def __init__(
        self,
        link: Link,
        archive: Archive,
        node: str,
        topology: Topology,
        lease: LeaseKeeper,
        queues: Queues,
        wiper: Wiper,
        capacity: Capacity,
        tasks: Tasks,
        clock: Clock,
    ) -> None:
        self._link = link
        self._queues = queues
        self._tasks = tasks
        mover = Mover(link, archive, node, clock)
        self._restorer = restorer = Restorer(link, archive, node, topology.cache, queues, capacity, tasks, clock)
        self._archiver = Archiver(link, archive, topology.cache, capacity, mover.move_out, clock)
        self._collector = collector = Collector(link, archive, topology, lease, self._give_up, tasks, clock)
        self._archiver.add_kind(is_stream, queues.archive_stream)
        mover.changed.connect(restorer.touch)
        restorer.emptied.connect(collector.free)
        wiper.freed.connect(collector.free)
        queues.needs_care.connect(
            lambda queue, result: collector.free(queue.keys.tag) if result.frees_segments else None
        )
        topology.emptied.connect(archive.doubt)

    def start(self) -> None:
        self._tasks.spawn(self._archiver.run())
        self._tasks.spawn(self._collector.run())

    async def _give_up(self, record: ChannelRecord, name: str) -> str:
        tag, where = keys.tag(record.vhost, record.name), f"{record.name!r} in {record.vhost!r}"
        if (count := await self._queues.give_up_stream_segment(record, name)) is not None:
            return f"{where} has lost {counted(count, 'message')}"
        entry = next((each for each in await read_entries(self._link, tag) if each.name == name), None)
        if entry is None or not (await moves.restore(self._link, tag, moves.Restore("", 0), entry)).restored:
            raise Unavailable(f"{where} has changed")
        self._restorer.touch(record)
        return f"{where} has lost {counted(entry.count, 'message')}"
