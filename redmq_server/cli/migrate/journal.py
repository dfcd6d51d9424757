"""What a run leaves for the next, in case it is killed: the batches that RedMQ may have and RabbitMQ may still have.

A batch is written here before it is sent, and struck out after its acks and before the next is taken. The next run
sends those messages under the same numbers, and the broker stores only the numbers that it does not have.

Whether the acks arrived cannot be read from the queue, where identical messages may have taken the batch's place. So
a batch has a *marker* in RabbitMQ: an exchange that is declared once the batch is written here, and deleted in the
same write as its acks. So while the marker is there, the batch is taken not to have been acked.
"""

import contextlib
import hashlib
import re

import msgspec

from redmq_client import ChannelOptions, Client, Invalid, NotFound

PREFIX = "redmq.migrate."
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
# No option overrides an operator policy, but only the highest of those applies. This one's key does nothing in RedMQ.
OWN_POLICY, TOP_PRIORITY = {"max-in-memory-length": 1000}, 2**31 - 1


class Batch(msgspec.Struct, frozen=True):
    series: bytes
    numbers: list[int]
    fingerprints: list[bytes]

    @property
    def marker(self) -> str:
        return PREFIX + self.series.hex()


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    batch: Batch | None = None
    # A stream keeps what is read, so this is where to go on from.
    offset: int | None = None


class Journal:
    """The entries of one virtual host's queues, as the last message of a channel."""

    def __init__(self, client: Client, cluster_name: str) -> None:
        self._client = client
        self._name = PREFIX + hashlib.blake2b(cluster_name.encode(), digest_size=4).hexdigest()
        self._entries: dict[str, Entry] = {}
        self._length = 0
        self._declared = self._exempt = False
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
        if not self._exempt:
            pattern = f"^{re.escape(self._name)}$"
            self._client.set_policy(self._name, pattern, OWN_POLICY, priority=TOP_PRIORITY, operator=True)
            self._exempt = True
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
            with contextlib.suppress(NotFound):
                self._client.delete_policy(self._name, operator=True)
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
