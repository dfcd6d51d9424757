"""Faults of the machines: their memory, disks, clocks and power."""

import contextlib
import errno
import os
import shutil
import time

import psutil

from tests.chaos.faults.targets import busy_broker, busy_primary, restart
from tests.chaos.workload import BACKLOGS

MIB = 2**20
HOUR = 3600
# Cluster nodes time each other by the wall clock, and some of those timers do not recover from a long step back.
CLUSTER_STEP_SECONDS = 0.9
CLOCK_FOLLOWS_SECONDS = 10


def cap_memory(rig, observer, rng):
    """Put Redis near its cap, or past it."""
    primary = busy_primary(rig, rng)
    memory = primary.info("memory")
    primary.command("CONFIG", "SET", "maxmemory", int(memory["used_memory"] * rng.uniform(0.8, 1.15)))
    time.sleep(rng.uniform(1.5, 4))
    primary.command("CONFIG", "SET", "maxmemory", memory["maxmemory"])
    yield


def slow_syncs(rig, observer, rng):
    server = busy_primary(rig, rng) if rng.random() < 0.5 else rng.choice(rig.servers)
    with rig.machines[server].slow_syncs(rng.uniform(0.02, 0.6)):
        time.sleep(rng.uniform(1, 3))
    yield


@contextlib.contextmanager
def _ballast(rig):
    """Gives a function that takes the private Redis's disk, as another program might, until so many bytes are left."""
    volume = rig.brokers[0].data_dir

    def leave(free):
        try:
            if (size := shutil.disk_usage(volume).free - free) > 0:
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
        except OSError as error:
            # Redis took some meanwhile.
            if error.errno != errno.ENOSPC:
                raise

    with (volume / "ballast").open("wb") as file:
        (volume / "ballast").unlink()
        yield leave


def fill_disk(rig, observer, rng):
    """Sends may be refused, but readers must be able to drain the backlog."""
    with _ballast(rig) as leave:
        for free in 128, 96, 64, rng.randint(4, 48):
            leave(free * MIB)
            time.sleep(0.5)
        observer.drain(BACKLOGS)
    yield


def fill_disk_to_the_last_byte(rig, observer, rng):
    with _ballast(rig) as leave:
        for _ in range(rng.randint(10, 30)):
            leave(0)
            time.sleep(0.1)
    yield


def step_clock(rig, observer, rng):
    """Set the clock of a broker or a primary forward or back, and then right again."""
    server = rng.choice([busy_broker(rig, rng), busy_primary(rig, rng)])
    size = CLUSTER_STEP_SECONDS if rig.topology == "cluster" and server not in rig.brokers else HOUR
    step = rng.choice([size, size, -size])
    with observer.wrong_clock():
        rig.machines[server].set_clock(step)
        time.sleep(rng.uniform(1.5, 3))
        rig.machines[server].set_clock(0)
        deadline = time.monotonic() + CLOCK_FOLLOWS_SECONDS
        while (error := max(_stamp_error(rig, broker) for broker in rig.brokers)) > HOUR / 2:
            if time.monotonic() > deadline:
                observer.mishaps.append(f"after a clock was put right, new messages' times were {error:.0f} s out")
                break
            time.sleep(0.2)
    yield f"{'a broker' if server in rig.brokers else 'Redis'} by {step:+} s"


def _stamp_error(rig, broker):
    with rig.client(broker) as client, client.channel("stamps") as channel:
        channel.send(b"", "stamps")
        message = channel.receive(timeout=30)
        assert message, "a confirmed message was not delivered"
        message.ack()
        return abs(message.time - time.time())


def cut_power(rig, observer, rng):
    """Of the private Redis and its broker, of one primary, or of every Redis server at once."""
    private = rig.topology == "private"
    servers = rig.servers if rng.random() < 0.5 else [busy_primary(rig, rng)]
    processes = rig.brokers if private else servers
    # Only a private Redis is promised to start on a log that ends in zeros.
    kept_share, zeros = rng.choice([0, rng.random()]), rng.random() < 0.6 and private
    with contextlib.ExitStack() as slow:
        # The slower the sync, the more there is to lose.
        for server in servers:
            slow.enter_context(rig.machines[server].slow_syncs(0.15))
        time.sleep(rng.uniform(0.3, 0.8))
        _kill_at_once(processes)
    lost = sum(rig.machines[server].lose_unsynced(kept_share, zeros) for server in servers)
    observer.unsynced_bytes_lost += lost
    if private:
        rig.brokers[0].start()
    else:
        for server in servers:
            restart(server)
    yield f"{len(servers)} of {len(rig.servers)}, {lost:,} bytes {'zeroed' if zeros else 'discarded'}"


def _kill_at_once(servers):
    """With their children, and with no time for any of them to notice another's end."""
    parents = [psutil.Process(server.process.pid) for server in servers]
    for parent in parents:
        parent.suspend()
    children = [child for parent in parents for child in parent.children(recursive=True)]
    for act in psutil.Process.suspend, psutil.Process.kill:
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(child)
    for server in servers:
        server.kill()
    # The trial is the first process of its sandbox, so they are now its children.
    psutil.wait_procs(children, timeout=30)
