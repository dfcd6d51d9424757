"""Where the archive's files are. Every call blocks, so brokers make them in threads."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

# The file that says whose archive it is.
MARKER = "group.json"


class Storage(Protocol):
    """It raises `OSError`, and `FileNotFoundError` for a file that is not there."""

    description: str
    # How many segments are worth writing or reading at once.
    parallel: int
    # It is in the data folder of the private Redis, whose disk it shares, and is not made until it is needed.
    private: bool

    def put(self, name: str, data: bytes) -> None:
        """Return once it would survive a power cut."""

    def put_marker(self, data: bytes) -> None:
        """Unless there is one."""

    def get(self, name: str) -> bytes: ...

    def delete(self, names: list[str]) -> None:
        """Those that are there."""

    def list(self, folder: str = "") -> dict[str, int]:
        """The name and size of each file in one folder, or in all."""


class Folder:
    parallel = 2

    def __init__(self, path: Path, *, private: bool = False) -> None:
        self._path = path
        self.private = private
        self.description = str(path)

    def put(self, name: str, data: bytes) -> None:
        # A share that has been unmounted leaves an empty folder, where no other broker would find the segment.
        (self._path / MARKER).stat()
        path = self._path / name
        try:
            self._write(path, data)
        except FileNotFoundError:
            path.parent.mkdir(0o770, exist_ok=True)
            self._write(path, data)
        sync_folder(path.parent)
        # Each time, because whoever made the folder may have died before it synced this one.
        sync_folder(self._path)

    def put_marker(self, data: bytes) -> None:
        self._path.mkdir(0o770, parents=True, exist_ok=True)
        draft = self._path / f"{MARKER}.{secrets.token_hex(4)}"
        try:
            self._write(draft, data)
            with contextlib.suppress(FileExistsError):
                os.link(draft, self._path / MARKER)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(self._path)
        sync_folder(self._path.parent)

    def get(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def delete(self, names: list[str]) -> None:
        for name in names:
            (self._path / name).unlink(missing_ok=True)
        for folder in {(self._path / name).parent for name in names} - {self._path}:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def list(self, folder: str = "") -> dict[str, int]:
        folders = [folder] if folder else [entry.name for entry in _entries(self._path) if entry.is_dir()]
        found = {}
        for each in folders:
            # The root of a volume has a lost+found.
            with contextlib.suppress(PermissionError) if each == "lost+found" else contextlib.nullcontext():
                for entry in _entries(self._path / each):
                    with contextlib.suppress(FileNotFoundError):
                        found[f"{each}/{entry.name}"] = entry.stat().st_size
        return found

    def _write(self, path: Path, data: bytes) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o660), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())


def _entries(path: Path) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(path) as entries:
        yield from entries


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
