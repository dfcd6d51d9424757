"""`redmq worker`: a parent that runs none of the user's code, and keeps processes running that do."""

import asyncio
import logging
import pickle
import re
import signal
import socket
import subprocess
import sys
from asyncio.subprocess import Process

import click

from redmq_client.protocol.wording import counted
from redmq_server.cli.options import broker_url, seconds_option, url_option
from redmq_server.cli.worker_process import READY, Job, start_logging
from redmq_server.clock import Clock
from redmq_server.model.errors import StartupError
from redmq_server.service.supervision import cancel, describe_exit, end, keep_running

log = logging.getLogger(__name__)

STOP_SECONDS = 30.0


def _reference(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text) or text.partition(":")[0].endswith(".py"):
        raise ValueError(f"{text!r} is not a module and a name in it, such as shop.jobs:charge")
    return text


@click.command("worker")
@click.argument("function", metavar="MODULE:FUNCTION", type=_reference)
@click.option("--channel", required=True, metavar="NAME", help="The channel to consume.")
@click.option("--threads", type=click.IntRange(1, 10_000), default=1, help="Calls at once in each process.")
@click.option("--processes", type=click.IntRange(1, 256), default=1, help="How many processes to keep running.")
@click.option("--type", "body_type", type=_reference, metavar="MODULE:CLASS", help="Decode each body as this.")
@click.option("--prefetch", type=click.IntRange(1), help="The most messages that a thread reads ahead.")
@seconds_option("--stop-timeout", f"How long calls may take to finish after a signal. [default: {STOP_SECONDS:g}s]")
@url_option
def worker_command(
    function: str,
    channel: str,
    threads: int,
    processes: int,
    body_type: str | None,
    prefetch: int | None,
    stop_timeout: float | None,
    url: str | None,
) -> None:
    """Call a function with each message of a channel.

    A return acks the message, and an exception has it retried. The function may be `async`, and its module may be in
    the current folder. A process that dies is replaced. SIGTERM or Ctrl-C lets the calls under way finish.
    """
    start_logging()
    job = Job(broker_url(url), function, channel, threads, body_type, prefetch)
    if not asyncio.run(_supervise(job, processes, STOP_SECONDS if stop_timeout is None else stop_timeout, Clock())):
        raise click.ClickException("some calls did not finish, so their messages will be delivered again")


async def _supervise(job: Job, processes: int, stop_seconds: float, clock: Clock) -> bool:
    """Returns whether all stopped cleanly."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()
    pool = [_Worker(f"Process {number}", job, ended, clock) for number in range(1, processes + 1)]

    def on_signal() -> None:
        if not ended.done():
            log.info("Stopping once the calls under way have finished")
            ended.set_result(None)
        else:
            for worker in pool:
                worker.kill()

    async def start() -> None:
        # One goes ahead, so that a mistake is reported once.
        await pool[0].start()
        await asyncio.gather(*(worker.start() for worker in pool[1:]))
        log.info("Consuming %r with %s", job.channel, counted(processes * job.threads, "thread"))
        await asyncio.shield(ended)

    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, on_signal)
    running = asyncio.create_task(start())
    await asyncio.wait([running, ended], return_when=asyncio.FIRST_COMPLETED)
    await cancel(running)
    clean = await asyncio.gather(*(worker.stop(stop_seconds) for worker in pool))
    for outcome in running, ended:
        if outcome.done() and not outcome.cancelled():
            outcome.result()
    return all(clean)


class _Worker:
    """It fails `ended` if its process meets a mistake that another would meet too."""

    def __init__(self, name: str, job: Job, ended: asyncio.Future[None], clock: Clock) -> None:
        self._name = name
        self._job = job
        self._ended = ended
        self._clock = clock
        self._process: Process | None = None
        self._link: asyncio.StreamWriter | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None

    async def start(self) -> None:
        process = await self._launch()
        self._supervisor = asyncio.create_task(keep_running(self._name, process, self._launch, self._clock))

    async def stop(self, seconds: float) -> bool:
        if self._supervisor:
            await cancel(self._supervisor)
        clean = True
        if self._process and self._process.returncode is None:
            await end(self._name, self._process, seconds, self._clock)
            clean = self._process.returncode != -signal.SIGKILL
        if self._link:
            self._link.close()
        return clean

    def kill(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.kill()

    async def _launch(self) -> Process:
        if self._link:
            self._link.close()
        ours, theirs = socket.socketpair()
        reader, self._link = await asyncio.open_connection(sock=ours)
        with theirs:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-u", "-P", "-m", "redmq_server.cli.worker_process", str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C reaches only the parent, so it interrupts no call.
                start_new_session=True,
            )
        # The URL may hold a password, so it travels by socket rather than on a command line.
        self._link.write(pickle.dumps(self._job))
        if (answer := await _read_line(reader)) != READY:
            status = await process.wait()
            raise StartupError(answer or f"{self._name} {describe_exit(status)} while starting")
        self._listener = asyncio.create_task(self._listen(reader))
        return process

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        if (mistake := await _read_line(reader)) and not self._ended.done():
            self._ended.set_exception(StartupError(mistake))


async def _read_line(reader: asyncio.StreamReader) -> str:
    try:
        return (await reader.readline()).decode().strip()
    except ConnectionError:
        return ""
