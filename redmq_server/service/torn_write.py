"""Recovery from a crash in the middle of a write to the append-only file.

Redis syncs each write before it answers, so only the last one can be unfinished, and that one was never confirmed.
It is a prefix of valid commands. After a power cut zeros may follow, where the file had grown but its data had not
reached the disk. Anything else is damage, which only a person may decide to cut away.
"""

import collections
import logging
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import IO

from redmq_server.model.errors import StartupError

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**20
HEADER_BYTES = 24
HEADER = re.compile(rb"[*$]\d+\r\n")
TORN_HEADER = re.compile(rb"([*$](\d+\r?)?)?")
COMMAND_START = re.compile(rb"\*\d{1,10}\r\n\$")
# How many places that look like the start of a command are tried, in the search for one behind damage.
LATER_COMMANDS = 100


class _Torn(Exception):
    """The data ends inside a command."""


class _Damaged(Exception):
    """These bytes are no part of a command."""


def ends_like_a_command(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2))
        return file.read() == b"\r\n"


def set_aside_torn_write(path: Path, folder: Path, redis_program: str) -> bool:
    """Move an unfinished last write to a new file in `folder`, and return whether there was one.

    Raises StartupError, and changes nothing, if the file is damaged in any other way.
    """
    size = path.stat().st_size
    with path.open("r+b") as file:
        start = _snapshot_bytes(path, redis_program) if file.read(5) in (b"REDIS", b"VALKE") else 0
        end = _end_of_data(file, start, size)
        try:
            whole = _end_of_whole_writes(file, start, end)
        except _Damaged as damage:
            raise _refusal(path, f"at byte {damage}") from None
        if whole == size:
            return False
        aside = _copy(file, whole, end, size, folder)
        file.truncate(whole)
        os.fsync(file.fileno())
    log.warning(
        "A crash cut short Redis's last write, which was never confirmed. Its %d bytes were moved from the end of %s "
        "to %s, which you may delete",
        *(size - whole, path.name, aside),
    )
    return True


def _refusal(path: Path, where: str) -> StartupError:
    return StartupError(
        f"{path} is damaged {where}, and confirmed messages may lie beyond. Restore a backup, or copy the data "
        "folder and run `redis-check-aof --fix` on that file, which drops everything from the damage on."
    )


def _snapshot_bytes(path: Path, redis_program: str) -> int:
    """The length of the snapshot that a single file starts with. Redis's program checks one if it has this name."""
    report = subprocess.run(["redis-check-rdb", path], executable=redis_program, capture_output=True, check=False)
    found = re.search(rb"\[offset (\d+)\] Checksum OK", report.stdout)
    if not found:
        raise _refusal(path, "in the snapshot that it starts with")
    return int(found[1])


def _end_of_data(file: IO[bytes], start: int, end: int) -> int:
    """Where the zeros at the end begin."""
    while end > start:
        at = file.seek(max(start, end - CHUNK_BYTES))
        if data := file.read(end - at).rstrip(b"\0"):
            return at + len(data)
        end = at
    return start


def _end_of_whole_writes(file: IO[bytes], start: int, end: int) -> int:
    """The end of the last command or transaction that is complete."""
    whole = at = file.seek(start)
    in_transaction = False
    while at < end:
        try:
            name = _read_command(file, end)
        except _Torn:
            if _has_later_command(file, at + 1, end):
                raise _Damaged(at) from None
            break
        at = file.tell()
        in_transaction = name == b"MULTI" or (in_transaction and name != b"EXEC")
        if not in_transaction:
            whole = at
    return whole


def _has_later_command(file: IO[bytes], start: int, end: int) -> bool:
    """Damage can make a command seem to reach past the end, over whole ones.

    A message's body may look like a command too, so one counts only if it follows zeros or ends with the data.
    """
    places: collections.deque[int] = collections.deque(maxlen=LATER_COMMANDS)
    for at in range(start, end, CHUNK_BYTES):
        file.seek(at)
        places.extend(at + found.start() for found in COMMAND_START.finditer(file.read(CHUNK_BYTES + HEADER_BYTES)))
    for place in places:
        file.seek(place - 1)
        follows_zeros = file.read(1) == b"\0"
        try:
            _read_command(file, end)
        except (_Torn, _Damaged):
            continue
        if follows_zeros or file.tell() == end:
            return True
    return False


def _read_command(file: IO[bytes], end: int) -> bytes:
    """Move past one command, and return the start of its name. Its arguments are skipped, not held."""
    name = b""
    for _ in range(_read_header(file, b"*", end)):
        length = _read_header(file, b"$", end)
        stop = file.tell() + length
        if stop >= end:
            raise _Torn
        name = name or file.read(min(length, HEADER_BYTES)).upper()
        file.seek(stop)
        if (ending := file.read(min(2, end - stop))) != b"\r\n":
            raise _Torn if ending == b"\r" else _Damaged(stop)
    return name


def _read_header(file: IO[bytes], kind: bytes, end: int) -> int:
    at = file.tell()
    line = file.readline(min(HEADER_BYTES, max(0, end - at)))
    if line.startswith(kind) and HEADER.fullmatch(line):
        return int(line[1:])
    raise _Torn if at + len(line) >= end and TORN_HEADER.fullmatch(line) else _Damaged(at)


def _copy(file: IO[bytes], start: int, end_of_data: int, size: int, folder: Path) -> str:
    with tempfile.NamedTemporaryFile(dir=folder, prefix="torn-write-", delete=False) as aside:
        file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, end_of_data - file.tell())):
            aside.write(chunk)
        # The zeros become a hole, which takes no room on a disk that may be full.
        aside.truncate(size - start)
        aside.flush()
        os.fsync(aside.fileno())
    return aside.name
