"""Measures one row. Its sides take turns, so that a slow spell of the machine falls on all of them."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks.lab import Lab
from benchmarks.results import Measured
from benchmarks.rows import Side
from benchmarks.trial import Trial
from redmq_server.cli.load.job import Figures, RunFailed


def measure(lab: Lab, sides: Sequence[Side], rounds: int) -> dict[str, Measured]:
    """A side that fails keeps its error and sits out the later rounds."""
    measured = {side.name: Measured() for side in sides}
    trials: dict[str, Trial] = {}
    with ExitStack() as stack:
        for name, _, stage in sides:
            scene = stack.enter_context(ExitStack())
            stack.callback(_close, scene, name, measured[name])
            with _noting_failure(name, measured[name]):
                trials[name] = scene.enter_context(stage(lab))
                measured[name].facts = trials[name].facts
                _show(name, trials[name].facts)
        names = list(trials)
        for _ in range(rounds):
            for name in names:
                if (run := trials[name].run) and not measured[name].error:
                    with _noting_failure(name, measured[name]):
                        measured[name].rounds.append(run())
                        _show(name, measured[name].rounds[-1])
            names = names[1:] + names[:1]
    return measured


def _close(scene: ExitStack, name: str, measured: Measured) -> None:
    with _noting_failure(name, measured):
        scene.close()


@contextmanager
def _noting_failure(name: str, measured: Measured) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        measured.error = measured.error or str(error) or repr(error)
        print(f"  {name:18} FAILED: {error}", flush=True)
        if not isinstance(error, RunFailed):
            traceback.print_exc()


def _show(name: str, figures: Figures) -> None:
    if figures:
        words = (f"{metric}={value:,.{0 if value >= 100 else 2}f}" for metric, value in figures.items())
        print(f"  {name:18}", *words, flush=True)
