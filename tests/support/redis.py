"""Real `redis-server` processes on spare loopback ports: one alone, a Sentinel group and a Cluster."""

import contextlib
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.ports import HOST, free_port

SLOTS = 16384


def _program():
    return shutil.which("redis-server") or "valkey-server"


def has_waitaof():
    """Whether the installed server is of version 7.2 or later."""
    version = re.search(r"v=(\d+)\.(\d+)", subprocess.check_output([_program(), "--version"], text=True))
    return tuple(map(int, version.groups())) >= (7, 2)


def wait_for_redis(condition, what, timeout=60):
    """Return the first true result of `condition`. A Redis that fails to answer is not ready yet."""
    deadline = time.monotonic() + timeout
    error = None
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (redis.RedisError, redis.exceptions.RedisClusterException) as failure:
            error = failure
        time.sleep(0.02)
    raise TimeoutError(f"waited {timeout} s for {what}") from error


class Running:
    """Started on entry to a `with` block, and stopped on leaving it or on failing to start."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()


class RedisServer(Running):
    """One durable Redis. Each setting is a line of its configuration, such as `"maxmemory 10mb"`."""

    arguments = ()
    defaults = (
        "appendonly yes",
        "appendfsync always",
        'save ""',
        "repl-diskless-sync-delay 0",
    )

    def __init__(self, directory, *settings):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.directory = Path(directory) / f"redis-{self.port}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.process = None
        # Written once: Sentinel rewrites the file to record each server's role.
        lines = [f"bind {HOST}", f"port {self.port}", "logfile redis.log", *self.defaults, *settings]
        (self.directory / "redis.conf").write_text("\n".join(lines) + "\n")

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        path = self.directory / "redis.log"
        return path.read_text() if path.exists() else ""

    def client(self, **options):
        """A redis-py client that never repeats a command by itself."""
        options = {"protocol": 2, "socket_timeout": 30, "retry": Retry(NoBackoff(), 0), **options}
        return redis.Redis(HOST, self.port, **options)

    def command(self, *words):
        """Run one command on a connection of its own, and return the reply as text, unparsed."""
        with self.client(decode_responses=True) as client:
            client.response_callbacks.clear()
            return client.execute_command(*words)

    def info(self, section):
        with self.client() as client:
            return client.info(section)

    def configure(self, *settings):
        """Add to its configuration, for its next start."""
        with (self.directory / "redis.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in settings)

    def start(self):
        command = [_program(), self.directory / "redis.conf", *self.arguments]
        self.process = subprocess.Popen(command, cwd=self.directory, stdin=subprocess.DEVNULL)
        wait_for_redis(self._answers, f"Redis on port {self.port}")
        return self

    def _answers(self):
        if not self.running:
            raise RuntimeError(f"Redis exited:\n{self.log}")
        with contextlib.suppress(redis.AuthenticationError):
            self.command("PING")
        return True

    def stop(self):
        # Everything acknowledged is on disk, and a clean shutdown would wait for replicas.
        self.kill()

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def is_primary(self):
        return self.running and self.info("replication")["role"] == "master"

    def online_replicas(self):
        entries = self.info("replication").values()
        return sum(isinstance(entry, dict) and entry["state"] == "online" for entry in entries)


class Sentinel(RedisServer):
    arguments = ("--sentinel",)
    defaults = ()


class Node(RedisServer):
    """A server that can be part of a Cluster."""

    def __init__(self, directory, *settings):
        self.bus_port = free_port()
        super().__init__(directory, "cluster-enabled yes", f"cluster-port {self.bus_port}", *settings)

    def meet(self, others):
        for other in others:
            self.command("CLUSTER", "MEET", HOST, other.port, other.bus_port)


class Group(Running):
    def replicas_of(self, primary):
        running = (server for server in self.servers if server.running)
        return [server for server in running if server.info("replication").get("master_port") == primary.port]


class SentinelGroup(Group):
    """A primary, its replicas and three sentinels. The settings are those of the data servers."""

    name = "redmq"

    def __init__(self, directory, *settings, replicas=2, down_after_ms=2000):
        first = RedisServer(directory, *settings)
        follow = f"replicaof {HOST} {first.port}"
        self.servers = [first, *(RedisServer(directory, *settings, follow) for _ in range(replicas))]
        watch = (
            f"sentinel monitor {self.name} {HOST} {first.port} 2",
            f"sentinel down-after-milliseconds {self.name} {down_after_ms}",
            f"sentinel failover-timeout {self.name} {2 * down_after_ms}",
            f"sentinel parallel-syncs {self.name} {replicas}",
        )
        self.sentinels = [Sentinel(directory, *watch) for _ in range(3)]
        self.url = f"redis+sentinel://{','.join(f'{HOST}:{each.port}' for each in self.sentinels)}/{self.name}"

    def start(self):
        for server in self.servers:
            server.start()
        wait_for_redis(self._replicated, "the replicas")
        for sentinel in self.sentinels:
            sentinel.start()
        self.settle()
        return self

    def stop(self):
        for server in self.sentinels + self.servers:
            server.stop()

    def client(self, **options):
        """A client of the server that is now the primary."""
        return self.primary().client(**options)

    def primary(self):
        state = max(self._states(), key=lambda state: int(state["config-epoch"]))
        return next(server for server in self.servers if server.port == int(state["port"]))

    def failover(self):
        """Ask a sentinel for a manual failover, and return the new primary."""
        old = self.primary()
        sentinel = next(each for each in self.sentinels if each.running)
        wait_for_redis(lambda: sentinel.command("SENTINEL", "FAILOVER", self.name), "a failover to start")
        wait_for_redis(lambda: self.primary() is not old, "a new primary")
        return self.primary()

    def settle(self):
        """Wait until every running server follows one primary, and the sentinels know it and would replace it."""
        wait_for_redis(lambda: self._replicated() and self._agreed(), "the Sentinel group to settle")

    def _states(self):
        replies = [each.command("SENTINEL", "MASTER", self.name) for each in self.sentinels if each.running]
        return [dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies]

    def _replicated(self):
        running = [server for server in self.servers if server.running]
        primaries = [server for server in running if server.is_primary()]
        return len(primaries) == 1 and primaries[0].online_replicas() == len(running) - 1

    def _agreed(self):
        wanted = {
            "port": str(self.primary().port),
            "flags": "master",
            # A broker raises it for as long as a replica is stale.
            "quorum": "2",
            "num-slaves": str(len(self.servers) - 1),
            "num-other-sentinels": str(len(self.sentinels) - 1),
        }
        return self.primary().is_primary() and all(wanted.items() <= state.items() for state in self._states())


class Cluster(Group):
    """A Redis Cluster, by default of three primaries with a replica each."""

    def __init__(self, directory, *settings, shards=3, replicas=1, node_timeout_ms=2000):
        self.shards = shards
        self._directory = directory
        self._settings = (f"cluster-node-timeout {node_timeout_ms}", "repl-ping-replica-period 1", *settings)
        self.servers = [Node(directory, *self._settings) for _ in range(shards * (1 + replicas))]
        self.url = f"redis+cluster://{','.join(f'{HOST}:{server.port}' for server in self.servers)}"
        self._ids = {}

    def start(self):
        for server in self.servers:
            server.start()
        if not self._ids:
            self._form()
        self.settle()
        return self

    def _form(self):
        self._ids = {server: server.command("CLUSTER", "MYID") for server in self.servers}
        for index, server in enumerate(self.servers[: self.shards]):
            server.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            slots = range(SLOTS * index // self.shards, SLOTS * (index + 1) // self.shards)
            server.command("CLUSTER", "ADDSLOTS", *slots)
        for index, server in enumerate(self.servers):
            server.meet(self.servers[:index])
        for index, server in enumerate(self.servers[self.shards :]):
            words = ("CLUSTER", "REPLICATE", self._ids[self.servers[index % self.shards]])
            wait_for_redis(lambda server=server, words=words: server.command(*words), "the nodes to meet")

    def stop(self):
        for server in self.servers:
            server.stop()

    def client(self, **options):
        port = next(server.port for server in self.servers if server.running)
        return redis.RedisCluster(HOST, port, **{"protocol": 2, "socket_timeout": 30, **options})

    def primaries(self):
        return [server for server in self.servers if server.is_primary()]

    def slot(self, key):
        return next(server for server in self.servers if server.running).command("CLUSTER", "KEYSLOT", key)

    def owner(self, slot):
        """The primary that serves `slot`."""
        ranges = self._ranges(next(server for server in self.servers if server.running))
        port = next(ports[0] for first, last, ports in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def failover(self, primary):
        """Have a replica of `primary` take its place by a manual failover, and return that replica."""
        replica = self.replicas_of(primary)[0]
        replica.command("CLUSTER", "FAILOVER")
        wait_for_redis(replica.is_primary, "a new primary")
        return replica

    def add_shard(self):
        """Add a primary with no slots and no replica, and return it."""
        self.servers.append(node := Node(self._directory, *self._settings).start())
        self.shards += 1
        self._ids[node] = node.command("CLUSTER", "MYID")
        node.meet(self.servers[:-1])

        def known_to(server):
            nodes = server.command("CLUSTER", "NODES")
            return all(identity in nodes for identity in self._ids.values())

        wait_for_redis(lambda: all(map(known_to, self.servers)), "the nodes to meet")
        wait_for_redis(lambda: "cluster_state:ok" in node.command("CLUSTER", "INFO"), "the new node to serve")
        return node

    def move_slot(self, slot, target, between_keys=lambda: None):
        """Reshard one slot as `redis-cli --cluster` does, but a key at a time, calling `between_keys` on the way."""
        source = self.owner(slot)
        if source is target:
            return
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        between_keys()
        with source.client() as client:
            while keys := client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
                client.execute_command("MIGRATE", HOST, target.port, keys[0], 0, 30_000)
                between_keys()
        for server in dict.fromkeys([target, source, *self.primaries()]):
            server.command("CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])

    def settle(self):
        """Wait until every running node serves, is in step with its primary and has the same map of slots."""
        # From Redis 7.2, a replica that has been fenced cannot rejoin for a minute.
        wait_for_redis(self._settled, "the Cluster to settle", timeout=90)

    def even_out(self):
        """Undo the moves that Redis makes of a replica to a primary that has none for a moment, as after a failover."""
        while True:
            shards = sorted(self.primaries(), key=lambda primary: primary.online_replicas())
            if shards[-1].online_replicas() - shards[0].online_replicas() < 2:
                return
            moved = self.replicas_of(shards[-1])[0]
            moved.command("CLUSTER", "REPLICATE", self._ids[shards[0]])
            wait_for_redis(lambda moved=moved: moved.info("replication")["master_link_status"] == "up", "a new replica")
            self.settle()

    def _ranges(self, server):
        reply = server.command("CLUSTER", "SLOTS")
        return sorted((first, last, [main[1], *sorted(each[1] for each in rest)]) for first, last, main, *rest in reply)

    def _settled(self):
        running = [server for server in self.servers if server.running]
        maps = [self._ranges(server) for server in running]
        return (
            all("cluster_state:ok" in server.command("CLUSTER", "INFO") for server in running)
            and all(each == maps[0] for each in maps)
            and {port for _, _, ports in maps[0] for port in ports} == {server.port for server in running}
            and sum(server.online_replicas() for server in self.primaries()) == len(running) - self.shards
        )
