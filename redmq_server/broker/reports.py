"""What each broker of the group is doing. Brokers ask each other, so that none of it is written to Redis."""

import contextlib
import os
import resource
import socket
import sys
import threading
from collections.abc import Sized
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from redmq_server.alarms import Alarms
from redmq_server.broker.commit.capacity import Capacity
from redmq_server.broker.sessions import Sessions
from redmq_server.clock import Clock
from redmq_server.cluster.rpc import Method, Rpc
from redmq_server.model.reports import NodeReport, ProcessReport
from redmq_server.model.stats import Counters
from redmq_server.routing import Routers

REPORT = Method("report", type(None), NodeReport, seconds=1.5)


class Reports:
    def __init__(
        self,
        node: str,
        rpc: Rpc,
        sessions: Sessions,
        counters: Counters,
        alarms: Alarms,
        capacity: Capacity,
        routers: Routers,
        clock: Clock,
        tickets: Sized,
    ) -> None:
        self._node = node
        self._rpc = rpc
        self._tickets = tickets
        self._sessions = sessions
        self._counters = counters
        self._alarms = alarms
        self._capacity = capacity
        self._routers = routers
        self._started = clock.time()
        rpc.serve(REPORT, self._own)

    async def gather(self) -> list[NodeReport]:
        """This broker's report, and those of the others that answer in time."""
        return sorted((await self._rpc.call_all(REPORT, None)).values(), key=lambda report: report.started)

    async def _own(self, _: None) -> NodeReport:
        connections = [report for session in self._sessions if (report := session.report())]
        opened = self._sessions.opened
        return NodeReport(
            self._node,
            socket.gethostname(),
            os.getpid(),
            version("redmq"),
            self._started,
            _memory(),
            self._capacity.memory_headroom,
            self._capacity.disk_headroom,
            replace(
                self._counters, exchanges={}, connections_opened=opened, connections_closed=opened - len(connections)
            ),
            dict(self._alarms.active),
            self._routers.statistics(),
            connections,
            len(self._tickets),
            _process(),
            self._capacity.memory.used if self._capacity.memory else None,
        )


def _process() -> ProcessReport:
    threads = _limit(resource.RLIMIT_NPROC)
    # Only Linux has the file, and a sandbox may hide it.
    with contextlib.suppress(OSError):
        threads = threads or int(Path("/proc/sys/kernel/threads-max").read_text())
    files = len(list(os.scandir("/dev/fd")))
    return ProcessReport(files, _limit(resource.RLIMIT_NOFILE), threading.active_count(), threads, os.cpu_count())


def _limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def _memory() -> int:
    """Resident bytes: now on Linux, and elsewhere at their peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
