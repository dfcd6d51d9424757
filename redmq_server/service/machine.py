"""What the server asks of the operating system."""

import contextlib
import logging
import os
import resource
import socket
from collections.abc import Iterator
from pathlib import Path

log = logging.getLogger(__name__)

# Descriptors for Redis, listeners, plugins' files, and the connections that are accepted only to be refused.
SPARE_DESCRIPTORS = 512
# Of control groups version 2, then version 1.
MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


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


def memory_bytes(proc: Path = Path("/proc/self")) -> int:
    """The machine's memory, or the least that the process's control group and those above it allow."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        for group in _memory_groups(proc):
            for name in MEMORY_LIMIT_FILES:
                # A group with no limit says "max".
                with contextlib.suppress(OSError, ValueError):
                    sizes.append(int((group / name).read_text()))
    return min(sizes)


def _memory_groups(proc: Path) -> Iterator[Path]:
    """The folders of those groups, as far up as they are mounted."""
    groups = {}
    for line in os.fsdecode((proc / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in os.fsdecode((proc / "mountinfo").read_bytes()).split("\n")[:-1]:
        mount, _, file_system = line.partition(" - ")
        root, mount_point = mount.split(" ")[3:5]
        # A container's mount may start at its own group, below the root.
        if (own := groups.get(file_system.split(" ")[0])) and own.is_relative_to(root):
            below = own.relative_to(root)
            yield from (mount_point / group for group in (below, *below.parents))


def tell_systemd(state: str) -> None:
    """Under a unit with `Type=notify`, report a state such as READY=1."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if address[0] == "@" else address)
