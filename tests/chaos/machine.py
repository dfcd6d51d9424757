"""The clock and the disk of the machine that one server seems to run on. machine.c is the server's half."""

import contextlib
import ctypes
import mmap
import os
import struct
import subprocess
from pathlib import Path

SYNCED = struct.Struct("=QQ")  # inode, length


class Settings(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("number", "clock_offset_ms", "sync_delay_ms", "sync_gap_ms")]


def build_library(directory):
    """Compile machine.c, and return the value for `LD_PRELOAD`."""
    library = Path(directory, "machine.so")
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"], check=True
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

    def lose_unsynced(self, kept_share, zeros):
        """Do to Redis's logs what a power cut does, once its processes are dead. Returns the bytes lost.

        A share of what was not synced reached the disk anyway. The rest is gone, or with `zeros` reads as zeros.
        """
        record = self.directory / "synced"
        synced, lost = dict(SYNCED.iter_unpack(record.read_bytes())), 0
        for path in self.directory.rglob("*.aof"):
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
