"""`python -m benchmarks`: measure rows, or write the results into the docs."""

import os
import resource
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import profiler, report, results
from benchmarks.lab import Lab, Settings
from benchmarks.rows import ROWS
from benchmarks.runner import measure
from redmq_server.cli.load.race import PROCESSES

# Not the system's temporary folder: that is often in memory, where a sync to disk costs nothing.
SCRATCH = Path(__file__).parents[1] / "build"
SIDES = dict.fromkeys(side.name for row in ROWS for side in row.sides)
SMOKE = Settings(seconds=0.05, scale=0.01)


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice([row.name for row in ROWS]))
@click.option("--side", "sides", multiple=True, type=click.Choice(list(SIDES)), help="Only this side. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), help="[default: 5, or 1 with --smoke and --profile]")
@click.option("--seconds", default=Settings.seconds, show_default=True, help="About how long each run takes.")
@click.option("--smoke", is_flag=True, help="Tiny sizes, to see that it all works. Saves nothing.")
@click.option("--profile", type=click.Choice(["broker", "sender", "reader"]), help="Run py-spy on it. Saves nothing.")
@click.option("--results", "path", type=click.Path(dir_okay=False, path_type=Path), default=results.DEFAULT_PATH)
@click.option("--report", "reporting", is_flag=True, help="Measure nothing: write the saved results into the docs.")
def main(
    rows: tuple[str, ...],
    sides: tuple[str, ...],
    rounds: int | None,
    seconds: float,
    smoke: bool,
    profile: str | None,
    path: Path,
    reporting: bool,
) -> None:
    """Measure ROWS, or all rows, on RedMQ and its peers. Exits with 1 if a run failed."""
    saving = not (smoke or profile)
    known = results.load(path) if saving else results.Results()
    if reporting:
        if not known.rows:
            raise click.ClickException(f"{path} holds no results")
        report.rewrite(known)
        return

    _prepare_process()
    results.describe_machine(known)
    failed = []
    settings = SMOKE if smoke else Settings(seconds=seconds, profile=profile)
    with TemporaryDirectory(dir=SCRATCH) as folder, Lab(Path(folder), settings) as lab:
        for row in ROWS:
            chosen = [side for side in (row.sides[:1] if profile else row.sides) if side.name in sides or not sides]
            if not chosen or (rows and row.name not in rows):
                continue
            print(f"{row.name}: {row.title}", flush=True)
            started = time.monotonic()
            if profile:
                profiler.STACKS.unlink(missing_ok=True)
            measured = measure(lab, chosen, rounds or (5 if saving else 1))
            known.rows.setdefault(row.name, {}).update(measured)
            failed += [f"{row.name}/{name}" for name, side in measured.items() if side.error]
            if profile:
                profiler.print_busiest(profile)
            if saving:
                results.save(known, path)
                for verdict in report.verdicts(known, row):
                    print("  =>", " | ".join(verdict))
            print(f"  took {time.monotonic() - started:.0f} s", flush=True)
    if failed:
        raise click.ClickException(f"these sides failed: {', '.join(failed)}")


def _prepare_process() -> None:
    SCRATCH.mkdir(exist_ok=True)
    PROCESSES.set_forkserver_preload(["benchmarks.rows"])
    # As an exception, a request to stop also stops the brokers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    if (load := os.getloadavg()[0]) > 1:
        print(f"The load average is {load:.1f}. Figures from a busy machine mean little.", file=sys.stderr)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
