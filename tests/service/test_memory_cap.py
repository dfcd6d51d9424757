"""The memory that the private Redis's default cap is a quarter of."""

import psutil
import pytest

from redmq_server.service.machine import memory_bytes

MIB = 2**20
UNLIMITED_V1 = 2**63 - 4096
V1 = "cgroup cgroup rw,memory"
V2 = "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("membership", "file_system", "root", "limits"),
    [
        ("0::/system.slice/redmq.service", V2, "/", {"system.slice/redmq.service/memory.max": 64 * MIB}),
        ("0::/a/b", V2, "/", {"a/b/memory.max": "max", "a/memory.max": 64 * MIB, "a/other/memory.max": MIB}),
        ("0::/a", V2, "/", {"a/memory.max": 99 * MIB, "a/memory.high": 64 * MIB}),
        ("0::/", V2, "/", {"memory.max": 64 * MIB}),
        (
            "5:cpu:/other\n4:memory:/a/b\n0::/",
            V1,
            "/",
            {
                "a/b/memory.limit_in_bytes": UNLIMITED_V1,
                "a/memory.limit_in_bytes": 64 * MIB,
                "other/memory.limit_in_bytes": MIB,
            },
        ),
        ("4:memory:/docker/1f/inner", V1, "/docker/1f", {"inner/memory.limit_in_bytes": 64 * MIB}),
    ],
    ids=["a unit", "its slice", "MemoryHigh", "a container", "version 1", "a container on version 1"],
)
def test_it_is_the_least_that_the_servers_control_groups_allow(tmp_path, membership, file_system, root, limits):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 {root} {tmp_path}/groups rw shared:4 - {file_system}\n"
    )
    for name, limit in limits.items():
        path = tmp_path / "groups" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n")
    assert memory_bytes(tmp_path) == 64 * MIB


def test_with_no_control_groups_it_is_the_machines(tmp_path):
    assert memory_bytes(tmp_path) == psutil.virtual_memory().total
