"""What a broker says of itself and its connections."""

from typing import Any

from msgspec import Struct

from redmq_server.model.stats import Alarm, Counters


class ReaderReport(Struct):
    channel: str
    label: str
    held: int
    credit: int
    priority: int
    exclusive: bool
    consumer: bool
    # Seconds for which it has held its oldest message.
    oldest_age: float | None = None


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


class ProcessReport(Struct):
    """What a broker's process uses of the system's limits. None is a figure that the system does not give."""

    open_files: int
    max_open_files: int | None
    threads: int
    max_threads: int | None
    processors: int | None


class NodeReport(Struct):
    id: str
    host: str
    pid: int
    version: str
    started: float
    memory: int
    # Bytes that Redis's memory, and a private Redis's disk, can take before sends are refused.
    redis_headroom: int | None
    disk_headroom: int | None
    counters: Counters
    alarms: dict[Alarm, str]
    handlers: list[dict[str, Any]]
    connections: list[ConnectionReport]
    # All that count towards its limit, those of HTTP too.
    sockets: int
    process: ProcessReport
    # Bytes of memory that Redis uses, where it says. On a Cluster, its fullest primary.
    redis_memory: int | None

    @property
    def name(self) -> str:
        return f"{self.id}@{self.host}"
