"""The brokers under test. Each starts when it is first needed, on spare loopback ports and in a temporary folder."""

import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import psutil

from benchmarks import checkout
from tests.support.ports import HOST, free_port
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis import Cluster, RedisServer
from tests.support.server import Server
from tests.support.wait import wait_until

Processes = dict[str, list[psutil.Process]]

SMALL_REDIS = ("--redis-max-memory", "128mb")


@dataclass(frozen=True)
class Broker:
    """Where a broker listens, and its processes by role: "broker" and "redis"."""

    url: str
    processes: Processes


@dataclass(frozen=True)
class Settings:
    # How long one timed run should take.
    seconds: float = 1.2
    # Multiplies every fixed size, such as the million of the backlog.
    scale: float = 1.0
    # The role whose process py-spy watches.
    profile: str | None = None
    # Another checkout, whose server and native client run in place of this one's.
    checkout: Path | None = None
    # Seconds after which a run has failed.
    timeout: float = 45

    def scaled(self, size: int) -> int:
        return max(2, round(size * self.scale))


class Testbed(ExitStack):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self._folder = folder
        self._server: Server | None = None

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self._folder))

    def own_server(
        self, plugins: Sequence[Path] = (), redis: Cluster | None = None, options: Sequence[str] = ()
    ) -> Server:
        """A RedMQ with default settings, not yet started, for a side that would leave its mark on the shared one."""
        command = [*checkout.python(self.settings.checkout), "-m", "redmq_server", "serve"]
        return Server(self.new_folder(), *options, plugins=plugins, redis=redis, command=command)

    @property
    def redmq(self) -> Broker:
        server = self._shared_server()
        return Broker(server.url, processes_of(server))

    @property
    def redmq_amqp(self) -> Broker:
        server = self._shared_server()
        return Broker(server.amqp_url, processes_of(server))

    @cached_property
    def rabbitmq(self) -> Broker:
        rabbit = self.enter_context(RabbitMQ(self.new_folder(), "classic_queue.default_version = 2"))
        return Broker(rabbit.url, {"broker": psutil.Process(rabbit.pid).children()})

    @cached_property
    def jetstream(self) -> Broker:
        port = free_port()
        command = ["nats-server", "--jetstream", "--addr", HOST, "--port", str(port), "--store_dir", self.new_folder()]
        # Debian installs it in /usr/sbin, which only root has on its PATH.
        environment = os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}/usr/sbin"}
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment))
        self.callback(process.kill)
        wait_until(lambda: listens(port))
        return Broker(f"nats://{HOST}:{port}", {"broker": [psutil.Process(process.pid)]})

    @cached_property
    def redis(self) -> Broker:
        redis = self.enter_context(RedisServer(self.new_folder()))
        return Broker(redis.url, {"redis": [psutil.Process(redis.process.pid)]})

    def _shared_server(self) -> Server:
        if self._server is None or self._server.process.poll() is not None:
            self._server = self.enter_context(self.own_server())
        return self._server


def processes_of(server: Server) -> Processes:
    with server.redis() as redis:
        redis_pid = redis.info("server")["process_id"]
    return {"broker": [psutil.Process(server.pid)], "redis": [psutil.Process(redis_pid)]}


def cpu_seconds(processes: Processes) -> dict[str, float]:
    """For each role, with the children that have ended, such as those that rewrite Redis's log."""
    return {role: sum(sum(process.cpu_times()[:4]) for process in group) for role, group in processes.items()}


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
