"""The data folder of a private Redis: its layout, its locks and the way to its socket.

broker.lock   held by the one server that may use the folder
redis.lock    held by its Redis, which can briefly outlive a killed server
reserve       empty room on the disk, held for Redis to drain and rewrite in
archive/      the older part of long backlogs and streams, once there is any
redis/        owner-only: the append-only files, the socket and Redis's log
"""

import fcntl
import hashlib
import os
import socket
import stat
from pathlib import Path
from typing import IO
from urllib.parse import quote

import platformdirs

from redmq_server.model.errors import StartupError

SOCKET_NAME = "redis.sock"
# A unix socket's path must fit in 108 bytes on Linux and 104 on macOS, with its terminator.
MAX_SOCKET_PATH_BYTES = 103


def find_data_dir(given: Path | None) -> Path:
    chosen = given or os.environ.get("REDMQ_DATA_DIR") or platformdirs.user_data_dir("redmq")
    return Path(chosen).expanduser().resolve()


def private_redis_url(data_dir: Path | None = None) -> str:
    """The URL of the private Redis that is running in `data_dir`, by default the one that `redmq serve` would use."""
    folder = DataFolder(find_data_dir(data_dir))
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(5)
            probe.connect(str(folder.reach_socket()))
    except OSError as error:
        folder.remove_shortcut()
        raise StartupError(
            f"Cannot reach a private Redis in {folder.path} ({error.strerror or error}): "
            "start `redmq serve`, or name its --data-dir."
        ) from None
    return folder.url


def try_lock(file: IO[str]) -> bool:
    """The kernel drops such a lock when its last holder ends, however it ends, so none is ever stale."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.redis = path / "redis"
        self.redis_lock = path / "redis.lock"
        self.archive = path / "archive"
        self.reserve = path / "reserve"
        self.redis_log = self.redis / "redis.log"
        self._socket = self.redis / SOCKET_NAME
        self._shortcut: Path | None = None
        name = os.fsencode(self._socket)
        if len(name) > MAX_SOCKET_PATH_BYTES or not str(path).isprintable():
            # Not $TMPDIR, which can be too long itself.
            self._shortcut = Path(f"/tmp/redmq-{os.geteuid()}/{hashlib.sha256(name).hexdigest()[:24]}.sock")
        self.url = f"unix://{quote(str(self._shortcut or self._socket))}"

    def claim(self) -> IO[str]:
        """Create the folder and lock it, until the file that is returned is closed."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        lock = (self.path / "broker.lock").open("a+")
        if not try_lock(lock):
            with lock:
                lock.seek(0)
                raise StartupError(
                    f"Another RedMQ (process {lock.read().strip()}) is using the data folder {self.path}: "
                    "stop it, or give this one its own --data-dir."
                )
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        self.redis.mkdir(exist_ok=True)
        self.redis.chmod(0o700)
        return lock

    def reach_socket(self) -> Path:
        """A path to Redis's socket that is short enough to connect to: where need be, a link made on the spot."""
        if self._shortcut is None:
            return self._socket
        home = self._shortcut.parent
        home.mkdir(0o700, exist_ok=True)
        found = home.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
            raise StartupError(f"{home} is not a private folder of this user: remove it, or use a shorter --data-dir.")
        if not self._shortcut.is_symlink():
            self._shortcut.symlink_to(self._socket)
        return self._shortcut

    def remove_shortcut(self) -> None:
        if self._shortcut and not self._socket.exists():
            self._shortcut.unlink(missing_ok=True)
