"""Spare loopback ports."""

import contextlib
import os
import random
import socket

HOST = "127.0.0.1"
# Below the kernel's ephemeral range, so that no outgoing connection takes the port of a server while it restarts.
# Test processes that run side by side each take their own share.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = range(20000 + _WORKER, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))

_ports = iter(random.SystemRandom().sample(PORTS, len(PORTS)))


def free_port():
    """A loopback port that nothing uses, and that this process has not been given before."""
    for port in _ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise RuntimeError("no spare port is left")
