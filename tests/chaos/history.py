"""What senders and readers write down, and the history that is read back from it.

Each process appends fixed-size records to a file of its own, unbuffered, so `kill -9` takes nothing back.
Times come from the monotonic clock, which all processes of one machine share.
"""

import hashlib
import struct
import time
from array import array
from collections import defaultdict
from pathlib import Path

SEND = struct.Struct("<?IId")  # confirmed (or only about to be sent), first number, count, time
DELIVERY = struct.Struct("<BI?d")  # sender, number, marked as redelivered, time
IDENTITY = struct.Struct("<BI")
NOBODY = 255


def make_body(sender, number):
    identity = IDENTITY.pack(sender, number)
    return identity + hashlib.blake2b(identity, digest_size=59).digest()


def identify(body):
    """The sender and number of a body, with `NOBODY` for one that no sender could have made."""
    if isinstance(body, bytes) and len(body) >= IDENTITY.size:
        identity = IDENTITY.unpack_from(body)
        if body == make_body(*identity):
            return identity
    return NOBODY, 0


class SenderLog:
    def __init__(self, directory, sender, clock=time.monotonic):
        self._file = Path(directory, f"{sender}.sent").open("ab", buffering=0)  # noqa: SIM115
        self._clock = clock

    def sending(self, numbers):
        self._file.write(SEND.pack(False, numbers.start, len(numbers), self._clock()))

    def confirmed(self, numbers):
        self._file.write(SEND.pack(True, numbers.start, len(numbers), self._clock()))


class ReaderLog:
    def __init__(self, directory, channel, reader, clock=time.monotonic):
        self._file = Path(directory, f"{channel}@{reader}.read").open("ab", buffering=0)  # noqa: SIM115
        self._clock = clock

    def delivered(self, body, redelivered):
        self._file.write(DELIVERY.pack(*identify(body), redelivered, self._clock()))


class History:
    """Everything written down so far. `read` takes in what is new."""

    def __init__(self, directory):
        self._directory = Path(directory)
        self._offsets = defaultdict(int)
        # By sender, then by number.
        self.sent_at = defaultdict(lambda: array("d"))
        self.confirmed = defaultdict(bytearray)
        self.confirmed_count = 0
        # By channel and reader: the raw `DELIVERY` records, in the reader's order.
        self.deliveries = defaultdict(bytearray)
        # By channel and sender, then by number: when it first arrived, or 0.
        self.arrived_at = defaultdict(lambda: array("d"))

    def read(self):
        # Readers first: a send is written down before it is made, so whatever they have seen is then known.
        fresh = {path: self._new_records(path, DELIVERY) for path in self._directory.glob("*.read")}
        for path in self._directory.glob("*.sent"):
            self._add_sends(int(path.stem), self._new_records(path, SEND))
        for path, records in fresh.items():
            channel, _, reader = path.stem.partition("@")
            self.deliveries[channel, reader] += records
            for sender, number, _, moment in DELIVERY.iter_unpack(records):
                if self.was_sent(sender, number):
                    arrivals = self.arrivals(channel, sender)
                    arrivals[number] = min(arrivals[number] or moment, moment)
        return self

    def was_sent(self, sender, number):
        return number < len(self.sent_at.get(sender, ()))

    def readers_served_since(self, moment):
        latest = (DELIVERY.unpack(records[-DELIVERY.size :]) for records in self.deliveries.values() if records)
        return sum(arrived > moment for *_, arrived in latest)

    def arrivals(self, channel, sender):
        arrivals = self.arrived_at[channel, sender]
        if missing := len(self.sent_at[sender]) - len(arrivals):
            arrivals.extend([0.0] * missing)
        return arrivals

    def _add_sends(self, sender, records):
        for confirmed, first, count, moment in SEND.iter_unpack(records):
            if confirmed:
                self.confirmed[sender][first : first + count] = b"\1" * count
                self.confirmed_count += count
            else:
                assert first == len(self.sent_at[sender]), "a sender's numbers count up from 0"
                self.sent_at[sender].extend([moment] * count)
                self.confirmed[sender] += bytes(count)

    def _new_records(self, path, record):
        with path.open("rb") as file:
            file.seek(self._offsets[path])
            data = file.read()
        data = data[: len(data) - len(data) % record.size]
        self._offsets[path] += len(data)
        return data
