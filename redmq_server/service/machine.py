"""What the server asks of the operating system."""

import contextlib
import logging
import os
import resource
import socket
from pathlib import Path

log = logging.getLogger(__name__)

# Descriptors for Redis, listeners, plugins' files, and the connections that are accepted only to be refused.
SPARE_DESCRIPTORS = 512
CONTAINER_MEMORY_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def make_room_for_connections(wanted: int) -> int:
    """Raise the limit on open files, and return how many connections fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + SPARE_DESCRIPTORS
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    # macOS has a ceiling of its own, below the hard limit that it reports.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        soft = allowed
    if soft == needed:
        return wanted
    fitting = min(wanted, max(soft - SPARE_DESCRIPTORS, soft // 2))
    if fitting < wanted:
        log.warning("Only %d open files are allowed (ulimit -n), so --max-connections is %d", soft, fitting)
    return fitting


def keep_buffers_in_the_heap() -> None:
    """glibc maps each large buffer anew, at a page fault for every 4 KiB, until it has seen a larger one freed."""
    bytes(24 * 2**20)


def memory_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in CONTAINER_MEMORY_FILES:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(name).read_text()))
    return min(sizes)


def tell_systemd(state: str) -> None:
    """Under a unit with `Type=notify`, report a state such as READY=1."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)
