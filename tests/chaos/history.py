"""What senders and readers write down, and the history that is read back from it.

Each process appends fixed-size records to a file of its own, unbuffered, so `kill -9` takes nothing back.
Times come from the monotonic clock, which all processes of one machine share and no clock step moves.
"""

import hashlib
import struct
import time
from array import array
from collections import defaultdict
from pathlib import Path

from tests.chaos.workload import SENDERS

SEND = struct.Struct("<BIId")  # event, first number, count, time
SENDING, CONFIRMED, CONFIRMED_ON_REPEAT, DELETED = range(4)
DELIVERY = struct.Struct("<BI?d")  # sender, number, marked as redelivered, time
IDENTITY = struct.Struct("<BI")
MARK = struct.Struct("<QBId")  # value, sender, number, time
NOBODY = 255


def make_body(sender, number):
    identity = IDENTITY.pack(sender, number)
    return identity + hashlib.shake_128(identity).digest(SENDERS[sender].body_bytes - IDENTITY.size)


def identify(body):
    """The sender and number of a body, with `NOBODY` for one that no sender could have made."""
    if isinstance(body, bytes) and len(body) >= IDENTITY.size:
        identity = IDENTITY.unpack_from(body)
        if identity[0] < len(SENDERS) and body == make_body(*identity):
            return identity
    return NOBODY, 0


class _Log:
    def __init__(self, path, clock):
        self._file = path.open("ab", buffering=0)
        self._clock = clock

    def __del__(self):
        self._file.close()


class SenderLog(_Log):
    def __init__(self, directory, sender, clock=time.monotonic):
        super().__init__(Path(directory, f"{sender}.sent"), clock)

    def sending(self, numbers):
        self._write(SENDING, numbers.start, len(numbers))

    def confirmed(self, numbers, on_repeat=False):
        self._write(CONFIRMED_ON_REPEAT if on_repeat else CONFIRMED, numbers.start, len(numbers))

    def deleted(self, numbers, count):
        """The channel of this batch was deleted on request, and the broker counted `count` messages in it."""
        self._write(DELETED, numbers.start, count)

    def _write(self, event, first, count):
        self._file.write(SEND.pack(event, first, count, self._clock()))


class ReaderLog(_Log):
    def __init__(self, directory, channel, reader, clock=time.monotonic):
        super().__init__(Path(directory, f"{channel}@{reader}.read"), clock)

    def delivered(self, body, redelivered):
        self._file.write(DELIVERY.pack(*identify(body), redelivered, self._clock()))


class MarkLog(_Log):
    """One more fact about each message, such as its offset."""

    def __init__(self, directory, fact, reader, clock=time.monotonic):
        super().__init__(Path(directory, f"{fact}@{reader}.marks"), clock)

    def mark(self, value, sender, number):
        self._file.write(MARK.pack(value, sender, number, self._clock()))


class History:
    """Everything written down so far. `read` takes in what is new."""

    def __init__(self, directory):
        self._directory = Path(directory)
        self._offsets = defaultdict(int)
        # By sender, then by number. A time of 0 is never.
        self.sent_at = defaultdict(lambda: array("d"))
        self.confirmed_at = defaultdict(lambda: array("d"))
        self.confirmed = defaultdict(bytearray)
        self.confirmed_count = 0
        # The sender and number of those that were confirmed only when sent again, and so maybe after later ones.
        self.repeated = set()
        # By sender: the numbers of each batch.
        self.batches = defaultdict(list)
        # By sender and a batch's first number: the messages that a delete counted.
        self.deleted = {}
        # By channel and reader: the raw `DELIVERY` records, in the reader's order.
        self.deliveries = defaultdict(bytearray)
        # By channel and sender, then by number: when it first arrived, or 0.
        self._arrived_at = defaultdict(lambda: array("d"))

    def read(self):
        # Readers first: a send is written down before it is made, so whatever they have seen is then known.
        fresh = {path: self._new_records(path, DELIVERY) for path in self._directory.glob("*.read")}
        for path in self._directory.glob("*.sent"):
            self._add_sends(int(path.stem), self._new_records(path, SEND))
        for path, records in fresh.items():
            if records:
                channel, _, reader = path.stem.partition("@")
                self.deliveries[channel, reader] += records
                self._add_arrivals(channel, records)
        return self

    def was_sent(self, sender, number):
        return number < len(self.sent_at.get(sender, ()))

    def readers_of(self, channel):
        return {reader: records for (name, reader), records in self.deliveries.items() if name == channel}

    def marks(self, fact):
        """Every reader's, each in its own order."""
        for path in sorted(self._directory.glob(f"{fact}@*.marks")):
            data = path.read_bytes()
            yield from MARK.iter_unpack(data[: len(data) - len(data) % MARK.size])

    def last_served(self, channel, reader):
        records = self.deliveries.get((channel, reader))
        return DELIVERY.unpack(records[-DELIVERY.size :])[-1] if records else 0.0

    def arrivals(self, channel, sender):
        arrivals = self._arrived_at[channel, sender]
        if missing := len(self.sent_at[sender]) - len(arrivals):
            arrivals.extend([0.0] * missing)
        return arrivals

    def _add_arrivals(self, channel, records):
        by_sender = {sender: self.arrivals(channel, sender) for sender in self.sent_at}
        for sender, number, _, moment in DELIVERY.iter_unpack(records):
            arrivals = by_sender.get(sender, ())
            if number < len(arrivals) and not 0 < arrivals[number] <= moment:
                arrivals[number] = moment

    def _add_sends(self, sender, records):
        for event, first, count, moment in SEND.iter_unpack(records):
            numbers = range(first, first + count)
            if event == SENDING:
                assert first == len(self.sent_at[sender]), "a sender's numbers count up from 0"
                self.sent_at[sender].extend([moment] * count)
                self.confirmed_at[sender].extend([0.0] * count)
                self.confirmed[sender] += bytes(count)
                self.batches[sender].append(numbers)
            elif event == DELETED:
                self.deleted[sender, first] = count
            else:
                self.confirmed_count += self.confirmed[sender].count(0, first, numbers.stop)
                self.confirmed[sender][first : numbers.stop] = b"\1" * count
                self.confirmed_at[sender][first : numbers.stop] = array("d", [moment] * count)
                if event == CONFIRMED_ON_REPEAT:
                    self.repeated.update((sender, number) for number in numbers)

    def _new_records(self, path, record):
        size = path.stat().st_size - self._offsets[path]
        if size < record.size:
            return b""
        with path.open("rb") as file:
            file.seek(self._offsets[path])
            data = file.read(size - size % record.size)
        self._offsets[path] += len(data)
        return data
