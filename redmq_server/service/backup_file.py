"""The file that `redmq backup` writes, and making a data folder from it. It is a tar file of these, in order:

redis/000000 and so on   Redis's snapshot, in pieces, since its size is not known at the start
archive/...              the archive's marker and segments, each of which has a checksum of its own
contents.json            what the rest must add up to, so that a file which was cut short is refused
"""

import contextlib
import hashlib
import io
import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from redmq_server.model.errors import StartupError
from redmq_server.service import redis_files
from redmq_server.service.data_folder import DataFolder
from redmq_server.store.archive import BadSegment, segment
from redmq_server.store.archive.storage import MARKER, sync_folder

VERSION = 1
CONTENTS = "contents.json"

# Takes what is being done, and how many bytes of how many, where that is known.
Report = Callable[[str, int, int | None], None]


class Contents(Struct):
    version: int = VERSION
    snapshot_sha256: str = ""
    marker_sha256: str = ""
    segments: int = 0
    # What is wrong with each segment that was needed and could not be copied.
    faults: list[str] = []


class BackupWriter:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._digest = hashlib.sha256()
        self._pieces = 0
        self.contents = Contents()

    def add_to_snapshot(self, data: bytes) -> None:
        self._digest.update(data)
        self._add(f"redis/{self._pieces:06}", data)
        self._pieces += 1

    def add_marker(self, data: bytes) -> None:
        self.contents.marker_sha256 = hashlib.sha256(data).hexdigest()
        self._add(f"archive/{MARKER}", data)

    def add_segment(self, name: str, data: bytes) -> None:
        self.contents.segments += 1
        self._add(f"archive/{name}", data)

    def finish(self) -> None:
        self.contents.snapshot_sha256 = self._digest.hexdigest()
        self._add(CONTENTS, msgspec.json.encode(self.contents))

    def _add(self, name: str, data: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(data), 0o600
        self._tar.addfile(member, io.BytesIO(data))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BackupWriter]:
    """The file takes its name, in place of any earlier one, only once it is whole and on the disk."""
    if path.exists() and not path.is_file():
        raise StartupError(f"Cannot write the backup to {path}: it is not a file.")
    draft = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            with tarfile.open(fileobj=file, mode="w") as tar:
                yield (writer := BackupWriter(tar))
                writer.finish()
            _sync(file)
        draft.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise StartupError(f"Cannot write the backup to {path}: {error.strerror or error}.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def restore(path: Path, folder: DataFolder, report: Report) -> Contents:
    """The folder gets its data only once all of it has been checked."""
    staging = folder.path / "restoring"
    try:
        with path.open("rb") as file, folder.claim():
            if redis_files.has_data(folder.redis) or folder.archive.exists():
                raise StartupError(f"The data folder {folder.path} is not empty: restore into a new one.")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(0o700)
            try:
                contents = _unpack(file, staging, report)
                if (staging / "archive").exists():
                    (staging / "archive").rename(folder.archive)
                    sync_folder(folder.path)
                (staging / redis_files.SINGLE_FILE).rename(folder.redis / redis_files.SINGLE_FILE)
                sync_folder(folder.redis)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            sync_folder(folder.path)
    except (tarfile.TarError, msgspec.DecodeError, BadSegment) as error:
        raise StartupError(f"{path} is not a whole backup of RedMQ: {str(error).splitlines()[0]}") from None
    except OSError as error:
        raise StartupError(f"Cannot restore {path} into {folder.path}: {error}") from None
    return contents


def _unpack(file: IO[bytes], staging: Path, report: Report) -> Contents:
    total, digest, found, stated = os.fstat(file.fileno()).st_size, hashlib.sha256(), Contents(), None
    with tarfile.open(fileobj=file, mode="r|") as tar, (staging / redis_files.SINGLE_FILE).open("wb") as snapshot:
        for member in tar:
            report("Restoring", member.offset, total or None)
            part, _, name = member.name.partition("/")
            is_segment = part == "archive" and segment.NAME.fullmatch(name)
            known = is_segment or part == "redis" or member.name in (CONTENTS, f"archive/{MARKER}")
            if not (known and member.isfile() and (content := tar.extractfile(member))):
                raise tarfile.TarError(f"it has {member.name!r}")
            data = content.read()
            if member.name == CONTENTS:
                stated = msgspec.json.decode(data, type=Contents)
            elif part == "redis":
                digest.update(data)
                snapshot.write(data)
            else:
                if is_segment:
                    segment.unseal(name, data)
                    found.segments += 1
                else:
                    found.marker_sha256 = hashlib.sha256(data).hexdigest()
                _write(staging / member.name, data)
        _sync(snapshot)
    if stated is None:
        raise tarfile.TarError("its end is missing")
    if stated.version > VERSION:
        raise StartupError("The backup was made by a later release of RedMQ: upgrade to restore it.")
    found.snapshot_sha256, found.faults = digest.hexdigest(), stated.faults
    if found != stated:
        raise tarfile.TarError("what it holds is not what was written")
    for each in (*staging.glob("archive/*/"), *staging.glob("archive")):
        sync_folder(each)
    return stated


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(0o770, parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        _sync(file)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
