"""Listening sockets. They are opened first of all: before twistd drops root, and before there are workers."""

import contextlib
import errno
import ipaddress
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

from redmq_server.model.errors import StartupError
from redmq_server.service.settings import Endpoint

# Room for every client to reconnect at once. The kernel lowers it to net.core.somaxconn.
BACKLOG = 4096
# A peer that vanished without a word is dropped after about two minutes, and the messages that it held return.
KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
SCHEMES = {"native": "redmq", "amqp": "amqp", "http": "http"}

Address = tuple[socket.AddressFamily, tuple[Any, ...]]


class Listener(NamedTuple):
    endpoint: Endpoint
    socket: socket.socket

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        return f"{SCHEMES[self.endpoint.front_end]}{'s' if self.endpoint.tls else ''}://{_join(host, port)}"

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback


def open_listeners(host: str, endpoints: Sequence[Endpoint], workers: int = 1) -> list[list[Listener]]:
    """Each worker's listeners. The kernel spreads connections over the sockets that share a port."""
    addresses = resolve(host)
    with contextlib.ExitStack() as opened:
        groups: list[list[Listener]] = [[] for _ in range(workers)]
        for endpoint in endpoints:
            for address in _available(addresses, endpoint):
                for group in groups:
                    listening = opened.enter_context(_listen(address, endpoint, shared=workers > 1))
                    group.append(Listener(endpoint, listening))
        opened.pop_all()
    return groups


def resolve(host: str) -> list[Address]:
    # Two sockets rather than one dual-stack socket, on which IPv4 peers would appear as ::ffff:a.b.c.d.
    names = ["0.0.0.0", "::"] if host == "::" else [host]
    try:
        found = [entry for name in names for entry in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)]
    except (socket.gaierror, UnicodeError) as error:
        raise StartupError(f"--host {host!r} is neither an address nor a known name ({error}).") from None
    return list(dict.fromkeys((family, address) for family, _, _, _, address in found))


def _available(addresses: list[Address], endpoint: Endpoint) -> list[Address]:
    """Those that this machine has: a name such as localhost may stand for ::1 where there is no IPv6.

    The trial does not share its port, so it also notices another server whose workers would share with ours.
    """
    available = []
    for address in addresses:
        with contextlib.suppress(_NoSuchAddress):
            _listen(address, endpoint, shared=False, trial=True).close()
            available.append(address)
    if not available:
        raise StartupError(
            f"Cannot listen on {addresses[0][1][0]}, which is not an address of this machine: see --host."
        )
    return available


class _NoSuchAddress(StartupError):
    pass


def _listen(address: Address, endpoint: Endpoint, *, shared: bool, trial: bool = False) -> socket.socket:
    family, (host, _, *scope) = address
    try:
        with contextlib.ExitStack() as on_error:
            listening = on_error.enter_context(socket.socket(family))
            _configure(listening, shared=shared)
            listening.bind((host, endpoint.port, *scope))
            if not trial:
                listening.listen(BACKLOG)
            on_error.pop_all()
    except OSError as error:
        kind = _NoSuchAddress if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT) else StartupError
        advice = "stop what is using it, or choose" if error.errno == errno.EADDRINUSE else "choose"
        raise kind(
            f"Cannot listen on {_join(host, endpoint.port)} ({error.strerror}): "
            f"{advice} another port with {endpoint.option} (0 turns it off)."
        ) from None
    return listening


def _configure(listening: socket.socket, *, shared: bool) -> None:
    listening.setblocking(False)
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    if listening.family == socket.AF_INET6:
        listening.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    # Connections inherit the rest.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in KEEP_ALIVE.items():
        if hasattr(socket, name):
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
