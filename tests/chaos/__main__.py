"""`make chaos`: a trial on each topology, side by side, and a table of what the checker found."""

import math
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests.chaos.faults import DECKS, schedule
from tests.chaos.trial import Trial


@click.command(context_settings={"show_default": True})
@click.option("--topology", "topologies", type=click.Choice(list(DECKS)), multiple=True, default=list(DECKS))
@click.option("--messages", type=click.IntRange(1), default=1_020_000, help="Confirmed messages, at least, in all.")
@click.option("--faults", type=click.IntRange(0), default=210, help="Faults in all.")
@click.option("--seed", type=int, default=1, help="Fixes the faults' order, targets and lengths.")
@click.option("--rate", type=click.IntRange(1), default=2000, help="Messages a second, at most, on each topology.")
@click.option("--only", multiple=True, metavar="FAULT", help="Use just these kinds of fault, in turn.")
@click.option("--keep", is_flag=True, help="Keep the histories and logs even if all is well.")
def main(topologies, messages, faults, seed, rate, only, keep):
    """Send numbered messages through faults, and check that none was lost, doubled, reordered or invented."""
    topologies = list(dict.fromkeys(topologies))
    for topology in topologies:
        if not set(only) <= set(kinds := [fault.__name__ for fault in DECKS[topology]]):
            raise click.BadParameter(f"the faults of {topology} are {', '.join(kinds)}", param_hint="--only")
    directory, began = Path(tempfile.mkdtemp(prefix="redmq-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. Histories and logs are in {directory}")

    def trial(topology):
        def say(text):
            click.echo(f"{time.monotonic() - began:6.1f} {topology:8} {text}")

        plan = schedule(topology, math.ceil(faults / len(topologies)), seed, only)
        return Trial(directory / topology, topology, plan, math.ceil(messages / len(topologies)), rate, seed, say)

    trials = {topology: trial(topology) for topology in topologies}
    with ThreadPoolExecutor(len(trials)) as pool:
        try:
            list(pool.map(Trial.run, trials.values()))
        finally:
            for each in trials.values():
                each.interrupted.set()

    verdicts = {topology: each.verdict() for topology, each in trials.items()}
    print_tables(verdicts)
    problems = [f"{name}: {text}" for name in trials for text in trials[name].mishaps + verdicts[name].problems]
    click.echo("\n".join(["", *problems, f"{'FAILED' if problems else 'Passed'} in {time.monotonic() - began:.0f} s"]))
    if not (problems or keep):
        shutil.rmtree(directory)
    sys.exit(bool(problems))


def print_tables(verdicts):
    def row(*cells):
        click.echo(f"| {cells[0]:30} | " + " | ".join(f"{cell:>10}" for cell in cells[1:]) + " |")

    def counts(title, values):
        row(title, *(f"{value:,}" for value in [*values, sum(values)]))

    click.echo()
    row("", *verdicts, "all")
    row(*["---"] * (len(verdicts) + 2))
    counts("faults", [len(verdict.recoveries) for verdict in verdicts.values()])
    for name in "confirmed", "in_doubt", "deliveries":
        counts(name.replace("_", " "), [getattr(verdict, name) for verdict in verdicts.values()])
    for name in "lost", "doubled", "reordered", "invented", "redelivered":
        counts(name, [len(getattr(verdict, name)) for verdict in verdicts.values()])

    by_kind = defaultdict(list)
    for verdict in verdicts.values():
        for fault, seconds in verdict.recoveries:
            by_kind[fault.kind].append(seconds)
    click.echo()
    row("seconds to recover", "faults", "median", "worst")
    row(*["---"] * 4)
    for kind, times in sorted(by_kind.items()):
        row(kind, len(times), f"{statistics.median(times):.1f}", f"{max(times):.1f}")


if __name__ == "__main__":
    main()
