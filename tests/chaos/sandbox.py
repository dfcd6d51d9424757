"""Runs a function in a process with a network, mounts and process ids of its own.

Its partitions and small disks touch nothing outside, and when it ends the kernel ends whatever it started.
"""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chaos import network

ROOT = Path(__file__).parents[2]
# Debian keeps `nft` and `ip` off an ordinary user's PATH.
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _run(*command, start=subprocess.run, **options):
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    return start([*unshare, *command], cwd=ROOT, env=os.environ | {"PATH": PATH}, **options)


def obstacle():
    """Why this machine cannot run the harness, or None."""
    if sys.platform != "linux":
        return "the fault harness needs Linux"
    if missing := [tool for tool in ("unshare", "nft", "ip", "cc") if not shutil.which(tool, path=PATH)]:
        return f"the fault harness needs these programs: {', '.join(missing)}"
    probe = _run("nft", "--file", "-", input=network.TABLE, capture_output=True, text=True)
    if probe.returncode:
        return f"the fault harness needs root or user namespaces, and nftables in the kernel: {probe.stderr.strip()}"
    return None


@contextlib.contextmanager
def started(function, *arguments):
    """Start the call, and give a function that waits for its result."""

    def result():
        if process.wait():
            raise RuntimeError(f"{function.__name__} ended with status {process.returncode}")
        return pickle.loads(path.read_bytes())

    with tempfile.TemporaryDirectory(prefix="redmq-sandbox-") as directory:
        path = Path(directory, "call")
        path.write_bytes(pickle.dumps((function, arguments)))
        process = _run(sys.executable, "-m", __name__, path, start=subprocess.Popen, stdin=subprocess.DEVNULL)
        try:
            yield result
        finally:
            process.kill()
            process.wait()


def call(function, *arguments):
    with started(function, *arguments) as result:
        return result()


def _main(path):
    function, arguments = pickle.loads(path.read_bytes())
    network.prepare()
    path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
