"""`redmq bench`."""

import secrets
import signal
import statistics
from dataclasses import replace

import click

from redmq_server.cli.load import native
from redmq_server.cli.load.job import STAMP, Figures, Job, RunFailed
from redmq_server.cli.load.race import Runner, race
from redmq_server.cli.options import broker_url, json_option, url_option
from redmq_server.cli.progress import Progress
from redmq_server.cli.terminal import escape, show_json, show_table

PACE = 1000
WARM_UP_MESSAGES = 200
# A slow reader leaves a run's messages in Redis, which has other users.
MAX_RUN_BYTES = 128 * 2**20


@click.command("bench")
@click.option("--size", type=click.IntRange(STAMP.size), default=256, show_default=True, help="Bytes in each body.")
@click.option("--seconds", type=click.FloatRange(0.01, 60), default=1, show_default=True, help="Length of each run.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Runs of each kind.")
@json_option
@url_option
def bench_command(size: int, seconds: float, rounds: int, as_json: bool, url: str | None) -> None:
    """Measure a broker's rate and latency.

    It loads the broker fully, through an exchange and a channel of its own, and checks that every message arrives.
    """
    name = f"redmq.bench.{secrets.token_hex(4)}"
    plain = Job(broker_url(url) or "", name, (name,), size=size)
    works = {
        "stream": ("send_many to a reader", plain),
        "single": ("one confirmed send at a time", replace(plain, window=1)),
        "latency": (f"send to receive at {PACE:,} msg/s", replace(plain, pace=PACE)),
    }
    # As an exception, a request to stop also deletes the exchange and the channel.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    runs: dict[str, list[Figures]] = {}
    with Progress() as progress:
        for work, (label, job) in works.items():
            progress.update(f"Measuring {label}")
            try:
                runs[work] = _measure(job, seconds, rounds)
            except RunFailed as error:
                raise click.ClickException(escape(str(error))) from None

    metrics = [("stream", "rate"), ("single", "rate"), ("latency", "p50_ms"), ("latency", "p99_ms")]
    spreads = {(work, metric): _spread([run[metric] for run in runs[work]]) for work, metric in metrics}
    if as_json:
        show_json({f"{work}_{metric}": spread for (work, metric), spread in spreads.items()})
        return
    units = {"rate": "msg/s", "p50_ms": "ms at p50", "p99_ms": "ms at p99"}
    rows = [
        [works[work][0], units[metric], *(round(value) if metric == "rate" else value for value in spread.values())]
        for (work, metric), spread in spreads.items()
    ]
    show_table(["work", "unit", "median", "lowest", "highest"], rows)


def _measure(shape: Job, seconds: float, rounds: int) -> list[Figures]:
    """Each run is sized from the rate of the one before. The first only warms up."""
    runs: list[Figures] = []
    for _ in range(rounds + 1):
        count = (shape.pace or runs[-1]["rate"]) * seconds if runs else WARM_UP_MESSAGES
        job = replace(shape, count=max(2, int(min(count, MAX_RUN_BYTES / shape.size))))
        with native.prepared(job):
            runs.append(race([Runner("reader", native.read, job), Runner("sender", native.send, job)]))
    return runs[1:]


def _spread(values: list[float]) -> Figures:
    return {"median": statistics.median(values), "lowest": min(values), "highest": max(values)}
