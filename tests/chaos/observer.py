"""What a trial sees for itself, as one more client of the brokers and a reader of their logs."""

import contextlib
import time
from collections import Counter

from tests.chaos.checker import Notes
from tests.chaos.history import MarkLog, ReaderLog, SenderLog
from tests.chaos.readers import drain, drain_cursor, drain_ticks
from tests.chaos.workload import BULK, CHANGED, LARGE, STREAM, TICKS

EVICTED = "lease had ended"
BEHIND = "log.behind"


class Observer:
    def __init__(self, rig):
        self._rig = rig
        self.notes = Notes(one_redis=rig.topology != "cluster")
        # What went wrong that the history does not show.
        self.mishaps = []
        # For each killed broker: the seconds until a message that it held was delivered by another.
        self.returns = []
        self.unsynced_bytes_lost = 0
        self.large_log, self.large_sent = SenderLog(rig.directory, LARGE), 0
        self.bulk_log, self.bulk_sent = SenderLog(rig.directory, BULK), 0
        # The messages that drains found waiting, and how many of them were in the archive.
        self.waited = self.archived = 0
        self.kills_in_moves = Counter()
        self._evictions = Counter()
        self._absent, self._absent_before = set(), set()

    def counts(self):
        with self._rig.client() as client:
            return {row["name"]: row for row in client.channels()}

    def drain(self, names):
        """Read what these channels now have ready. Returns how many that was."""
        reader = f"drain{len(self.notes.drains)}"
        self.notes.drains[reader] = time.monotonic()
        rows = {name: row for name, row in self.counts().items() if name in names and row["ready"]}
        with self._rig.client() as client:
            for name, row in rows.items():
                versions = MarkLog(self._rig.directory, name, reader) if name in CHANGED else None
                drain(client, name, row["ready"], ReaderLog(self._rig.directory, name, reader), versions)
                self.waited, self.archived = self.waited + row["ready"], self.archived + row["archived"]
        return sum(row["ready"] for row in rows.values())

    def catch_up(self):
        """Read the stream, as far as it has come, with the cursor that stays behind. Read the ticks too."""
        rows, directory = self.counts(), self._rig.directory
        stream = rows[STREAM]
        with self._rig.client() as client:
            offset = next((row["offset"] for row in client.cursors(STREAM) if row["name"] == BEHIND), 0)
            if count := stream["next_offset"] - offset:
                logs = ReaderLog(directory, BEHIND, "drain"), MarkLog(directory, BEHIND, "drain")
                drain_cursor(client, BEHIND, count, *logs)
            self.waited += count
            self.archived += max(0, stream["first_offset"] + stream["archived"] - offset)
            drain_ticks(client, rows[TICKS]["ready"], MarkLog(directory, TICKS, "drain"))

    @contextlib.contextmanager
    def wrong_clock(self):
        began = time.monotonic()
        try:
            yield
        finally:
            self.notes.clock_steps.append((began, time.monotonic()))

    def excuse(self, *brokers):
        """These are paused or cut off from a Redis, so that they may rightly lose their leases."""
        self._absent.update(brokers)

    def was_evicted(self, broker):
        return broker.log.count(EVICTED) > self._evictions[broker]

    def count_evictions(self):
        """All, and the false ones, since the last call. A broker may log one late, so an excuse lasts a turn more."""
        fresh = Counter({broker: broker.log.count(EVICTED) for broker in self._rig.brokers}) - self._evictions
        self._evictions += fresh
        false = sum(
            count - (broker in self._absent_before) for broker, count in fresh.items() if broker not in self._absent
        )
        self._absent, self._absent_before = set(), self._absent - fresh.keys()
        return fresh.total(), false
