"""A network of the test's own, in which Redis servers can be cut off from each other."""

import ctypes
import itertools
import os
import shutil
import subprocess

import pytest

from tests.support.redis import HOST, Node, Sentinel

CLONE_NEWNET = 0x40000000
# Stands for the test itself, and so for its link, in a list of servers.
BROKER = None


class Network:
    """Moves this thread, and all that it starts, into a new network namespace for the length of a `with` block."""

    def __enter__(self):
        if not (shutil.which("nft") and shutil.which("ip")):
            pytest.skip("splitting a network needs nftables and iproute2")
        self._libc = ctypes.CDLL(None)
        self._home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        if self._libc.unshare(CLONE_NEWNET):
            os.close(self._home)
            pytest.skip("making a network namespace needs root")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self._sources = {BROKER: HOST}
        return self

    def __exit__(self, *exception):
        assert self._libc.setns(self._home, CLONE_NEWNET) == 0
        os.close(self._home)

    def join(self, group):
        """Give each server of a group that has not started an address to connect from."""
        for server in [*group.servers, *getattr(group, "sentinels", ())]:
            source = self._sources[server] = f"127.0.1.{len(self._sources)}"
            announce = "sentinel announce-ip" if isinstance(server, Sentinel) else "replica-announce-ip"
            server.configure(f"bind-source-addr {source}", f"{announce} {HOST}", f"cluster-announce-ip {HOST}")
            # Redis takes only 127.0.0.1 for local.
            server.configure("protected-mode no")
        return group

    def split(self, *cuts):
        """Drop every packet between the two sides of each cut, and no others."""
        rules = []
        for left, right in cuts:
            for client, server in [*itertools.product(left, right), *itertools.product(right, left)]:
                if server is not BROKER:
                    ports = f"{{ {server.port}, {server.bus_port} }}" if isinstance(server, Node) else server.port
                    source = self._sources[client]
                    rules += [f"ip saddr {source} tcp dport {ports} drop", f"ip daddr {source} tcp sport {ports} drop"]
        chain = "\n".join(["type filter hook input priority 0;", *rules])
        script = f"table ip split\ndelete table ip split\ntable ip split {{\nchain input {{\n{chain}\n}}\n}}\n"
        subprocess.run(["nft", "-f", "-"], input=script, text=True, check=True)

    def heal(self):
        self.split()
