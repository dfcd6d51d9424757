"""Runs a native sender or reader on another checkout's client, for comparing two versions in one run."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from redmq_server.cli.load.job import Job
from redmq_server.cli.load.race import Stopwatch

PROGRAM = """
import json, sys
from multiprocessing.connection import Connection
from redmq_server.cli.load import job, native, race

pipe, fields = Connection(int(sys.argv[1])), json.loads(sys.argv[3])
known = {name: value for name, value in fields.items() if name in job.Job.__dataclass_fields__}
pipe.send(getattr(native, sys.argv[2])(job.Job(**known), race.Stopwatch(pipe)))
"""


def python(checkout: Path | None) -> list[str]:
    # -P keeps the working folder, which may be this checkout, off the import path.
    return [str(checkout / ".venv" / "bin" / "python") if checkout else sys.executable, "-P"]


def work(checkout: Path, function: str, job: Job, stopwatch: Stopwatch) -> NoReturn:
    """Replaces this process, so that its id and its pipe stay those that the parent watches."""
    pipe = stopwatch.pipe.fileno()
    os.set_inheritable(pipe, True)
    command = [*python(checkout), "-c", PROGRAM, str(pipe), function, json.dumps(asdict(job))]
    os.execv(command[0], command)
