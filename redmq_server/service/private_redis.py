"""The Redis that RedMQ runs for itself when it is given none."""

import asyncio
import contextlib
import logging
import math
import os
import shutil
import signal
import subprocess
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.service import redis_files, torn_write
from redmq_server.service.data_folder import SOCKET_NAME, DataFolder, try_lock
from redmq_server.service.disk_space import MIB, DiskSpace
from redmq_server.service.disk_upkeep import DiskUpkeep
from redmq_server.service.settings import Settings
from redmq_server.service.supervision import cancel, describe_exit, end, keep_running
from redmq_server.store.redis.connection import LinkError
from redmq_server.store.redis.control import Loading, RedisControl

log = logging.getLogger(__name__)

NAME = "The private Redis"
STOP_SECONDS = 5.0
ORPHAN_SECONDS = 30.0
QUIET_LOAD_SECONDS = 2.0
# How Redis ends when it cannot append to its file.
WRITE_FAILED_STATUS = 1

# The whole configuration. No file is named, so no redis.conf of the machine's applies.
CONFIGURATION = {
    "port": "0",
    # Relative to its working folder, which frees Redis from the limit on a socket's path.
    "unixsocket": SOCKET_NAME,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    # Redis would also drop, unseen, all that follows a damaged length. See torn_write.py.
    "aof-load-truncated": "no",
    # Redis would start a rewrite whether or not it fits. See disk_upkeep.py.
    "auto-aof-rewrite-percentage": "0",
    # A rewrite competes with commits for the processor.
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
WATCHER_SCRIPT = 'exec 3<&0; { read -r _ <&3; kill 0; } & exec "$@" 3<&- </dev/null'


@contextlib.asynccontextmanager
async def private_redis(settings: Settings, max_memory: int, clock: Clock) -> AsyncIterator[str]:
    """Keep a Redis running in the data folder, and give its URL."""
    folder = DataFolder(settings.data_dir)
    control = RedisControl(folder.url, clock)
    upkeep = DiskUpkeep(DiskSpace(settings, control), control, clock)
    redis = _Redis(_find_program(), folder, max_memory, control, upkeep, clock)
    async with contextlib.AsyncExitStack() as stack:
        try:
            stack.enter_context(folder.claim())
            stack.push_async_callback(redis.stop)
            process = await redis.launch()
        except OSError as error:
            raise StartupError(
                f"Cannot use the data folder {folder.path} ({error}): choose another --data-dir."
            ) from None
        stack.push_async_callback(cancel, asyncio.create_task(keep_running(NAME, process, redis.launch, clock)))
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
    def __init__(
        self, program: str, folder: DataFolder, max_memory: int, control: RedisControl, upkeep: DiskUpkeep, clock: Clock
    ) -> None:
        configuration = CONFIGURATION | {"maxmemory": str(max_memory)}
        self._program = program
        self._options = [word for name, value in configuration.items() for word in (f"--{name}", *value.split(" "))]
        self._folder = folder
        self._control = control
        self._upkeep = upkeep
        self._clock = clock
        self._process: Process | None = None
        self._process_group: int | None = None
        self._watcher_pipe: IO[bytes] | None = None
        self._upkeep_task: asyncio.Task[None] | None = None

    async def launch(self) -> Process:
        """Return once Redis has loaded its data, however long that takes."""
        await self._stop_upkeep()
        self._end_process_group()
        with self._folder.redis_lock.open("a") as lock:
            await self._wait_for_earlier_redis(lock)
            await self._make_room()
            # Reading the whole file is slow, so only a bad ending or Redis's refusal is reason to.
            last_written = redis_files.last_written(self._folder.redis)
            if last_written and not torn_write.ends_like_a_command(last_written):
                await self._set_aside_torn_write(last_written)
            try:
                process = await self._start(lock)
            except StartupError:
                self._end_process_group()
                # On its way, Redis may have moved an older Redis's single file into a folder.
                last_written = redis_files.last_written(self._folder.redis)
                if not (last_written and await self._set_aside_torn_write(last_written)):
                    raise
                process = await self._start(lock)
        await self._upkeep.check()
        self._upkeep_task = asyncio.create_task(self._upkeep.run())
        return process

    async def stop(self) -> None:
        if await self._stop_upkeep():
            with contextlib.suppress(OSError):
                await self._upkeep.after_stop()
        await self._control.close()
        if self._process:
            await end(NAME, self._process, STOP_SECONDS, self._clock)
        self._end_process_group()
        self._folder.remove_shortcut()

    async def _make_room(self) -> None:
        if removed := await asyncio.to_thread(redis_files.remove_leftovers, self._folder.redis):
            log.info("Removed %.1f MiB of temporary files that a killed Redis left", removed / MIB)
        if self._process is None:
            await self._upkeep.before_first_start()
        else:
            await self._upkeep.before_restart(write_failed=self._process.returncode == WRITE_FAILED_STATUS)

    async def _set_aside_torn_write(self, path: Path) -> bool:
        return await asyncio.to_thread(torn_write.set_aside_torn_write, path, self._folder.path, self._program)

    async def _start(self, lock: IO[str]) -> Process:
        self._process = process = await self._spawn(lock)
        self._process_group = process.pid
        await self._wait_until_loaded(process)
        return process

    async def _spawn(self, lock: IO[str]) -> Process:
        watched, held = os.pipe()
        self._watcher_pipe = os.fdopen(held, "wb")
        if self._folder.redis_log.exists():
            self._folder.redis_log.replace(self._folder.redis_log.with_suffix(".log.1"))
        with os.fdopen(watched, "rb") as stdin, self._folder.redis_log.open("wb") as output:
            return await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", WATCHER_SCRIPT, "redmq-redis", self._program, *self._options),
                cwd=self._folder.redis,
                # From 7.2 on, Redis exits if the environment names a locale that is not installed.
                env=os.environ | {"LC_ALL": "C"},
                stdin=stdin,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[lock.fileno()],
                umask=0o077,
                # Its own process group, so that Ctrl-C reaches only the broker, which still has commits to finish.
                start_new_session=True,
            )

    async def _wait_until_loaded(self, process: Process) -> None:
        self._folder.reach_socket()
        tell_at = self._clock.monotonic() + QUIET_LOAD_SECONDS
        while process.returncode is None:
            try:
                return await self._control.ping()
            except LinkError as error:
                if isinstance(error, Loading) and self._clock.monotonic() > tell_at:
                    log.info("Loading the data in %s", self._folder.path)
                    tell_at = math.inf
            await self._clock.sleep(0.005)
        raise StartupError(f"{NAME} {describe_exit(process.returncode)}: {self._last_log_line()}")

    async def _wait_for_earlier_redis(self, lock: IO[str]) -> None:
        """Two Redis processes appending to one file would corrupt it."""
        deadline = self._clock.monotonic() + ORPHAN_SECONDS
        while not try_lock(lock):
            if self._clock.monotonic() > deadline:
                raise StartupError(f"An earlier Redis will not stop: end the process that holds {lock.name}.")
            # It is already on its way out, unless its watcher was killed along with the server.
            self._folder.reach_socket()
            await self._control.shut_down()
            await self._clock.sleep(0.02)

    async def _stop_upkeep(self) -> bool:
        """Returns whether it was running."""
        task, self._upkeep_task = self._upkeep_task, None
        if task:
            await cancel(task)
        return task is not None

    def _end_process_group(self) -> None:
        """Redis has ended. A process that it forked for a rewrite ignores SIGTERM, and would go on filling the disk."""
        group, self._process_group = self._process_group, None
        if group:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        if self._watcher_pipe:
            self._watcher_pipe.close()

    def _last_log_line(self) -> str:
        lines = self._folder.redis_log.read_text(errors="replace").strip().splitlines() or [""]
        return f"{lines[-1].split(' # ', 1)[-1]} (see {self._folder.redis_log})"
