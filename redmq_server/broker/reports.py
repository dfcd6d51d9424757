"""What each broker of the group is doing. Brokers ask each other, so that none of it is written to Redis."""

import asyncio
import contextlib
import itertools
import os
import resource
import socket
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from redmq_client.protocol.errors import Unavailable
from redmq_server.store import notices

if TYPE_CHECKING:
    from redmq_server.broker.broker import Broker
    from redmq_server.broker.session import Session

ANSWER_SECONDS = 1.5


class Counters(Struct):
    """What one broker has done since it started."""

    # Sends, those of them that failed, and the copies that were stored.
    sent: int = 0
    refused: int = 0
    stored: int = 0
    unroutable: int = 0
    delivered: int = 0
    acked: int = 0
    # Retried or requeued by a reader.
    returned: int = 0
    rejected: int = 0
    dead_lettered: int = 0
    # Dead letters of channels that drop them.
    dropped: int = 0
    failed_logins: int = 0


class ReaderReport(Struct):
    channel: str
    label: str
    held: int
    credit: int
    priority: int
    exclusive: bool
    consumer: bool


class ConnectionReport(Struct):
    id: str
    node: str
    protocol: str
    address: str
    user: str
    vhost: str
    properties: dict[str, Any]
    opened: float
    blocked: str | None
    readers: list[ReaderReport]
    listeners: int
    parts: list[dict[str, Any]] = []


class NodeReport(Struct):
    id: str
    host: str
    pid: int
    version: str
    started: float
    memory: int
    # Bytes that Redis has left before sends are refused, if it has a limit.
    redis_headroom: int | None
    counters: Counters
    handlers: list[dict[str, Any]]
    connections: list[ConnectionReport]


class Reports:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._started = time.time()
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Queue[NodeReport]] = {}

    def own(self) -> NodeReport:
        broker = self._broker
        return NodeReport(
            broker.node,
            socket.gethostname(),
            os.getpid(),
            version("redmq"),
            self._started,
            _memory(),
            broker.commits.gauge.headroom,
            msgspec.structs.replace(broker.counters),
            broker.routers.statistics(),
            [report for session in broker.sessions.values() if (report := _connection(session))],
        )

    async def gather(self) -> list[NodeReport]:
        """This broker's report, and those of the others that answer in time."""
        broker, found = self._broker, [self.own()]
        others = len(broker.lease.leases.keys() - {broker.node})
        if not others or not broker.ready:
            return found
        number = next(self._numbers)
        answers = self._answers[number] = asyncio.Queue()
        broker.notify("", notices.Question(broker.node, number))
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ANSWER_SECONDS):
                    while len(found) <= others:
                        found.append(await answers.get())
        finally:
            del self._answers[number]
        return sorted(found, key=lambda report: report.started)

    def hear(self, notice: notices.Question | notices.Answer | notices.Disconnect) -> None:
        broker = self._broker
        if isinstance(notice, notices.Question):
            if notice.node != broker.node:
                broker.notify(notice.node, notices.Answer(notice.number, Raw(msgspec.json.encode(self.own()))))
        elif isinstance(notice, notices.Answer):
            if notice.number in self._answers:
                self._answers[notice.number].put_nowait(msgspec.json.decode(notice.report, type=NodeReport))
        elif session := broker.sessions.get(notice.session):
            session.disconnect(Unavailable(notice.reason))


def _connection(session: "Session") -> ConnectionReport | None:
    if not (peer := session.peer):
        return None
    readers = [
        ReaderReport(r.record.name, r.label, r.held, r.credit, r.priority, r.exclusive, r.consuming)
        for r in session.readers
    ]
    return ConnectionReport(
        session.id,
        session.broker.node,
        peer.protocol,
        peer.address,
        session.user,
        session.vhost.name,
        msgspec.to_builtins(dict(peer.properties), str_keys=True, enc_hook=repr),
        session.opened,
        session.sender.blocked,
        readers,
        len(session.listeners),
        session.parts(),
    )


def _memory() -> int:
    """Resident bytes: now on Linux, and elsewhere at their peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
