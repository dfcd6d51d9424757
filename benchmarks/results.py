"""The results file. A run replaces only the sides that it measured, so rows can be measured one at a time."""

import os
import platform
import statistics
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from redmq_server.cli.load.job import Figures

DEFAULT_PATH = Path(__file__).with_name("results.json")
DEBIAN_PACKAGES = ("redis-server", "rabbitmq-server", "nats-server", "librabbitmq-dev")
PYTHON_PACKAGES = ("redmq", "pika", "nats-py", "kombu", "celery", "redis")


class Measured(Struct):
    """One side of one row."""

    rounds: list[Figures] = []
    facts: Figures = {}
    error: str | None = None

    def values(self, metric: str) -> list[float]:
        return [figures[metric] for figures in [*self.rounds, self.facts] if metric in figures]

    def median(self, metric: str) -> float | None:
        values = self.values(metric)
        return statistics.median(values) if values and not self.error else None


class Results(Struct):
    machine: str = ""
    software: str = ""
    date: str = ""
    rows: dict[str, dict[str, Measured]] = {}

    def get(self, row: str, side: str) -> Measured:
        return self.rows.get(row, {}).get(side, Measured())


def load(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else Results()


def merged(paths: Sequence[Path]) -> Results:
    """Where several files hold the same side of a row, the last one counts."""
    whole = Results()
    for part in map(load, paths):
        for row, sides in part.rows.items():
            whole.rows.setdefault(row, {}).update(sides)
            whole.machine, whole.software, whole.date = part.machine, part.software, part.date
    return whole


def save(results: Results, path: Path) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    draft.replace(path)


def describe_machine(results: Results) -> None:
    processor = _output("lscpu").partition("Model name:")[2].split("\n")[0].strip() or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    results.machine = f"{os.cpu_count()} cores ({processor}), {memory:.0f} GiB, {platform.system()}"
    system = _output("dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}\n", *DEBIAN_PACKAGES)
    python = [f"{name} {version(name)}" for name in PYTHON_PACKAGES]
    results.software = ", ".join([*system.splitlines(), f"Python {platform.python_version()}", *python])
    results.date = datetime.now(UTC).date().isoformat()


def _output(*command: str) -> str:
    """What a describing command prints, on a system that has it."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:
        return ""
