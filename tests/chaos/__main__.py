"""`make chaos`: a trial on each topology, side by side, and tables of what the checker found."""

import contextlib
import math
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.chaos import report, sandbox
from tests.chaos.faults import DECKS
from tests.chaos.trial import Plan, run_trial


@click.command(context_settings={"show_default": True})
@click.option("--topology", "topologies", type=click.Choice(list(DECKS)), multiple=True, default=list(DECKS))
@click.option("--messages", type=click.IntRange(1), default=5_000_000, help="Confirmed messages, at least, in all.")
@click.option("--faults", type=click.IntRange(0), default=500, help="Faults in all.")
@click.option("--seed", type=int, default=1, help="Fixes the faults' order, targets and lengths.")
@click.option("--rate", type=click.IntRange(1), default=1260, help="Mean messages a second on each topology.")
@click.option("--only", multiple=True, metavar="FAULT", help="Use just these kinds of fault, in turn.")
@click.option(
    "--checkout",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Run the server of this other clone, from its .venv.",
)
@click.option("--keep", is_flag=True, help="Keep the histories and logs even if all is well.")
def main(topologies, messages, faults, seed, rate, only, checkout, keep):
    """Send numbered messages through faults, and account for every one that was confirmed."""
    topologies = list(dict.fromkeys(topologies))
    for topology in topologies:
        if not set(only) <= set(kinds := [fault.__name__ for fault in DECKS[topology]]):
            raise click.BadParameter(f"the faults of {topology} are {', '.join(kinds)}", param_hint="--only")
    if checkout and not (checkout / ".venv/bin/python").exists():
        raise click.BadParameter("it has no .venv: run `make .venv/installed` there", param_hint="--checkout")
    if obstacle := sandbox.obstacle():
        raise click.ClickException(obstacle)
    directory, began = Path(tempfile.mkdtemp(prefix="redmq-chaos-")), time.monotonic()
    click.echo(f"Seed {seed}. Histories and logs are in {directory}")

    shares = math.ceil(faults / len(topologies)), math.ceil(messages / len(topologies))
    plans = [Plan(directory / topology, topology, *shares, rate, seed, only, checkout) for topology in topologies]
    outcomes, failures = {}, []
    # So that the sandboxes end with it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    with contextlib.ExitStack() as stack:
        results = {plan.topology: stack.enter_context(sandbox.started(run_trial, plan)) for plan in plans}
        for topology, result in results.items():
            try:
                outcomes[topology] = result()
            except RuntimeError as error:
                failures.append(f"{topology}: {error}")

    problems = failures + report.problems(outcomes)
    ending = f"{'FAILED' if problems else 'Passed'} in {time.monotonic() - began:.0f} s"
    click.echo("\n".join(["", report.tables(outcomes), "", *problems, ending]))
    if not (problems or keep):
        shutil.rmtree(directory)
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
