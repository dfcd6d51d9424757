"""What a server was asked to be, once its options are read and checked."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from redmq_server.model.limits import Limits

FrontEnd = Literal["native", "amqp", "http"]


class Endpoint(NamedTuple):
    """A port to listen on. `option` is the one that sets it."""

    front_end: FrontEnd
    port: int
    tls: bool
    option: str


@dataclass(frozen=True)
class Certificates:
    """PEM text rather than paths, so that workers need no access to the files."""

    chain: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None


@dataclass(frozen=True)
class Definitions:
    path: Path
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class NodeSettings:
    """What one broker and its front ends need."""

    limits: Limits
    plugins: tuple[str, ...] = ()
    administrator: tuple[str, str] | None = field(default=None, repr=False)
    certificates: Certificates | None = None
    host_names: tuple[str, ...] = ()
    watch: bool = False
    default_vhost: str | None = None
    definitions: Definitions | None = None


@dataclass(frozen=True)
class Settings:
    host: str
    endpoints: tuple[Endpoint, ...]
    # None asks for the private Redis.
    redis_url: str | None = field(repr=False)
    allow_volatile_redis: bool
    data_dir: Path
    redis_max_memory: int | None
    workers: int
    log_format: str
    log_level: str
    node: NodeSettings
    # An absolute path or a URL. None is `archive/` in the data folder with the private Redis, and otherwise no archive.
    archive: str | None = field(default=None, repr=False)

    def without_first_contents(self) -> "Settings":
        """For every worker but the first. One that is replaced must not undo what has been changed since."""
        return replace(self, node=replace(self.node, default_vhost=None, definitions=None))


@dataclass(frozen=True)
class WorkerJob:
    """What a parent hands to a worker. `sockets` are descriptors that the worker has inherited."""

    settings: Settings
    redis_url: str = field(repr=False)
    sockets: list[tuple[Endpoint, int]]
    alone: bool = False


class Summary(NamedTuple):
    """What a broker that has started reports for the banner."""

    redis: str
    handlers: list[str]
