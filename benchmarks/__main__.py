"""`python -m benchmarks`: measure rows, or write the results into the docs."""

import os
import resource
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import profiler, report, results
from benchmarks.rows import ROWS, Row, Side
from benchmarks.runner import measure
from benchmarks.testbed import Settings, Testbed
from redmq_server.cli.load.race import PROCESSES

# Not the system's temporary folder: that is often in memory, where a sync to disk costs nothing.
SCRATCH = Path(__file__).parents[1] / "build"
SIDES = dict.fromkeys(side.name for row in ROWS for side in row.sides)
OTHER = "-other"
SMOKE = Settings(seconds=0.05, scale=0.01)


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice([row.name for row in ROWS]))
@click.option("--side", "sides", multiple=True, type=click.Choice(list(SIDES)), help="Only this side. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), help="[default: 3, or 1 with --smoke and --profile]")
@click.option("--seconds", default=Settings.seconds, show_default=True, help="About how long each run takes.")
@click.option("--smoke", is_flag=True, help="Tiny sizes, to see that it all works. Saves nothing.")
@click.option("--profile", type=click.Choice(["broker", "sender", "reader"]), help="Run py-spy on it. Saves nothing.")
@click.option("--cpu", is_flag=True, help="Print each process's microseconds a message, and the cores' idle share.")
@click.option(
    "--checkout",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Also run RedMQ's sides on this checkout, which has its own .venv.",
)
@click.option("--no-save", is_flag=True, help="Leave the results file alone.")
@click.option(
    "--results",
    "paths",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    default=[results.DEFAULT_PATH],
    help="The results file. With --report, repeatable.",
)
@click.option("--report", "reporting", is_flag=True, help="Measure nothing: write the saved results into the docs.")
def main(
    *,
    rows: tuple[str, ...],
    sides: tuple[str, ...],
    rounds: int | None,
    seconds: float,
    smoke: bool,
    profile: str | None,
    cpu: bool,
    checkout: Path | None,
    no_save: bool,
    paths: tuple[Path, ...],
    reporting: bool,
) -> None:
    """Measure ROWS, or all rows, on RedMQ and its peers. Exits with 1 if a run failed."""
    saving = not (smoke or profile or no_save)
    known = results.merged(paths) if saving or reporting else results.Results()
    if reporting:
        if not known.rows:
            raise click.ClickException(f"no results are in {', '.join(map(str, paths))}")
        report.rewrite(known)
        return

    _prepare_process()
    results.describe_machine(known)
    failed = []
    settings = SMOKE if smoke else Settings(seconds=seconds, profile=profile)
    with (
        TemporaryDirectory(dir=SCRATCH) as folder,
        Testbed(Path(folder), settings) as testbed,
        Testbed(Path(folder), replace(settings, checkout=checkout)) as other,
    ):
        for row in ROWS:
            chosen = [side for side in (row.sides[:1] if profile else row.sides) if side.name in sides or not sides]
            if not chosen or (rows and row.name not in rows):
                continue
            print(f"{row.name}: {row.title}", flush=True)
            started = time.monotonic()
            if profile:
                profiler.STACKS.unlink(missing_ok=True)
            twins = [_on(other, side) for side in chosen if checkout and side.ours]
            measured = measure(testbed, chosen + twins, rounds or (1 if smoke or profile else 3), cpu=cpu)
            known.rows.setdefault(row.name, {}).update(measured)
            failed += [f"{row.name}/{name}" for name, side in measured.items() if side.error]
            if profile:
                profiler.print_busiest(profile)
            if saving:
                results.save(known, paths[-1])
            for cells in report.comparisons(known, row):
                print("  =>", " | ".join(cells))
            for side in chosen:
                _print_change(row, side.name, measured)
            print(f"  took {time.monotonic() - started:.0f} s", flush=True)
    if failed:
        raise click.ClickException(f"these sides failed: {', '.join(failed)}")


def _on(testbed: Testbed, side: Side) -> Side:
    return Side(side.name + OTHER, side.label, lambda _: side.setup(testbed))


def _print_change(row: Row, name: str, measured: dict[str, results.Measured]) -> None:
    if other := measured.get(name + OTHER):
        for metric in dict.fromkeys(each.metric for each in row.comparisons):
            if (here := measured[name].median(metric)) and (there := other.median(metric)):
                print(f"  => {name}: {metric} is {here / there:.2f}× that of the other checkout")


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
