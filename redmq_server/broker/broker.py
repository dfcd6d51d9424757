"""The broker: its parts put together, and how they start and stop. No part knows of this class."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Mapping
from functools import partial

from redmq_client.protocol.errors import RedMQError, Unavailable
from redmq_server.alarms import Alarms
from redmq_server.auth.logins import Logins
from redmq_server.broker.admin import Admin
from redmq_server.broker.archiving.archiving import Archiving
from redmq_server.broker.catalog import Catalog
from redmq_server.broker.channels import Channels
from redmq_server.broker.commit.capacity import Capacity, DiskRoom
from redmq_server.broker.commit.loop import CommitLoops
from redmq_server.broker.commit.pending import PendingWork
from redmq_server.broker.commit.stager import Stager
from redmq_server.broker.connection_limits import ConnectionLimits
from redmq_server.broker.gateway import Ticket
from redmq_server.broker.history import History
from redmq_server.broker.holdings import Holdings
from redmq_server.broker.jobs import Jobs, suspend_readers
from redmq_server.broker.listeners import Listeners
from redmq_server.broker.maintenance.dead_letters import DeadLetters
from redmq_server.broker.maintenance.deletion import Deleter
from redmq_server.broker.maintenance.forwarding import Forwarder
from redmq_server.broker.maintenance.monitor import Monitor
from redmq_server.broker.maintenance.sweeper import Sweeper
from redmq_server.broker.peer import Peer
from redmq_server.broker.publish.routing import BatchRouter
from redmq_server.broker.publish.sender import Sender
from redmq_server.broker.queues.table import Queues
from redmq_server.broker.queues.wipe import Wiper
from redmq_server.broker.reloading import Reloader
from redmq_server.broker.replay import Replay
from redmq_server.broker.reports import Reports
from redmq_server.broker.schedules.api import Schedules
from redmq_server.broker.schedules.scheduler import Scheduler
from redmq_server.broker.schedules.ticks import Ticker
from redmq_server.broker.session import Session
from redmq_server.broker.sessions import Sessions
from redmq_server.clock import Clock
from redmq_server.cluster.lease import BEATS_PER_LEASE, LeaseKeeper
from redmq_server.cluster.notices import Notices
from redmq_server.cluster.pubsub import PubSub
from redmq_server.cluster.rpc import Rpc
from redmq_server.model.limits import Limits
from redmq_server.model.records import UserRecord
from redmq_server.model.stats import Alarm, Counters
from redmq_server.routing import Plugins, Routers
from redmq_server.store.archive import Archive, Storage
from redmq_server.store.archive.browser import Browser
from redmq_server.store.archive.identity import require_none
from redmq_server.store.migration import migrate
from redmq_server.store.notices import Changed, Wake
from redmq_server.store.redis import Link
from redmq_server.store.redis_clock import RedisClock
from redmq_server.store.timeout import RedisTimeout
from redmq_server.tasks import Tasks
from redmq_server.topology.cache import TopologyCache
from redmq_server.topology.exchanges import Exchanges
from redmq_server.topology.seeding import Seeder
from redmq_server.topology.sync import Topology
from redmq_server.topology.vhost import Vhost

log = logging.getLogger(__name__)

FIRST_SWEEP_SECONDS = 3.0
DRAIN_SECONDS = 8.0


class Broker:
    """Front ends know it only as a `Gateway`."""

    def __init__(
        self,
        link: Link,
        plugins: Plugins,
        limits: Limits,
        administrator: tuple[str, str] | None = None,
        disk_room: DiskRoom | None = None,
        clock: Clock | None = None,
        message_clock: Clock | None = None,
        storage: Storage | None = None,
    ) -> None:
        """`disk_room` gives the bytes of messages that a private Redis's disk can still take.

        `clock` times waits for Redis, sockets and other brokers. What happens to messages and channels is timed by
        `message_clock`, which must keep pace with Redis's. A test can move that one on without timing everything out.
        """
        self.link, self.limits = link, limits
        self.node = node = secrets.token_hex(6)
        self.clock = clock = clock or Clock()
        message_clock = message_clock or clock
        self.tasks = tasks = Tasks()
        self.counters = counters = Counters()
        self._tickets: set[Ticket] = set()
        self._running = False
        self._alarms = alarms = Alarms(message_clock)
        beat = limits.lease_seconds / BEATS_PER_LEASE
        self._timeout = timeout = RedisTimeout(limits.wait_seconds, beat, tasks, clock)
        redis_clock = RedisClock(message_clock, lambda: not link.reachable or timeout.is_overdue(beat))
        self._redis_clock = redis_clock

        self.archive = archive = Archive(link, storage, node, alarms, clock) if storage else None
        self._lease = lease = LeaseKeeper(link, node, limits.lease_seconds, timeout, redis_clock, clock)
        pubsub = PubSub(link)
        self._notices = notices = Notices(link, node, pubsub, timeout, tasks)
        self.rpc = rpc = Rpc(node, notices, lease, tasks, clock)

        self.routers = Routers(plugins, limits, link.blocking_client, link.async_client, clock)
        self.pending = pending = PendingWork(link, clock)
        cache, wiper = TopologyCache(self.routers), Wiper(link, pending)
        self.topology = topology = Topology(link, node, cache, wiper.wipe, timeout, tasks, clock)
        self._logins = logins = Logins(
            self._find_user, lambda: bool(administrator) or cache.refuses_guest, limits.max_connections, counters, clock
        )
        self._seeder = Seeder(topology, logins, administrator)

        self.capacity = capacity = Capacity(link, disk_room, alarms, tasks)
        stager = Stager(pending, topology, capacity, redis_clock, tasks, clock)
        self.commits = CommitLoops(link, node, pending, stager, topology, capacity, timeout, redis_clock, tasks, clock)
        self.queues = queues = Queues(link, pending, topology, wiper, tasks, message_clock, archive)
        router = BatchRouter(topology, limits.wait_seconds, clock)
        make_sender = partial(Sender, router, queues, pending, capacity, counters, timeout, redis_clock, tasks, clock)

        forwarder = Forwarder(link, topology, router, make_sender, capacity, counters, clock)
        dead_letters = DeadLetters(link, queues, forwarder, alarms, tasks, message_clock)
        deleter = Deleter(topology, queues, wiper, dead_letters, counters, timeout, tasks, message_clock)
        Monitor(link, cache, queues, capacity, alarms, counters, tasks, clock)
        self.archiving = archive and Archiving(
            link, archive, node, topology, lease, queues, wiper, capacity, tasks, clock
        )

        browser = Browser(link, archive)
        channels = Channels(link, node, topology, queues, deleter, limits, timeout, counters, browser)
        listeners = Listeners(pubsub, queues.broadcasts, topology, deleter, limits, counters, timeout, tasks)
        make_catalog = partial(Catalog, link, topology, timeout)
        make_replay = partial(Replay, link, browser, make_sender, timeout)
        make_jobs = partial(Jobs, link, topology, queues, rpc, timeout)
        services = (topology, channels, Exchanges(topology, limits), listeners, deleter)
        make_session = partial(Session, *services, make_sender, make_catalog, make_replay, make_jobs, limits, tasks)
        connection_limits = ConnectionLimits(node, cache, rpc, tasks)
        self._sessions = sessions = Sessions(
            node, make_session, topology, connection_limits, lease, notices, rpc, clock
        )
        beat = limits.lease_seconds / BEATS_PER_LEASE
        self.history = History(link, node, cache, queues, counters, lease, rpc, timeout, redis_clock, tasks, beat)
        Holdings(sessions, rpc)
        self.reloader = Reloader(node, self.routers, cache, rpc, lease, tasks)
        ticker = Ticker(link, node, topology, router, make_sender, capacity, counters, limits, redis_clock)
        self.scheduler = Scheduler(ticker, cache, tasks, message_clock)
        self._make_schedules = partial(Schedules, link, topology, limits, timeout, redis_clock)
        reports = Reports(node, rpc, sessions, counters, alarms, capacity, self.routers, clock, self._tickets)
        self._make_admin = partial(Admin, topology, logins, reports, sessions, deleter, make_catalog, limits)
        self.sweeper = Sweeper(
            link, node, topology, queues, deleter, lease, sessions.__contains__, listeners.has_tap, message_clock
        )

        notices.handle(Wake, queues.wake)
        notices.handle(Changed, lambda notice: notice.node != node and topology.request_sync())
        pubsub.interrupted.connect(topology.request_sync)
        pubsub.interrupted.connect(queues.wake_all)
        lease.renewed.connect(self._on_beat)
        lease.lapsed.connect(self._on_lapse)
        topology.emptied.connect(self._on_emptied)

    @property
    def plugins(self) -> Plugins:
        return self.routers.plugins

    @property
    def not_ready(self) -> str | None:
        """Short memory or disk is no reason, since readers must come and drain it."""
        if not self._running:
            return "the broker is not serving"
        if not self._notices.redis_answers:
            return "Redis is not answering"
        return self.alarms.get("unsafe_redis") or self.alarms.get("emptied_redis")

    @property
    def alarms(self) -> Mapping[Alarm, str]:
        return self._alarms.active

    @property
    def hosts(self) -> Mapping[str, str]:
        return {node: lease.host for node, lease in self._lease.leases.items()}

    async def start(self, *, alone: bool = False) -> None:
        """With `alone`, the caller knows that no other broker is alive on this Redis."""
        await self.routers.start()
        await migrate(self.link, self.clock, alone=alone)
        await self._timeout.run(self.archive.start() if self.archive else require_none(self.link))
        await self._timeout.run(self._lease.join(alone=alone))
        self.tasks.spawn(self._lease.keep())
        self.commits.start()
        await self._notices.start()
        await self._seeder.seed()
        await self.capacity.read()
        self.history.start()
        if self.archiving:
            self.archiving.start()
        self.tasks.spawn(self.sweeper.run())
        # What a dead broker held should be back at the front before the first reader comes.
        with contextlib.suppress(TimeoutError):
            await self.clock.wait_for(self.sweeper.swept.wait(), FIRST_SWEEP_SECONDS)
        self.scheduler.start()
        self._running = True

    async def stop(self) -> None:
        """Finish commits, return what readers hold, and give up the lease."""
        self._running = False
        try:
            await self.clock.wait_for(self._drain(), DRAIN_SECONDS)
        except (TimeoutError, RedMQError):
            log.warning("Stopping with work unfinished. Another broker, or the next start, returns held messages.")
        finally:
            self.commits.stop()
            await self.tasks.cancel()
            for queue in self.queues.of_any_kind():
                queue.close()
            self._alarms.close()
            self._logins.close()
            await self.routers.stop()

    def now(self) -> int:
        return self._redis_clock.now()

    def admit(self) -> Ticket:
        return Ticket(self._tickets, self.limits.max_connections)

    async def authenticate(self, name: str, password: str, host: str) -> UserRecord:
        return await self._logins.authenticate(name, password, host)

    async def open_session(
        self, user: UserRecord, vhost: str, peer: Peer | None, client: str | None = None, patient: bool = False
    ) -> Session:
        if not self._running:
            raise Unavailable("the broker is not serving")
        return await self._sessions.open(user, vhost, peer, client, patient)

    def admin(self, user: str) -> Admin:
        return self._make_admin(user)

    def schedules(self, user: str, vhost: Vhost) -> Schedules:
        return self._make_schedules(user, vhost)

    async def _find_user(self, name: str) -> UserRecord | None:
        # Another broker may have added the user a moment ago. With Redis away, what is known must do.
        if self._notices.redis_answers:
            with contextlib.suppress(Unavailable):
                await self.topology.sync()
        return self.topology.cache.users.get(name)

    async def _drain(self) -> None:
        # Sends that were accepted get their confirms before their connections go, unless more keep coming.
        flushes = [self.tasks.spawn(source.flush()) for source in self.pending.sources]
        await self.clock.wait(asyncio.gather(*flushes, return_exceptions=True), DRAIN_SECONDS / 4)
        with contextlib.suppress(TimeoutError):
            await self.clock.wait_for(suspend_readers(self.queues), DRAIN_SECONDS / 4)
        self._sessions.disconnect_all(Unavailable("the broker is shutting down"))
        while self._sessions or not self.commits.idle:
            await self.clock.sleep(0.005)
        await self.history.close()
        self.commits.stop()
        await self.tasks.cancel()
        await self._lease.leave()

    def _on_beat(self, version: bytes) -> None:
        if version != self.topology.version:
            self.topology.request_sync()
        self.capacity.refresh()

    def _on_lapse(self) -> None:
        log.warning("This broker's lease had ended, so its connections start again")
        self._sessions.disconnect_all(Unavailable("the broker lost its lease, and what it held has been returned"))
        # Another broker may have found Redis empty first, and have no administrator to add.
        self.tasks.spawn(self._seeder.seed_again())

    def _on_emptied(self) -> None:
        self.counters.redis_emptied += 1
        self._alarms.set(
            "emptied_redis",
            "Redis has been emptied: every message, channel and user is gone. Restore it from a backup, "
            "or start a broker with --admin-user and import your definitions",
        )
        self.tasks.spawn(self._seeder.seed_again())
