"""The side that reloads a handler with many bindings while the plain stream goes through it."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks import topology
from benchmarks.cases import Case, named, timed
from benchmarks.testbed import Testbed, processes_of
from redmq_client import Client
from redmq_server.cli.load import native
from redmq_server.cli.load.job import Figures, Job, RunFailed

BINDINGS = 10_000
MESSAGES = 200_000
BETWEEN_RELOADS_SECONDS = 0.4


@contextmanager
def reloading(testbed: Testbed) -> Iterator[Case]:
    settings = testbed.settings
    plugin = Path(shutil.copy(Path(__file__).with_name("plugin.py"), testbed.new_folder()))
    with testbed.own_server([plugin]) as server, Client(server.url) as client:
        shape = Job(handler="benchbound", bindings=settings.scaled(BINDINGS), gaps=True)
        job = replace(named(shape, server.url), count=settings.scaled(MESSAGES))
        client.declare_exchange(job.exchange, job.handler)
        with client.channel(job.channels[0]):
            topology.make_bindings(client, job.exchange, list(job.patterns()))

        def reload() -> None:
            plugin.write_text(f"{plugin.read_text()}# edited\n")
            [report] = client.reload()
            if job.handler not in report["changed"]:
                raise RunFailed(f"the handler was not reloaded: {report['error']}")

        def run() -> Figures:
            with ThreadPoolExecutor(1) as thread:
                streaming = thread.submit(timed, settings, native, [job], processes_of(server))
                while wait([streaming], BETWEEN_RELOADS_SECONDS).not_done:
                    reload()
            return streaming.result()

        yield Case(run)
