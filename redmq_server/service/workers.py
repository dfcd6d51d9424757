"""The parent's side of `--workers`: it starts broker processes, relays their logs and replaces those that end."""

import asyncio
import contextlib
import dataclasses
import os
import pickle
import signal
import socket
import subprocess
import sys
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Sequence

from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.service import logs
from redmq_server.service.hangups import on_hangup
from redmq_server.service.settings import Settings, Summary, WorkerJob
from redmq_server.service.sockets import Listener
from redmq_server.service.supervision import cancel, describe_exit, end, keep_running

# Longer than a broker allows itself.
STOP_SECONDS = 15.0
MAX_LOG_LINE_BYTES = 2**20


@contextlib.asynccontextmanager
async def workers(
    settings: Settings, groups: Sequence[Sequence[Listener]], redis_url: str, clock: Clock
) -> AsyncIterator[Summary]:
    """Keep a worker running on each group of listeners.

    The parent keeps the sockets open, so connections wait in the backlog while a worker is replaced.
    """
    later = settings.without_first_contents()
    pool = [
        _Worker(number, later if number > 1 else settings, group, redis_url, clock)
        for number, group in enumerate(groups, 1)
    ]

    def reload() -> None:
        for worker in pool:
            worker.reload()

    try:
        # One goes ahead. It meets any mistake by itself, and on the private Redis knows that all others are dead.
        summary = await pool[0].start(alone=settings.redis_url is None)
        for outcome in await asyncio.gather(*(worker.start() for worker in pool[1:]), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        with on_hangup(reload):
            yield summary
    finally:
        await asyncio.gather(*(worker.stop() for worker in pool))


class _Worker:
    _summary: Summary

    def __init__(
        self, number: int, settings: Settings, listeners: Sequence[Listener], redis_url: str, clock: Clock
    ) -> None:
        self._clock = clock
        self._number = number
        self._name = f"Worker {number}"
        self._listeners = listeners
        self._job = WorkerJob(
            settings, redis_url, [(endpoint, listening.fileno()) for endpoint, listening in listeners]
        )
        self._process: Process | None = None
        self._serving = self._owes_reload = False
        self._job_socket: asyncio.StreamWriter | None = None
        self._relay: asyncio.Task[None] | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self, *, alone: bool = False) -> Summary:
        process = await self._launch(alone=alone)
        self._job = dataclasses.replace(self._job, settings=self._job.settings.without_first_contents())
        self._supervisor = asyncio.create_task(keep_running(self._name, process, self._launch, self._clock))
        return self._summary

    def reload(self) -> None:
        """One that is starting cannot take the signal yet, and may have read the old files already."""
        self._owes_reload = not self._serving
        if self._serving and self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGHUP)

    async def stop(self) -> None:
        if self._supervisor:
            await cancel(self._supervisor)
        for listener in self._listeners:
            listener.socket.close()
        await self._end_process()

    async def _launch(self, *, alone: bool = False) -> Process:
        self._serving = False
        await self._end_process()
        ours, theirs = socket.socketpair()
        reader, self._job_socket = await asyncio.open_connection(sock=ours)
        output, sink = socket.socketpair()
        self._relay = asyncio.create_task(self._relay_log(output))
        with theirs, sink:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-u", "-P", "-m", "redmq_server.service.worker", str(theirs.fileno())),
                # The same path as ours, so that it finds the same plugins.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=sink.fileno(),
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno(), *(descriptor for _, descriptor in self._job.sockets)],
                # Ctrl-C reaches only the parent, which then stops everything in order.
                start_new_session=True,
            )
        # The job holds secrets, so it travels by socket rather than on a command line.
        self._job_socket.write(pickle.dumps(dataclasses.replace(self._job, alone=alone)))
        try:
            answer = pickle.loads(await reader.read())
        except (EOFError, ConnectionError):
            raise StartupError(f"{self._name} {describe_exit(await process.wait())} while starting.") from None
        if isinstance(answer, StartupError):
            raise answer
        self._summary, self._serving = answer, True
        if self._owes_reload:
            self.reload()
        return process

    async def _end_process(self) -> None:
        if self._process:
            await end(self._name, self._process, STOP_SECONDS, self._clock)
        if self._job_socket:
            self._job_socket.close()
        if self._relay:
            # A process that a plugin started may still hold the other end.
            await self._clock.wait(self._relay, 1)
            await cancel(self._relay)

    async def _relay_log(self, output: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=output, limit=MAX_LOG_LINE_BYTES)
        with contextlib.closing(writer):
            while not reader.at_eof():
                try:
                    line = await reader.readline()
                except ValueError:
                    line = b"(part of an overlong line was dropped)"
                if line:
                    logs.relay(line, self._number)
