"""The processes of one run: Redis, brokers, the proxies in front of them, senders and readers."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

from redmq_client import Client
from tests.chaos.workload import CHANNELS, EXCHANGE, SENDERS
from tests.support.proxy import Proxy
from tests.support.redis import HOST, Cluster, RedisServer, SentinelGroup
from tests.support.server import Server

ROOT = Path(__file__).parents[2]
TOPOLOGIES = {"single": (RedisServer, 1), "sentinel": (SentinelGroup, 3), "cluster": (Cluster, 3)}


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


class Rig(contextlib.ExitStack):
    def __init__(self, directory, topology):
        super().__init__()
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.topology = topology
        self.senders, self.readers = [], []

    def start(self):
        kind, broker_count = TOPOLOGIES[self.topology]
        self.redis = self.enter_context(kind(self.directory))
        url = self.redis.url
        if self.topology == "single":
            # Sentinels and Cluster nodes hand out their servers' own addresses, so only here can a proxy stand between.
            self.redis_proxy = self.enter_context(Proxy(self.redis.port))
            url = f"redis://{HOST}:{self.redis_proxy.port}"
        self.brokers = [Server(self.directory / f"broker{index}", redis=url) for index in range(broker_count)]
        for broker in self.brokers:
            broker.start()
            self.callback(broker.kill)
        self.proxies = {
            "native": [self.enter_context(Proxy(broker.port)) for broker in self.brokers],
            "amqp": [self.enter_context(Proxy(broker.amqp_port)) for broker in self.brokers],
        }
        with self.client() as client:
            client.declare_exchange(EXCHANGE, "fanout")
            client.channel("rejects")
            for name in "shared", "picky", "vault":
                client.channel(name, max_attempts=None, dead_letter="rejects").bind(f"{EXCHANGE}@")

    def client(self):
        return Client(self.brokers[0].url)

    def start_traffic(self, rate, seed):
        for channel in CHANNELS:
            for protocol in channel.readers:
                self.add_reader(channel.name, protocol)
        for sender, protocol in enumerate(SENDERS):
            arguments = sender, rate / len(SENDERS), f"{seed}/{sender}", *self._ports(protocol, sender)
            self.senders.append(self._worker("senders", f"sender{sender}", protocol, *arguments))

    def add_reader(self, channel, protocol):
        reader = len(self.readers)
        arguments = channel, reader, *self._ports(protocol, reader + 1)
        self.readers.append(self._worker("readers", f"reader{reader}", protocol, *arguments))

    def crashes(self):
        """What ended or failed that the schedule did not touch."""
        workers = [worker for worker in self.senders + self.readers if worker.process.poll()]
        return [
            *(f"{worker.log.stem} ended: {worker.log.read_text()[-600:]}" for worker in workers),
            *(f"{broker.directory.name} ended" for broker in self.brokers if broker.process.poll() is not None),
            *(f"{broker.directory.name} logged a traceback" for broker in self.brokers if "Traceback" in broker.log),
        ]

    def _ports(self, protocol, first):
        """Every broker's port, starting with a different one for each worker."""
        ports = [proxy.port for proxy in self.proxies[protocol]]
        return ports[first % len(ports) :] + ports[: first % len(ports)]

    def _worker(self, module, name, protocol, *arguments):
        worker = Worker(module, self.directory / f"{name}.log", protocol, self.directory, *arguments)
        self.callback(worker.kill)
        return worker
