"""A small volume that can be filled, mounted where nothing but its own test can see it."""

import errno
import os
import shutil
import subprocess
import weakref
from pathlib import Path

import pytest
from redis import Redis

from tests.support.server import REDMQ, Server

MIB = 2**20
# The mount lasts for as long as `cat` does, which ends with the test's process, however that ends.
HOLD = 'mount "$@" && echo mounted && exec cat'


class Volume:
    """`size` bytes of tmpfs or, with `ext4`, of a file system in a file. The test is skipped if it may not mount one.

    The mount is in a namespace of its own. A program finds it at `path` if its command starts with `enter`.
    The test reaches the same files through `outside`.
    """

    def __init__(self, directory, size, *, ext4=False):
        self.path = Path(directory).resolve() / "volume"
        self._image = self.path.with_suffix(".img") if ext4 else None
        self._size = size

    def __enter__(self):
        if missing := [name for name in ("unshare", "nsenter", "mount") if not shutil.which(name)]:
            pytest.skip(f"a small volume needs {missing[0]}")
        self.path.mkdir(parents=True)
        source = ["-t", "tmpfs", "-o", f"size={self._size}", "tmpfs"]
        if self._image:
            source = ["-o", "loop", self._make_image()]
        as_root = os.geteuid() == 0
        self._holder = subprocess.Popen(
            [
                "unshare",
                "--mount",
                *([] if as_root else ["--map-root-user"]),
                "sh",
                "-c",
                HOLD,
                "sh",
                *source,
                self.path,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (answer := self._holder.stdout.readline().strip()) != "mounted":
            self.__exit__()
            pytest.skip(f"cannot mount a small volume here: {answer}")
        user = () if as_root else ("--user", "--preserve-credentials")
        self.enter = ("nsenter", f"--target={self._holder.pid}", "--mount", *user, f"--wd={self.path.parent}")
        self._filler = self.outside(self.path / "filler")
        return self

    def __exit__(self, *exception):
        self._holder.communicate()
        if self._image:
            self._image.unlink()

    def outside(self, path):
        """How a process outside the namespace names `path`."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    @property
    def free(self):
        return shutil.disk_usage(self.outside(self.path)).free

    def fill(self, leaving=0):
        """Take all but `leaving` bytes of what is free, as another program might."""
        with self._filler.open("ab") as filler:
            step = self.free - leaving
            while (step := min(step, self.free - leaving)) > 0:
                try:
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 2
                else:
                    break

    def unfill(self):
        self._filler.unlink(missing_ok=True)

    def _make_image(self):
        if not shutil.which("mkfs.ext4"):
            pytest.skip("an ext4 volume needs mkfs.ext4")
        with self._image.open("wb") as image:
            image.truncate(self._size)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", self._image], check=True)
        return self._image


class ServerOnVolume(Server):
    """A server whose private Redis keeps its data on `volume`. `data_dir` is that folder as the test reaches it."""

    def __init__(self, volume, *options, command=(*REDMQ, "serve"), **settings):
        data_dir = volume.path / "data"
        super().__init__(
            volume.path.parent, "--data-dir", data_dir, *options, command=(*volume.enter, *command), **settings
        )
        self.data_dir = volume.outside(data_dir)

    def redis(self):
        # Through a descriptor, because the socket's whole path may be too long to connect to.
        folder = os.open(self.data_dir / "redis", os.O_PATH)
        client = Redis(unix_socket_path=f"/proc/self/fd/{folder}/redis.sock")
        weakref.finalize(client, os.close, folder)
        return client
