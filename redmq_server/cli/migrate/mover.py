"""Moving one queue's messages, a batch at a time: take, write the journal, mark, store, ack, and strike out."""

import itertools
import secrets
from collections import defaultdict, deque
from collections.abc import Callable

from redmq_client import Client, Invalid, TooLarge
from redmq_client.protocol.wording import counted
from redmq_server.cli.migrate.connection import Connection
from redmq_server.cli.migrate.journal import Batch, Entry, Journal
from redmq_server.cli.migrate.message import Message, restore
from redmq_server.cli.migrate.source import Listed, SourceError
from redmq_server.cli.terminal import remark

# Nothing says how large the messages are until some have come.
FIRST_COUNT = 16
MOST_COUNT = 1000
BATCH_BYTES = 4 * 2**20
# The journal is a message too. This much of it, for each message of a batch, leaves room for other queues' entries.
JOURNAL_BYTES = 64
# How long a first delivery may take, from a queue that has none to give, or other consumers to give them to.
DELIVERY_SECONDS = 10.0
DOUBTFUL_SECONDS = 1.0


class Mover:
    def __init__(self, queue: Listed, connect: Callable[[], Connection], client: Client, journal: Journal) -> None:
        self._queue = queue
        self._connect = connect
        self._client = client
        self._journal = journal
        self._connection: Connection | None = None
        self._count = _first_count(queue)
        self._series = secrets.token_bytes(16)
        self._next_number = 1
        # The batch in hand, the offset behind it, and those of its messages that RedMQ has yet to answer for.
        self._batch: list[Message] = []
        self._offset: int | None = None
        self._unsent: list[Message] = []
        self._unwritten: Entry | None = None
        # The batch's marker, if RabbitMQ has it.
        self._marker: str | None = None
        # Where a stream's last part began when it was first looked at.
        self._last_offset: int | None = None
        # The tags of messages that RedMQ refuses. They stay unacked, so that those behind them can be taken.
        self._held: set[int] = set()
        self.refusal: str | None = None
        self.moved = 0
        # Whether the latest batch had all that there was.
        self.caught_up = False

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def has_batch(self) -> bool:
        return bool(self._batch)

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def step(self) -> None:
        """Move a batch.

        If RedMQ fails, it is kept for the next step. To give it back each time would use up a queue's delivery limit.
        """
        try:
            connection = self._connection = self._connection or self._connect()
            if not self._batch:
                self._take_batch(connection)
            if self._batch:
                self._store_batch(connection)
                self._ack_batch(connection)
        except SourceError:
            self.close()
            raise

    def keep_alive(self) -> None:
        try:
            if self._connection:
                self._connection.keep_alive()
        except SourceError:
            self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._batch, self._held, self._marker = None, [], set(), None

    def _take_batch(self, connection: Connection) -> None:
        name = self._queue.name
        entry = self._journal.read(name)
        earlier, self._offset = entry.batch, entry.offset
        known: list[Message] = []
        new: list[Message] = []
        if earlier:
            known, new = self._take_again(connection, earlier)
            self._series, self._next_number = earlier.series, max(self._next_number, max(earlier.numbers) + 1)
        if not known + new:
            new = self._take(connection, self._count)
        for message in new:
            message.number, self._next_number = self._next_number, self._next_number + 1
        messages = sorted(known + new, key=lambda message: message.number)
        if messages:
            batch = Batch(self._series, [each.number for each in messages], [each.fingerprint for each in messages])
            self._batch, self._unsent, self._unwritten = messages, messages[:], Entry(batch, entry.offset)
        elif earlier:
            self._ack(connection, [])
            self._journal.write(name, Entry(None, entry.offset))

    def _take_again(self, connection: Connection, earlier: Batch) -> tuple[list[Message], list[Message]]:
        """Those of an earlier batch that are still in the queue, with their numbers, and any that came among them."""
        stream = self._queue.type == "stream"
        numbers: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for fingerprint, number in zip(earlier.fingerprints, earlier.numbers, strict=True):
            numbers[fingerprint].append(number)
        known: list[Message] = []
        new: list[Message] = []
        while len(known) < len(earlier.numbers) and len(new) < MOST_COUNT and sum(m.size for m in new) < BATCH_BYTES:
            if not (messages := self._take(connection, min(MOST_COUNT, len(earlier.numbers) - len(known)))):
                break
            for message in messages:
                if (stream or message.redelivered) and numbers[message.fingerprint]:
                    message.number = numbers[message.fingerprint].popleft()
                (known if message.number else new).append(message)
        if stream:
            return known, new
        if connection.mark(earlier.marker, passive=True):
            self._marker = earlier.marker
            return known, new
        if known:
            remark(
                f"Queue {self._queue.name!r} in {self._queue.vhost!r}: {counted(len(known), 'message')} may arrive "
                "twice, since RabbitMQ cannot show whether it has had the acks of an interrupted batch."
            )
        return [], sorted(known + new, key=lambda message: message.tag)

    def _take(self, connection: Connection, count: int) -> list[Message]:
        count = min(count, self._client.max_body_bytes // JOURNAL_BYTES + 1)
        take = self._take_from_stream if self._queue.type == "stream" else self._take_from_queue
        if messages := take(connection, count):
            largest = max(message.size for message in messages)
            self._count = max(1, min(4 * self._count, MOST_COUNT, BATCH_BYTES // largest))
        return messages

    def _take_from_queue(self, connection: Connection, count: int) -> list[Message]:
        queue = self._queue
        ready, consumers = connection.depth(queue.name)
        if not ready:
            deliveries = []
        elif queue.auto_delete:
            deliveries = connection.get(queue.name, count)
        else:
            wait = DOUBTFUL_SECONDS if consumers else DELIVERY_SECONDS
            deliveries = connection.consume(queue.name, min(count, ready), wait)
        self.caught_up = len(deliveries) >= ready
        return [restore(delivery, queue.type) for delivery in deliveries]

    def _take_from_stream(self, connection: Connection, count: int) -> list[Message]:
        name = self._queue.name
        if self._last_offset is None:
            # A stream's length is seconds old, and says nothing of its offsets.
            last = connection.consume(name, 1, DELIVERY_SECONDS if connection.depth(name).ready else 2, "last")
            self._last_offset = restore(last[-1], "stream").offset or 0 if last else -1
        wait = DELIVERY_SECONDS if (self._offset or 0) <= self._last_offset else DOUBTFUL_SECONDS
        deliveries = connection.consume(name, count, wait, "first" if self._offset is None else self._offset)
        messages = [restore(delivery, "stream") for delivery in deliveries]
        if messages:
            self._offset = (messages[-1].offset or 0) + 1
        self.caught_up = len(messages) < count and (self._offset or 0) > self._last_offset
        return messages

    def _store_batch(self, connection: Connection) -> None:
        if self._unwritten:
            self._journal.write(self._queue.name, self._unwritten)
            # A stream's fingerprints have offsets in them, so no other message can be taken for one of a batch.
            if (batch := self._unwritten.batch) and self._queue.type != "stream" and connection.mark(batch.marker):
                self._marker = batch.marker
            self._unwritten = None
        most = self._client.max_body_bytes
        while self._unsent:
            run = _first_run(self._unsent, min(most, BATCH_BYTES))
            if (size := len(run[0].words[-1])) > most:
                self._hold(run[0], f"a body has {size:,} bytes, and --max-body-bytes is {most:,}")
            else:
                self._store(run)
            del self._unsent[: len(run)]

    def _store(self, run: list[Message]) -> None:
        words = itertools.chain.from_iterable(message.words for message in run)
        try:
            self._client.call(
                "REDMQ.INTAKE", self._queue.name, self._series, run[0].number, self._batch[0].number, *words
            )
        except (Invalid, TooLarge) as error:
            if len(run) == 1:
                self._hold(run[0], str(error))
            else:
                # None was stored. Halving finds those at fault.
                self._store(run[: len(run) // 2])
                self._store(run[len(run) // 2 :])

    def _hold(self, message: Message, reason: str) -> None:
        self._held.add(message.tag)
        self.refusal = reason

    def _ack_batch(self, connection: Connection) -> None:
        tags = sorted(message.tag for message in self._batch if message.tag not in self._held)
        self._ack(connection, tags)
        self._batch = []
        self.moved += len(tags)
        self._journal.write(self._queue.name, Entry(None, self._offset))

    def _ack(self, connection: Connection, tags: list[int]) -> None:
        connection.ack(tags if self._held else tags[-1:], self._marker, multiple=not self._held)
        self._marker = None
        connection.depth(self._queue.name)


def _first_count(queue: Listed) -> int:
    """A quorum queue puts what returns behind what returned earlier.

    So to take only a part of what a killed run left, and be killed too, would change the order.
    """
    if queue.type != "quorum":
        return FIRST_COUNT
    average = (queue.message_bytes or 0) // (queue.messages or 1)
    return max(1, min(2 * MOST_COUNT, 8 * BATCH_BYTES // (average + 1)))


def _first_run(messages: list[Message], most_bytes: int) -> list[Message]:
    """As many as one command can take: their numbers must follow one another."""
    size = 0
    for at, message in enumerate(messages[:MOST_COUNT]):
        size += message.size
        if at and (size > most_bytes or message.number != messages[0].number + at):
            return messages[:at]
    return messages[:MOST_COUNT]
