"""The Redis that RedMQ runs for itself when it is given none."""

import asyncio
import contextlib
import logging
import math
import os
import shutil
import subprocess
import time
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from redmq_server.model.errors import StartupError
from redmq_server.service.data_folder import SOCKET_NAME, DataFolder, try_lock
from redmq_server.service.supervision import cancel, describe_exit, end, keep_running

log = logging.getLogger(__name__)

NAME = "The private Redis"
STOP_SECONDS = 5.0
ORPHAN_SECONDS = 30.0
QUIET_LOAD_SECONDS = 2.0

# The whole configuration. No file is named, so no redis.conf of the machine's applies.
CONFIGURATION = {
    "port": "0",
    # Relative to its working folder, which frees Redis from the limit on a socket's path.
    "unixsocket": SOCKET_NAME,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    # A torn last write was never confirmed, so dropping it loses nothing.
    "aof-load-truncated": "yes",
    # A rewrite competes with commits for the processor and the disk, so make it rare and cheap.
    "auto-aof-rewrite-min-size": "256mb",
    "rdbcompression": "no",
    "save": "",
    "maxmemory-policy": "noeviction",
    # Room for a burst of large broadcasts on their way to a broker.
    "client-output-buffer-limit": "pubsub 256mb 0 0",
    # A backup by `redis-cli --rdb` starts at once.
    "repl-diskless-sync-delay": "0",
    "loglevel": "warning",
}

# Runs Redis beside a watcher that ends their process group when standard input closes. Only the server holds the
# other end of that pipe, so Redis stops with it, even after `kill -9`.
LIFELINE = 'exec 3<&0; { read -r _ <&3; kill 0; } & exec "$@" 3<&- </dev/null'


@contextlib.asynccontextmanager
async def private_redis(data_dir: Path, max_memory: int) -> AsyncIterator[str]:
    """Keep a Redis running on `data_dir`, and give its URL."""
    folder = DataFolder(data_dir)
    redis = _Redis(_find_program(), folder, max_memory)
    async with contextlib.AsyncExitStack() as stack:
        try:
            stack.enter_context(folder.claim())
            stack.push_async_callback(redis.stop)
            process = await redis.launch()
        except OSError as error:
            raise StartupError(f"Cannot use the data folder {data_dir} ({error}): choose another --data-dir.") from None
        stack.push_async_callback(cancel, asyncio.create_task(keep_running(NAME, process, redis.launch)))
        yield folder.url


def _find_program() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise StartupError(
            "There is no redis-server or valkey-server on PATH: install one "
            "(`sudo apt install redis-server` or `brew install redis`), or name a running Redis with --redis URL."
        )
    return str(Path(program).absolute())


class _Redis:
    def __init__(self, program: str, folder: DataFolder, max_memory: int) -> None:
        configuration = CONFIGURATION | {"maxmemory": str(max_memory)}
        self._command = [program]
        for name, value in configuration.items():
            self._command += [f"--{name}", *value.split(" ")]
        self._folder = folder
        self._process: Process | None = None
        self._lifeline: IO[bytes] | None = None

    async def launch(self) -> Process:
        """Return once Redis has loaded its data, however long that takes."""
        self._cut_lifeline()
        with self._folder.redis_lock.open("a") as lock:
            await self._outwait_predecessor(lock)
            self._process = process = await self._spawn(lock)
        tell_at = time.monotonic() + QUIET_LOAD_SECONDS
        while not (reply := await self._ask(b"PING")).startswith(b"+PONG"):
            if process.returncode is not None:
                raise StartupError(f"{NAME} {describe_exit(process.returncode)}: {self._last_words()}")
            if reply.startswith(b"-LOADING") and time.monotonic() > tell_at:
                log.info("Loading the data in %s", self._folder.path)
                tell_at = math.inf
            await asyncio.sleep(0.005)
        return process

    async def stop(self) -> None:
        if self._process:
            await end(NAME, self._process, STOP_SECONDS)
        self._cut_lifeline()
        self._folder.remove_shortcut()

    async def _spawn(self, lock: IO[str]) -> Process:
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        if self._folder.redis_log.exists():
            self._folder.redis_log.replace(self._folder.redis_log.with_suffix(".log.1"))
        with os.fdopen(watched, "rb") as stdin, self._folder.redis_log.open("wb") as output:
            return await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", LIFELINE, "redmq-redis", *self._command),
                cwd=self._folder.redis,
                stdin=stdin,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[lock.fileno()],
                umask=0o077,
                # Its own process group, so that Ctrl-C reaches only the broker, which still has commits to finish.
                start_new_session=True,
            )

    async def _outwait_predecessor(self, lock: IO[str]) -> None:
        """Two Redis processes appending to one file would corrupt it."""
        deadline = time.monotonic() + ORPHAN_SECONDS
        while not try_lock(lock):
            if time.monotonic() > deadline:
                raise StartupError(f"An earlier Redis will not stop: end the process that holds {lock.name}.")
            # It is already on its way out, unless its watcher was killed along with the server.
            await self._ask(b"SHUTDOWN NOSAVE")
            await asyncio.sleep(0.02)

    async def _ask(self, command: bytes) -> bytes:
        """The first line of Redis's reply, or nothing if it does not answer."""
        path = self._folder.reach_socket()
        try:
            async with asyncio.timeout(1):
                reader, writer = await asyncio.open_unix_connection(path)
                with contextlib.closing(writer):
                    writer.write(command + b"\r\n")
                    return await reader.readline()
        except OSError:
            return b""

    def _cut_lifeline(self) -> None:
        if self._lifeline:
            self._lifeline.close()

    def _last_words(self) -> str:
        lines = self._folder.redis_log.read_text(errors="replace").strip().splitlines() or [""]
        return f"{lines[-1].split(' # ', 1)[-1]} (see {self._folder.redis_log})"
