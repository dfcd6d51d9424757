"""Measures one row. Its sides take turns, so that a slow spell of the machine falls on all of them."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks.cases import Case
from benchmarks.results import Measured
from benchmarks.rows import Side
from benchmarks.testbed import Testbed
from redmq_server.cli.load.job import Figures, RunFailed


def measure(testbed: Testbed, sides: Sequence[Side], rounds: int, *, cpu: bool = False) -> dict[str, Measured]:
    """A side that fails keeps its error and sits out the later rounds."""
    measured = {side.name: Measured() for side in sides}
    cases: dict[str, Case] = {}
    with ExitStack() as stack:
        for name, _, setup, _ in sides:
            cleanup = stack.enter_context(ExitStack())
            stack.callback(_close, cleanup, name, measured[name])
            with _noting_failure(name, measured[name]):
                cases[name] = cleanup.enter_context(setup(testbed))
                measured[name].facts = cases[name].facts
                _show(name, cases[name].facts, cpu)
        names = list(cases)
        for _ in range(rounds):
            for name in names:
                if (run := cases[name].run) and not measured[name].error:
                    with _noting_failure(name, measured[name]):
                        measured[name].rounds.append(run())
                        _show(name, measured[name].rounds[-1], cpu)
            names = names[1:] + names[:1]
    return measured


def _close(cleanup: ExitStack, name: str, measured: Measured) -> None:
    with _noting_failure(name, measured):
        cleanup.close()


@contextmanager
def _noting_failure(name: str, measured: Measured) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        measured.error = measured.error or str(error) or repr(error)
        print(f"  {name:18} FAILED: {error}", flush=True)
        if not isinstance(error, RunFailed):
            traceback.print_exc()


def _show(name: str, figures: Figures, cpu: bool) -> None:
    shown = {metric: value for metric, value in figures.items() if cpu or not metric.startswith("cpu.")}
    if shown:
        words = (f"{metric}={value:,.{0 if value >= 100 else 2}f}" for metric, value in shown.items())
        print(f"  {name:18}", *words, flush=True)
