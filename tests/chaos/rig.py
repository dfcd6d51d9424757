"""The processes of one run: Redis, brokers, the proxies in front of them, senders and readers."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from redmq_client import Unavailable
from tests.chaos import workload
from tests.chaos.clients import PATIENCE_SECONDS, Ports
from tests.chaos.machine import Machine, build_library
from tests.chaos.plugin import Plugin
from tests.chaos.sandbox import ROOT
from tests.support.files import files_in
from tests.support.proxy import Proxy
from tests.support.redis import HOST, Cluster, RedisServer, SentinelGroup
from tests.support.server import REDMQ, Server

BROKERS = {"private": 1, "single": 2, "sentinel": 3, "cluster": 3}
DETECTION_MS = 2000
VOLUME_MIB = 256
# So small that most of every backlog passes through the archive. With less, its segments would be tiny and many.
REDIS_MIB, SHARD_MIB = 32, 16
# Frequent rewrites, so that faults strike during some and a restart has little to load.
REDIS_SETTINGS = ("auto-aof-rewrite-min-size 24mb",)


class Worker:
    """A sender or a reader."""

    def __init__(self, module, log, *arguments):
        self.log = log
        self._command = [sys.executable, "-m", f"tests.chaos.{module}", *map(str, arguments)]
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class PrivateRedis:
    """The Redis that a broker runs for itself, as its operator can reach it."""

    def __init__(self, broker):
        self._broker = broker

    def command(self, *words):
        with self._broker.redis() as client:
            return client.execute_command(*words)

    def info(self, section):
        with self._broker.redis() as client:
            return client.info(section)

    def kill(self):
        """Along with any child that is rewriting its log."""
        for process in psutil.Process(self._broker.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name().endswith("-server"):
                    process.kill()

    def pause(self):
        self._process = psutil.Process(self.info("server")["process_id"])
        self._process.suspend()

    def resume(self):
        self._process.resume()


class Rig(contextlib.ExitStack):
    """Only for use inside a sandbox. `checkout` is another clone, with its own .venv, whose server is to run."""

    def __init__(self, directory, topology, checkout=None):
        super().__init__()
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.topology = topology
        self.replicated = topology in ("sentinel", "cluster")
        self.redis_bytes = (SHARD_MIB if topology == "cluster" else REDIS_MIB) * 2**20
        self.senders, self.readers = [], {}
        # By broker, Redis server or sentinel.
        self.machines = {}
        self._serve = (Path(checkout, ".venv/bin/python"), *REDMQ[1:], "serve") if checkout else (*REDMQ, "serve")

    def start(self, rate):
        os.environ["LD_PRELOAD"] = build_library(self.directory)
        url = None if self.topology == "private" else self._start_redis()
        self.plugin, self.archive = Plugin(self.directory / "plugins"), self.directory / "archive"
        options = ("--archive", self.archive) if url else ("--redis-max-memory", self.redis_bytes)
        self.brokers = [
            Server(
                self.directory / f"broker{index}", *options, redis=url, plugins=[self.plugin.path], command=self._serve
            )
            for index in range(BROKERS[self.topology])
        ]
        for broker in self.brokers:
            self._add_machine(broker)
        if url is None:
            self._prepare_private_redis(*self.brokers)
        for broker in self.brokers:
            broker.start()
            self.callback(broker.kill)
        self.proxies = {
            "native": [self.enter_context(Proxy(broker.port)) for broker in self.brokers],
            "amqp": [self.enter_context(Proxy(broker.amqp_port)) for broker in self.brokers],
        }
        with self.client() as client:
            workload.declare(client, rate)

    def _start_redis(self):
        settings = (*REDIS_SETTINGS, f"maxmemory {self.redis_bytes}")
        if self.topology == "single":
            self.redis = RedisServer(self.directory, *settings)
            # Sentinels and Cluster nodes hand out their servers' own addresses, so only here can a proxy stand between.
            self.redis_proxy = self.enter_context(Proxy(self.redis.port))
            self.servers, self.sentinels, url = [self.redis], [], f"redis://{HOST}:{self.redis_proxy.port}"
            self._add_machine(self.redis, self.redis_proxy.port)
        else:
            if self.topology == "sentinel":
                self.redis = SentinelGroup(self.directory, *settings, down_after_ms=DETECTION_MS)
            else:
                self.redis = Cluster(self.directory, *settings, replicas=2, node_timeout_ms=DETECTION_MS)
            self.servers, self.sentinels, url = self.redis.servers, getattr(self.redis, "sentinels", []), self.redis.url
            for server in self.servers + self.sentinels:
                self._add_machine(server, server.port, getattr(server, "bus_port", server.port))
        self.enter_context(self.redis)
        return url

    def _prepare_private_redis(self, broker):
        self.redis = PrivateRedis(broker)
        self.servers, self.sentinels = [self.redis], []
        self.machines[self.redis] = self.machines[broker]
        self.archive = broker.data_dir / "archive"
        broker.data_dir.mkdir()
        # The mount ends with the sandbox.
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={VOLUME_MIB}m", "chaos", broker.data_dir], check=True)

    def _add_machine(self, server, *ports):
        self.machines[server] = Machine(server.directory, len(self.machines) + 1, set(ports))

    def client(self, *brokers):
        """A client that no proxy stands in front of. It waits for a broker that is being started again."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return Ports([broker.port for broker in brokers or self.brokers], [], []).client()
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def start_traffic(self, rate, seed):
        for channel in workload.CHANNELS:
            for protocol in [each for each in channel.readers if each in ("native", "amqp", "jobs", "cursor")]:
                reader = str(len(self.readers))
                worker = self._worker("readers", f"reader{reader}", int(reader) + 1, protocol, channel.name, reader)
                self.readers[channel.name, reader] = worker
        for index, sender in enumerate(workload.SENDERS):
            if sender.share:
                self.senders.append(self._worker("senders", f"sender{index}", index, index, rate, seed))

    def dismiss(self, reader):
        """End it, which is no crash."""
        reader.kill()
        self.readers = {key: each for key, each in self.readers.items() if each is not reader}

    def primaries(self):
        if self.topology == "cluster":
            return self.redis.primaries()
        return [self.redis.primary() if self.topology == "sentinel" else self.redis]

    def orphans(self):
        """The files in the archive that no channel needs."""
        files = {str(path.relative_to(self.archive)) for path in files_in(self.archive)}
        for primary in self.primaries():
            for key in primary.command("KEYS", "redmq:segments:*"):
                names = primary.command("ZRANGEBYSCORE", key, 1, "+inf")
                files -= {name if isinstance(name, str) else name.decode() for name in names}
        return sorted(files)

    def signal_senders(self, number):
        for sender in self.senders:
            sender.process.send_signal(number)

    def crashes(self):
        """What ended or failed that the schedule did not touch."""
        workers = [worker for worker in [*self.senders, *self.readers.values()] if worker.process.poll()]
        return [
            *(f"{worker.log.stem} ended: {worker.log.read_text()[-600:]}" for worker in workers),
            *(f"{broker.directory.name} ended" for broker in self.brokers if broker.process.poll() is not None),
            *(f"{broker.directory.name} logged a traceback" for broker in self.brokers if "Traceback" in broker.log),
        ]

    def _worker(self, module, name, first_broker, *arguments):
        native, amqp = ([proxy.port for proxy in self.proxies[protocol]] for protocol in ("native", "amqp"))
        ports = Ports(native, amqp, [broker.http_port for broker in self.brokers]).starting_at(first_broker)
        worker = Worker(module, self.directory / f"{name}.log", self.directory, json.dumps(ports), *arguments)
        self.callback(worker.kill)
        return worker
