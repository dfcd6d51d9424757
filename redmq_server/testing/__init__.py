"""A broker in memory, for testing plugins and applications with no Redis and no server process."""

import asyncio
import math
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from redis import Redis

    from redmq_client import AsyncClient, Client
    from redmq_server.testing.running import Running

__all__ = ["InMemoryBroker"]


class InMemoryBroker:
    """The real broker on fakeredis, in a thread of this process, on spare loopback ports. Each starts empty.

    `plugins` are classes, or paths as for `--plugins`. Other keywords are limits, such as `max_body_bytes=100`.
    Use it in a `with` or an `async with` block.
    """

    def __init__(self, plugins: Iterable[type | str | os.PathLike[str]] = (), **limits: float) -> None:
        if isinstance(plugins, type | str | os.PathLike):
            raise TypeError(f"plugins is a list: write plugins=[{plugins!r}]")
        self._plugins = list(plugins)
        self._limits = limits
        self._started: tuple[threading.Thread, Running] | None = None

    @property
    def url(self) -> str:
        return self._running.urls["native"]

    @property
    def amqp_url(self) -> str:
        return self._running.urls["amqp"].replace("//", "//guest:guest@") + "/%2F"

    @property
    def http_url(self) -> str:
        return self._running.urls["http"]

    @property
    def redis(self) -> "Redis":
        """A client of the same data as a plugin's `self.redis`."""
        return self._running.redis

    def client(self, **options: Any) -> "Client":
        from redmq_client import Client

        return Client(self.url, **options)

    def async_client(self, **options: Any) -> "AsyncClient":
        from redmq_client import AsyncClient

        return AsyncClient(self.url, **options)

    def advance(self, seconds: float) -> None:
        """Move the clock of messages and channels forward. When this returns, what became due has happened."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"a broker cannot be advanced by {seconds} seconds")
        self._running.advance(seconds)

    def __enter__(self) -> Self:
        # Imported late, because pytest loads this package in every project that has RedMQ installed.
        from redmq_server.testing.running import run

        if self._started:
            raise RuntimeError("this broker is already running")
        started: Future[Running] = Future()
        thread = threading.Thread(target=run, args=[self._plugins, self._limits, started], name="redmq", daemon=True)
        thread.start()
        if started.exception():
            thread.join()
        self._started = thread, started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._started:
            (thread, running), self._started = self._started, None
            running.stop()
            thread.join()

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    @property
    def _running(self) -> "Running":
        if self._started is None:
            raise RuntimeError("this broker is not running: use it in a `with` block")
        return self._started[1]
