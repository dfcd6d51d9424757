"""The clock and the disk of the machine that one server seems to run on. machine.c is the server's half."""

import contextlib
import ctypes
import mmap
import os
import struct
import subprocess
from pathlib import Path

SYNCED = struct.Struct("=QQ")  # inode, length
SETTINGS = ("number", "clock_offset_ms", "sync_delay_ms", "sync_gap_ms", "archive_error", "archive_stalls", "kill_at")
# The steps of a segment's life at which a broker can be killed, in the order of `enum step` in machine.c.
STEPS = ("claimed", "half written", "synced", "being swapped", "about to be read", "being returned", "freed")


class Settings(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in SETTINGS]


def build_library(directory):
    """Compile machine.c, and return the value for `LD_PRELOAD`."""
    library = Path(directory, "machine.so")
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl", "-pthread"],
        check=True,
    )
    return str(library)


class Machine:
    """Holds for every process that starts in or below `directory` with the library preloaded."""

    def __init__(self, directory, number, ports):
        self.directory = Path(directory)
        self.number = number
        self.ports = ports
        path = self.directory / "machine"
        path.write_bytes(bytes(Settings(number)))
        with path.open("r+b") as file:
            self._settings = Settings.from_buffer(mmap.mmap(file.fileno(), 0))

    def set_clock(self, seconds_ahead):
        self._settings.clock_offset_ms = round(seconds_ahead * 1000)

    @contextlib.contextmanager
    def slow_syncs(self, seconds, gap=0):
        """Each sync takes `seconds` longer, except in the `gap` seconds after one that did."""
        self._settings.sync_delay_ms, self._settings.sync_gap_ms = round(seconds * 1000), round(gap * 1000)
        try:
            yield
        finally:
            self._settings.sync_delay_ms = 0

    def break_archive(self, error=0, stalls=False):
        """Opening or deleting a segment fails with `error`, or waits. With neither, the archive is mended."""
        self._settings.archive_error, self._settings.archive_stalls = error, stalls

    def kill_at(self, step):
        """The next process that takes a segment through this step dies there. With None, none does."""
        self._settings.kill_at = 0 if step is None else STEPS.index(step) + 1

    def lose_unsynced(self, kept_share, zeros):
        """Do to logs and segments what a power cut does, once its processes are dead. Returns the bytes lost.

        A share of what was not synced reached the disk anyway. The rest is gone, or with `zeros` reads as zeros.
        """
        record = self.directory / "synced"
        synced, lost = dict(SYNCED.iter_unpack(record.read_bytes())), 0
        for path in [*self.directory.rglob("*.aof"), *self.directory.rglob("*.seg")]:
            status = path.stat()
            safe = min(synced.get(status.st_ino, 0), status.st_size)
            kept = safe + int((status.st_size - safe) * kept_share)
            os.truncate(path, kept)
            if zeros:
                os.truncate(path, status.st_size)
            lost += status.st_size - kept
            synced[status.st_ino] = path.stat().st_size
        record.write_bytes(b"".join(SYNCED.pack(*entry) for entry in synced.items()))
        return lost
