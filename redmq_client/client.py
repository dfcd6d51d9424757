"""The blocking client. Any number of threads may share one."""

import atexit
import inspect
import ssl
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from types import TracebackType
from typing import Any, Self, Unpack

from redmq_client import shared
from redmq_client.admin import BaseClient
from redmq_client.core import log
from redmq_client.core.operation import Blocking
from redmq_client.core.read_ahead import ReadAhead
from redmq_client.core.send_pipeline import Item, SendPipeline
from redmq_client.drivers.blocking import BlockingDriver
from redmq_client.drivers.process import follow_forks, stopping_on_sigterm
from redmq_client.message import Message
from redmq_client.outgoing import Address, SendOptions, Start, Summary
from redmq_client.protocol.errors import DeliveryLost, RedMQError
from redmq_client.shared import Arguments, BaseChannel, BaseListener, BaseStream, ChannelOptions, StreamOptions
from redmq_client.tracing import within
from redmq_client.typed import Decode, decoder
from redmq_client.url import Path, locate

_open_drivers: "weakref.WeakSet[BlockingDriver]" = weakref.WeakSet()


class Client(BaseClient, Blocking):
    """A connection to a broker, made at once and made again whenever it is lost.

    `url` defaults to $REDMQ_URL, then to redmq://localhost:6672. A call raises `Unavailable` once no broker has
    answered for `timeout` seconds. `ca`, `cert` and `key` are PEM files for redmqs://, and `tls` replaces them.
    Listings show the connection's `name`. `vhost` replaces the URL's; with False the client can only administer.
    """

    _driver: BlockingDriver

    def __init__(
        self,
        url: str | None = None,
        *,
        name: str | None = None,
        vhost: str | bool = True,
        timeout: float = 30,
        ca: Path | None = None,
        cert: Path | None = None,
        key: Path | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._driver = BlockingDriver(locate(url, tls, name, vhost, ca=ca, cert=cert, key=key), timeout)
        self._connection = self._driver.connection
        follow_forks(self._driver)
        try:
            self._driver.run(self._connection.first_connection())
        except BaseException:
            self._driver.finish(shared.closed())
            raise
        _open_drivers.add(self._driver)

    def channel(
        self,
        name: str | None = None,
        *,
        prefetch: int | None = None,
        create: bool = True,
        **options: Unpack[ChannelOptions],
    ) -> "Channel":
        """Open a channel, or with no name a private one. `options` are stored on it; those omitted stay."""
        channel = Channel(self._driver, self._connection, name, prefetch, create, options)
        self._driver.run(channel._open())
        return channel

    def stream(
        self, name: str, *, prefetch: int | None = None, create: bool = True, **options: Unpack[StreamOptions]
    ) -> "Stream":
        """Open a stream: a channel that keeps what is read, for `retain` seconds or up to `retain_bytes`."""
        stream = Stream(self._driver, self._connection, name, prefetch, create, options)
        self._driver.run(stream._open())
        return stream

    def listen(self, address: Address, arguments: Arguments = None) -> "Listener":
        """Hear live copies from now on: of a broadcast, or of what matches a tap such as `topic@logs.#`."""
        listener = Listener(self._driver, self._connection, address, arguments)
        self._driver.run(listener._subscription.open())
        return listener

    def send_many(self, pairs: Iterable[Item], **options: Unpack[SendOptions]) -> Summary:
        """`Channel.send_many`, from no channel."""
        return _send_many(self._driver, shared.send_pipeline(self._connection, None, options), pairs)

    def request(self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]) -> Message:
        """`Channel.request`, from no channel."""
        element, reader = self._driver.run(shared.request(self._connection, body, address, None, timeout, options))
        return Message(element, reader, 0, True)

    def close(self) -> None:
        """Commit acks, give back what is unsettled, delete private channels and disconnect."""
        _close(self._driver, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _close(self._driver, error)


class _Open(BaseChannel[BlockingDriver], Blocking):
    """What a channel and a stream share."""

    def send_many(self, pairs: Iterable[Item], **options: Unpack[SendOptions]) -> Summary:
        """Send each `(body, address)` or `(body, address, options)`, in order, and return once all are stored.

        The first failure stops the drawing of items and is raised, with that item's `index` and the `outcomes`
        of all that were drawn from there on. `options` apply to every item.
        """
        return _send_many(self._driver, shared.send_pipeline(self._connection, self.name, options), pairs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._driver.run(self._close(error))

    def _iterate(self, loop: ReadAhead[Message]) -> Generator[Message, None, None]:
        writer, driver, take = self._connection.writer, self._driver, loop.take
        try:
            while True:
                with writer.lock:
                    message = take()
                    if writer.output:
                        driver.flush()
                if message is not None:
                    yield message
                elif not driver.run(loop.fill()):
                    return
        finally:
            # The garbage collector may end an abandoned loop in the middle of anything.
            if writer.lock._is_owned():  # type: ignore[attr-defined]
                writer.defer(loop.abandon)
            else:
                driver.run(loop.leave())


class Channel(_Open):
    def request(self, body: Any, address: Address, timeout: float = 30, **options: Unpack[SendOptions]) -> Message:
        """Send, and return the first reply, which needs no ack. Raises `NoReply` after `timeout` seconds."""
        element, reader = self._driver.run(self._request(body, address, timeout, options))
        return Message(element, reader, 0, True)

    def receive(self, timeout: float | None = None) -> Message | None:
        """One message, or None after `timeout` seconds. Nothing is read ahead."""
        taken = self._driver.run(self._receive(timeout))
        return self._traced(Message)(*taken) if taken else None

    def messages(self, limit: int | None = None, idle: float | None = None) -> Generator[Message, None, None]:
        """Stream at most `limit` messages, until none has come for `idle` seconds."""
        return self._iterate(self._read_ahead(Message, limit, idle))

    def __iter__(self) -> Generator[Message, None, None]:
        return self.messages()

    def consume(self, callback: Callable[[Message], object], threads: int = 1, *, type: Any = None) -> None:  # noqa: A002
        """Call `callback` with each message, until SIGTERM or `stop()`. Ack on return; log and retry on exception.

        With a `type`, each `message.body` is decoded as that, and one that does not fit is rejected.
        """
        decode = None if type is None else decoder(type)
        loops = [self._read_ahead(Message) for _ in shared.workers(callback, threads)]
        errors: list[BaseException] = []

        def stop() -> None:
            for loop in loops:
                loop.stop()

        def work(loop: ReadAhead[Message]) -> None:
            try:
                self._work(loop, callback, decode)
            except BaseException as error:
                errors.append(error)
                stop()

        others = [threading.Thread(target=work, args=(s,), name="redmq-worker", daemon=True) for s in loops[1:]]
        with stopping_on_sigterm(stop):
            for thread in others:
                thread.start()
            work(loops[0])
            for thread in others:
                thread.join()
        if errors:
            raise errors[0]

    def _work(self, loop: ReadAhead[Message], callback: Callable[[Message], object], decode: Decode | None) -> None:
        with closing(self._iterate(loop)) as messages:
            for message in messages:
                try:
                    if decode and not shared.fits(self.name, message, decode):
                        continue
                    if span := message._origin.span:
                        with within(span):
                            result = callback(message)
                    else:
                        result = callback(message)
                except BaseException as error:
                    shared.callback_raised(self.name, message, error)
                    continue
                if inspect.iscoroutine(result):
                    result.close()
                    message.release()
                    raise TypeError("the callback is a coroutine function; use AsyncClient to run it")
                # It has been logged, and the message will come again.
                with suppress(DeliveryLost):
                    message.ack()
        self._readers.losses.clear()


class Stream(BaseStream[BlockingDriver], _Open):
    def read(
        self, start: Start = "next", cursor: str | None = None, limit: int | None = None, idle: float | None = None
    ) -> Generator[Message, None, None]:
        """The messages from `start` on: at most `limit`, until none has come for `idle` seconds.

        A `cursor` is a position that the broker keeps and acks move. `start` counts only while the cursor is new.
        """
        loop = self._read(Message, start, cursor, limit, idle)
        self._driver.run(loop.begin())
        return self._iterate(loop)


class Listener(BaseListener[BlockingDriver], Blocking):
    def receive(self, timeout: float | None = None) -> Message | None:
        """The next copy, or None after `timeout` seconds. A copy needs no ack."""
        element = self._driver.run(self._receive(timeout))
        return Message(element, self._origin(element)) if element else None

    def messages(self, limit: int | None = None, idle: float | None = None) -> Generator[Message, None, None]:
        """At most `limit` copies, until none has come for `idle` seconds."""
        for _ in range(sys.maxsize if limit is None else limit):
            if (message := self.receive(idle)) is None:
                return
            yield message

    def __iter__(self) -> Generator[Message, None, None]:
        return self.messages()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _send_many(driver: BlockingDriver, pipeline: SendPipeline, items: Iterable[Item]) -> Summary:
    iterator = iter(items)
    with pipeline.traced():
        try:
            while not pipeline.failed and pipeline.draw(iterator):
                driver.run(pipeline.advance())
        except Exception:
            # The iterable's own error. What it gave before that still deserves an outcome.
            driver.run(pipeline.finish())
            raise
        return driver.run(pipeline.finish())


def _close(driver: BlockingDriver, error: BaseException | None) -> None:
    _open_drivers.discard(driver)
    try:
        driver.run(shared.close_client(driver.connection, error))
    finally:
        driver.finish(shared.closed())


@atexit.register
def _close_all() -> None:
    """A script that never closes its client still gets its acks committed."""
    for driver in list(_open_drivers):
        try:
            _close(driver, getattr(sys, "last_value", None))
        except RedMQError as error:
            log.warning("%s", error)
