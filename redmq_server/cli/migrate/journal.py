"""What a run leaves for the next, in case it is killed: the batches that RedMQ may have and RabbitMQ may still have.

A batch is written here before it is sent, and struck out after its acks and before the next is taken. The next run
sends those messages under the same numbers, and the broker stores only the numbers that it does not have.
"""

import contextlib
import hashlib

import msgspec

from redmq_client import ChannelOptions, Client, Invalid, NotFound

MOST_VERSIONS = 32
# The source's policies have been copied, and one for all queues would otherwise expire or refuse the entries.
KEEP_ALL: ChannelOptions = {
    "max_attempts": None,
    "dead_letter": False,
    "ttl": None,
    "expires": None,
    "max_length": None,
    "max_bytes": None,
    "rate": None,
}


class Batch(msgspec.Struct, frozen=True):
    series: bytes
    numbers: list[int]
    fingerprints: list[bytes]
    # Whether none of it had been delivered before, and the queue's length with it.
    fresh: bool
    length: int

    def is_recognisable(self, length: int) -> bool:
        """Whether a redelivered message with one of these fingerprints can be taken for this batch's own.

        If the acks arrived after all, it is an identical message from further back, which would be lost. That needs
        messages behind the batch to have been delivered, identical messages, and a queue that has become shorter.
        Two of those must be ruled out, unless the queue is exactly as long as it was.
        """
        distinct = len(set(self.fingerprints)) == len(self.fingerprints) > 1
        return length == self.length or self.fresh + distinct + (length > self.length) >= 2


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    batch: Batch | None = None
    # A stream keeps what is read, so this is where to go on from.
    offset: int | None = None


class Journal:
    """The entries of one virtual host's queues, as the last message of a channel."""

    def __init__(self, client: Client, cluster_name: str) -> None:
        self._client = client
        self._name = f"redmq.migrate.{hashlib.blake2b(cluster_name.encode(), digest_size=4).hexdigest()}"
        self._entries: dict[str, Entry] = {}
        self._length = 0
        self._declared = False
        with contextlib.suppress(NotFound):
            while page := client.peek(self._name, self._length, MOST_VERSIONS):
                self._length += len(page)
                try:
                    self._entries = msgspec.msgpack.decode(page[-1].raw, type=dict[str, Entry])
                except msgspec.DecodeError:
                    raise Invalid(f"the channel {self._name!r} holds no journal of a migration: delete it") from None
            self._declared = True

    def read(self, queue: str) -> Entry:
        return self._entries.get(queue, Entry())

    def write(self, queue: str, entry: Entry) -> None:
        if not self._declared:
            self._client.channel(self._name, **KEEP_ALL).close()
            self._declared = True
        entries = {name: each for name, each in (self._entries | {queue: entry}).items() if each != Entry()}
        receipt = self._client.send(msgspec.msgpack.encode(entries), ("", self._name))
        self._entries, self._length = entries, self._length + 1
        if self._length >= MOST_VERSIONS:
            self._keep_only(receipt.id)

    def close(self) -> None:
        if self._declared and not self._entries:
            self._client.delete_channel(self._name)

    def _keep_only(self, latest: str) -> None:
        """A length limit would do this too, but would raise the broker's alarm for dropped messages."""
        with self._client.channel(self._name, create=False) as channel:
            for message in channel.messages(limit=self._length, idle=0):
                if message.id == latest:
                    message.release()
                    break
                message.ack()
        self._length = 1
