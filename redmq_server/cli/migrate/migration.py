"""Taking turns among the queues, so that one that is long or stuck holds up no other."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from redmq_client import Client, Full, RedMQError, Unavailable
from redmq_client.protocol.wording import counted
from redmq_server.cli.migrate.connection import NOT_FOUND, RESOURCE_LOCKED, Connection, Refused
from redmq_server.cli.migrate.journal import Journal
from redmq_server.cli.migrate.mover import Mover
from redmq_server.cli.migrate.source import Listed, Source, SourceError

LOCK = "redmq.migrate"
LOCK_SECONDS = 5.0
TURN_SECONDS = 1.0
RETRY_SECONDS = 1.0
POLL_SECONDS = 0.25
# Without --follow, how long a queue may make no progress before it is left.
PATIENCE_SECONDS = 15.0
MOST_CONNECTIONS = 32


@dataclass
class Task:
    """One queue, and how far it has come."""

    queue: Listed
    found: int | None = None
    waiting: int = 0
    mover: Mover | None = None
    problem: str | None = None
    finished: bool = False
    stuck_since: float | None = None
    next_turn: float = 0.0

    @property
    def moved(self) -> int:
        return self.mover.moved if self.mover else 0

    @property
    def note(self) -> str | None:
        """Why messages stay in RabbitMQ."""
        mover = self.mover
        refused = mover and mover.held and f"RedMQ refuses {counted(mover.held, 'message')}: {mover.refusal}"
        return "; ".join(filter(None, [self.problem, refused or None])) or None


class Vhost:
    """One virtual host on both brokers. `control` counts the queues' messages, and holds the lock."""

    def __init__(self, name: str, source: Source, control: Connection, client: Client, cluster_name: str) -> None:
        self.control = control
        self.client = client
        self._connect = partial(Connection, source, name)
        self._lock(name)
        self._journal = Journal(client, cluster_name)

    def mover(self, queue: Listed) -> Mover:
        return Mover(queue, self._connect, self.client, self._journal)

    def has_unfinished_batch(self, queue: Listed) -> bool:
        return self._journal.read(queue.name).batch is not None

    def finish(self) -> None:
        self._journal.close()

    def _lock(self, name: str) -> None:
        """An earlier run that RabbitMQ still thinks alive holds messages, which this one would overtake."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self.control.declare_exclusive(LOCK)
                return
            except Refused as error:
                # A user who may only read can still move messages.
                if error.code != RESOURCE_LOCKED:
                    return
            if time.monotonic() > deadline:
                raise SourceError(
                    f"another `redmq migrate` is at work in the virtual host {name!r}. If its machine has gone, "
                    "close the connections named 'redmq migrate' in RabbitMQ"
                )
            time.sleep(RETRY_SECONDS)


class Migration:
    def __init__(self, *, follow: bool, stopping: Callable[[], bool], on_turn: Callable[[Task], None]) -> None:
        self._follow = follow
        self._stopping = stopping
        self._on_turn = on_turn
        self._work: list[tuple[Task, Vhost]] = []
        self._open: set[Mover] = set()

    @property
    def finished(self) -> bool:
        return self._stopping() or (not self._follow and all(task.finished for task, _ in self._work))

    def add(self, work: list[tuple[Task, Vhost]]) -> None:
        self._work += work

    def round(self) -> bool:
        """Give each queue a turn, and return whether any message moved."""
        moved = False
        for task, vhost in self._work:
            if not (self._stopping() or task.finished) and time.monotonic() >= task.next_turn:
                before = task.moved
                self._turn(task, vhost)
                moved |= task.moved > before
                self._on_turn(task)
                for mover in self._open:
                    mover.keep_alive()
        return moved

    def close(self) -> None:
        for task, _ in self._work:
            if task.mover:
                task.problem = task.note
                task.mover.close()

    def _turn(self, task: Task, vhost: Vhost) -> None:
        try:
            ready, consumers = vhost.control.depth(task.queue.name)
        except Refused as error:
            # A queue that has gone has nothing left to move.
            task.problem, task.finished = None if error.code == NOT_FOUND else str(error), not self._follow
            task.waiting, task.next_turn = 0, time.monotonic() + RETRY_SECONDS
            return
        task.waiting = 0 if task.queue.type == "stream" else ready
        mover = task.mover = task.mover or vhost.mover(task.queue)
        if not (ready or mover.has_batch or task.queue.type == "stream" or vhost.has_unfinished_batch(task.queue)):
            task.problem, task.stuck_since, task.finished = None, None, not self._follow
            task.next_turn = time.monotonic() + POLL_SECONDS
            return
        if not mover.has_batch and sum(each.has_batch for each in self._open) >= MOST_CONNECTIONS:
            return
        try:
            self._move(task, mover, consumers)
        except (SourceError, RedMQError) as error:
            passing = isinstance(error, Full | Unavailable) or type(error) is SourceError
            self._note_stuck(task, str(error), PATIENCE_SECONDS if passing else 0)
        finally:
            self._open.add(mover)
            idle = not (mover.has_batch or mover.held) and (task.finished or len(self._open) > MOST_CONNECTIONS)
            if idle or not mover.is_open or (task.finished and mover.has_batch):
                mover.close()
                self._open.discard(mover)

    def _move(self, task: Task, mover: Mover, consumers: int) -> None:
        end = time.monotonic() + TURN_SECONDS
        while time.monotonic() < end and not self._stopping():
            before = mover.moved + mover.held
            mover.step()
            if mover.moved + mover.held == before and not mover.caught_up:
                cause = "it gives its messages to its own consumers" if consumers else "it delivers nothing"
                self._note_stuck(task, cause, PATIENCE_SECONDS)
                return
            task.problem = task.stuck_since = None
            task.waiting = max(0, task.waiting - (mover.moved + mover.held - before))
            # Without --follow, publishers must not keep it going for ever.
            has_all = task.queue.type != "stream" and mover.moved + mover.held >= (task.found or 0)
            if mover.caught_up or (has_all and not self._follow):
                task.finished = not self._follow
                return

    def _note_stuck(self, task: Task, problem: str, patience: float) -> None:
        now = time.monotonic()
        task.problem, task.stuck_since, task.next_turn = problem, task.stuck_since or now, now + RETRY_SECONDS
        task.finished = not self._follow and now - task.stuck_since >= patience
