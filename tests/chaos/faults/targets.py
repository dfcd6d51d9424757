"""Choosing what a fault strikes, and the steps that several faults share."""

import subprocess
import time

from tests.chaos.workload import CHANNELS

# The server's default.
LEASE_SECONDS = 8


def pause(process, seconds):
    process.pause()
    time.sleep(seconds)
    process.resume()


def restart(server):
    """Start a killed Redis. If it refuses a log that ends in half a write, repair that as its operator would."""
    try:
        server.start()
    except RuntimeError:
        log = next(server.directory.rglob("append*.manifest"), server.directory / "appendonly.aof")
        subprocess.run(["redis-check-aof", "--fix", log], input=b"y\n", capture_output=True, check=False)
        server.start()


def busy_broker(rig, rng):
    """A broker that has clients."""
    order = rng.sample(range(len(rig.brokers)), len(rig.brokers))
    return rig.brokers[max(order, key=lambda index: any(proxies[index].in_use for proxies in rig.proxies.values()))]


def busy_primary(rig, rng):
    """A primary that holds a busy channel."""
    if rig.topology == "cluster":
        return rig.redis.owner(busy_slot(rig, rng))
    return rig.redis.primary() if rig.topology == "sentinel" else rig.redis


def busy_slot(rig, rng):
    return rig.redis.slot(rng.choice([*(f"{{/:{channel.name}}}" for channel in CHANNELS[:5]), "{%control}"]))
