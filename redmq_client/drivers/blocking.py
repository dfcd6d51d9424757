"""Drives the core from any number of threads.

A thread that waits for the broker reads the socket itself, so a lone caller is never handed from thread to thread.
Other waiters sleep until that leader has read what they need, or leaves. A keeper thread does what cannot wait
for a caller: it reconnects, writes what was deferred, and watches an unattended connection.
"""

import contextlib
import select
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

from redmq_client.core.connection import TICK_SECONDS, Connection
from redmq_client.core.dialer import CONNECT_SECONDS
from redmq_client.core.operation import Op, Wait
from redmq_client.protocol.errors import RedMQError
from redmq_client.url import Location

T = TypeVar("T")

_LINGER_SECONDS = 0.004
# Waiters look up this often, for what no traffic announces, such as a flag that a signal handler set.
_GLANCE_SECONDS = 0.2
# Small enough that the allocator serves each read from its heap, rather than mapping new pages.
_READ_BYTES = 120_000
_MAX_READS = 128
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BlockingDriver:
    def __init__(self, location: Location, timeout: float) -> None:
        self.connection = Connection(location, timeout, self)
        self._writer = self.connection.writer
        self._begin()

    def _begin(self) -> None:
        self._socket: socket.socket | None = None
        self._leader: int | None = None
        self._reading = False
        self._followers: dict[threading.Condition, Callable[[], object]] = {}
        self._keeper: threading.Thread | None = None
        # Unlike an Event, it can be set off from a signal handler or a finalizer.
        self._alarm: SimpleQueue[None] = SimpleQueue()

    def run(self, op: Op[T]) -> T:
        with self._writer.lock:
            if self._keeper is None:
                self._keeper = threading.Thread(
                    target=_keep, args=(weakref.ref(self), self._alarm), name="redmq-client", daemon=True
                )
                self._keeper.start()
            try:
                while True:
                    self._wait(op.send(None))
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                op.close()
                self.flush()
                self._wake()

    def flush(self) -> None:
        output = self._writer.output
        try:
            while output and self._socket:
                del output[: self._socket.send(output)]
        except _NOT_NOW:
            self._alarm.put(None)
        except OSError as error:
            # The broker may have said why it hung up.
            self._read()
            self._drop(error)
        except BaseException as error:
            # Interrupted, so there is no knowing how much was written.
            self._drop(error)
            raise

    def catch_up(self) -> None:
        # A signal handler may have interrupted a read.
        if self._leader is None and not self._reading:
            self._read()
            self._wake()

    def flush_soon(self) -> None:
        self._alarm.put(None)

    def finish(self, error: RedMQError) -> None:
        with self._writer.lock:
            self.connection.finish(error)
            self._drop(error)

    def forked(self) -> None:
        """In a child process: leave the parent's connection to the parent, and make another when it is needed."""
        if self._socket:
            self._socket.close()
        self._begin()
        self.connection.forked()

    def _wait(self, wait: Wait) -> None:
        ready, deadline = wait
        self.flush()
        me = threading.get_ident()
        while not ready():
            self._wake(leaving=False)
            seconds = max(0.0, min(deadline - self.connection.clock(), _GLANCE_SECONDS))
            # A leader meets itself when a signal handler uses the client.
            if self._socket and self._leader in (None, me):
                self._lead(self._socket, me, seconds)
            else:
                self._follow(ready, seconds)
            self._tick()
            if self.connection.clock() >= deadline:
                return

    def _lead(self, sock: socket.socket, me: int, seconds: float) -> None:
        poller = select.poll()
        poller.register(sock, select.POLLIN | select.POLLOUT if self._writer.output else select.POLLIN)
        self._leader = me
        lock = self._writer.lock
        try:
            lock.release()
            events = poller.poll(seconds * 1000)
        finally:
            lock.acquire()
            self._leader = None
        if events:
            self._read()

    def _follow(self, ready: Callable[[], object], seconds: float) -> None:
        turn = threading.Condition(self._writer.lock)
        self._followers[turn] = ready
        try:
            turn.wait(seconds)
        finally:
            del self._followers[turn]

    def _wake(self, leaving: bool = True) -> None:
        """Wake the followers that have what they need and, on `leaving`, one more to lead."""
        need_leader = leaving and self._leader is None and self._socket is not None
        for turn, ready in self._followers.items():
            if ready():
                turn.notify()
            elif need_leader:
                turn.notify()
                need_leader = False

    def _read(self) -> None:
        self._reading = True
        try:
            for _ in range(_MAX_READS):
                if not (sock := self._socket):
                    return
                if not (data := sock.recv(_READ_BYTES)):
                    raise ConnectionResetError("the broker closed the connection")
                self.connection.feed(data)
                # TLS gives one record at a time, so a short read does not mean that there is no more.
                if len(data) < _READ_BYTES and not self.connection.location.tls:
                    return
        except _NOT_NOW:
            pass
        except OSError as error:
            self._drop(error)
        except BaseException as error:
            # Interrupted, so bytes may have gone astray.
            self._drop(error)
            raise
        finally:
            self._reading = False

    def _tick(self) -> None:
        try:
            self.connection.tick()
        except OSError as error:
            self._drop(error)
        self.flush()

    def _drop(self, cause: BaseException) -> None:
        if sock := self._socket:
            self._socket = None
            # Unlike close, this wakes the leader.
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()
            self.connection.disconnected(cause)
        self._alarm.put(None)
        self._wake()

    def _attend(self) -> None:
        """One round of the keeper's."""
        connection = self.connection
        if self._socket is None:
            time.sleep(connection.dialer.pause())
            self._connect()
        with self._writer.lock:
            if self._leader is None:
                self._read()
            self._writer.run_deferred()
            self._tick()
            self._wake()

    def _connect(self) -> None:
        connection = self.connection
        host, tls = connection.dialer.host, connection.location.tls
        if connection.status.error:
            return
        try:
            sock = socket.create_connection(host, CONNECT_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                sock = tls.wrap_socket(sock, server_hostname=host.name)
            sock.setblocking(False)
        except OSError as error:
            with self._writer.lock:
                connection.disconnected(error)
                self._wake()
            self._alarm.put(None)
            return
        with self._writer.lock:
            if connection.status.error:
                sock.close()
                return
            self._socket = sock
            connection.connected()
            self.flush()


def _keep(reference: "weakref.ref[BlockingDriver]", alarm: SimpleQueue[None]) -> None:
    """The keeper. It holds its driver weakly between rounds, so that a forgotten client can be collected."""
    while (driver := reference()) and driver.connection.wanted:
        while not alarm.empty():
            alarm.get()
        driver._attend()
        # Until the connection is ready there may be no caller to read the broker's answers.
        seconds = TICK_SECONDS if driver.connection.status.ready else _LINGER_SECONDS * 5
        del driver
        # A busy caller sets the alarm off again at once, which is cheap only while nobody is waiting on it.
        time.sleep(_LINGER_SECONDS)
        if alarm.empty():
            with contextlib.suppress(Empty):
                alarm.get(timeout=seconds)
                time.sleep(_LINGER_SECONDS)
