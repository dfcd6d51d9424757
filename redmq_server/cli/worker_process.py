"""A process of `redmq worker`. Its parent sends it a job over the socket that the argument names.

It answers with a line: READY, or what is wrong. A further line is a mistake that came to light only after that.
"""

import asyncio
import contextlib
import functools
import importlib
import inspect
import logging
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from redmq_client import AsyncClient, Invalid, RedMQError
from redmq_server.cli.options import connect_patiently
from redmq_server.cli.terminal import escape

log = logging.getLogger("redmq.worker")

READY = "ready"
MAX_ANSWER_CHARACTERS = 2000


class Job(NamedTuple):
    url: str | None
    function: str
    channel: str
    threads: int
    body_type: str | None
    prefetch: int | None


def start_logging() -> None:
    """Unless the user's module has done so."""
    logging.basicConfig(level="INFO", format="%(asctime)s %(levelname)-7s [%(process)d] %(message)s")


def main() -> int:
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.set_inheritable(False)
    with parent.makefile("rb") as stream:
        job: Job = pickle.load(stream)
    threading.Thread(target=_stop_with, args=[parent], daemon=True).start()
    started = False

    def answer(text: str = READY) -> None:
        nonlocal started
        started = True
        with contextlib.suppress(OSError):
            parent.sendall(f"{escape(text)[:MAX_ANSWER_CHARACTERS]}\n".encode())

    try:
        _run(job, answer)
    except (RedMQError, TypeError) as error:
        if started and not isinstance(error, Invalid | TypeError):
            log.error("%s", error)
        else:
            answer(str(error))
        return 1
    return 0


def _run(job: Job, ready: Callable[[], None]) -> None:
    sys.path.insert(0, str(Path.cwd()))
    function, body_type = _load(job.function), job.body_type and _load(job.body_type)
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise Invalid(f"{job.function} must be a function that takes one argument, the message") from None
    start_logging()
    name = f"redmq worker {job.function}"

    async def consume() -> None:
        async with (
            AsyncClient(job.url, name=name) as client,
            client.channel(job.channel, prefetch=job.prefetch) as jobs,
        ):
            ready()
            await jobs.consume(function, job.threads, type=body_type)

    with connect_patiently(job.url, name=name) as client:
        if not (inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)):
            with client.channel(job.channel, prefetch=job.prefetch) as jobs:
                ready()
                jobs.consume(function, job.threads, type=body_type)
            return
    asyncio.run(consume())


def _load(reference: str) -> Any:
    name, _, path = reference.partition(":")
    try:
        module = importlib.import_module(name)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
            traceback.print_exc()
        raise Invalid(f"cannot import {name}: {type(error).__name__}: {error}") from None
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise Invalid(str(error)) from None


def _stop_with(parent: socket.socket) -> None:
    """If the parent is killed, finish the calls under way and leave."""
    with contextlib.suppress(OSError):
        parent.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main())
