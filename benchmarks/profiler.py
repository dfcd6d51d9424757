"""Samples one process with py-spy during a timed run."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from redmq_server.cli.load.job import RunFailed

PY_SPY = Path(sys.executable).with_name("py-spy")
# One line for each stack, with its count: the input of flame graph tools.
STACKS = Path(__file__).with_name("last.profile.txt")
SHOWN = 25


@contextmanager
def profiled(role: str | None, pids: dict[str, int]) -> Iterator[None]:
    if role not in pids:
        yield
        return
    options = ["--nonblocking", "--function", "--rate", "400", "--format", "raw", "--output", str(STACKS)]
    with subprocess.Popen([PY_SPY, "record", "--pid", str(pids[role]), *options], stdout=subprocess.PIPE) as spy:
        assert spy.stdout
        # Its first line says that sampling has begun.
        spy.stdout.readline()
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)
            spy.stdout.read()
    if spy.returncode:
        raise RunFailed("py-spy could not sample the process")


def print_busiest(role: str) -> None:
    """From the latest run that was sampled, if there was one."""
    if not STACKS.exists():
        return
    own: Counter[str] = Counter()
    within: Counter[str] = Counter()
    for line in STACKS.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        functions = stack.split(";")
        own[functions[-1]] += int(count)
        within.update(dict.fromkeys(functions, int(count)))
    print(f"    own  total  the {role}'s busiest functions, from {own.total()} samples in {STACKS}")
    for function, samples in own.most_common(SHOWN):
        print(f"  {samples / own.total():5.1%} {within[function] / own.total():6.1%}  {function}")
