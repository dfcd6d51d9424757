"""The figures of a run, as Markdown tables, and its problems."""

import statistics
from collections import defaultdict

from tests.chaos.checker import FAILURES

RECOVERY_SECONDS = 15
RETURN_SECONDS = 5
# From this many messages on, a run has tested too little unless most of them were in the archive.
LONG_RUN = 500_000
TITLES = {"private": "Private Redis", "single": "One Redis", "sentinel": "Sentinel", "cluster": "Cluster"}

COUNTS = {
    "Faults": lambda outcome: len(outcome.faults),
    "Confirmed messages": lambda outcome: outcome.verdict.confirmed,
    "Sent but not confirmed": lambda outcome: outcome.verdict.in_doubt,
    "Deliveries": lambda outcome: outcome.verdict.deliveries,
    "Redelivered": lambda outcome: outcome.verdict.redelivered,
    "Dead-lettered": lambda outcome: outcome.verdict.dead_lettered,
    "Dropped on request and counted": lambda outcome: outcome.verdict.dropped,
    "Found waiting in a backlog or the stream": lambda outcome: outcome.waited,
    "Of those, in the archive": lambda outcome: outcome.archived,
    "Ticks of the schedule": lambda outcome: outcome.ticks,
    **{kind.capitalize(): lambda outcome, kind=kind: len(getattr(outcome.verdict, kind)) for kind in FAILURES},
    "Unsynced bytes that power cuts took": lambda outcome: outcome.unsynced_bytes_lost,
    "Evictions": lambda outcome: sum(fault.evictions for fault in outcome.faults),
    "False evictions": lambda outcome: sum(fault.false_evictions for fault in outcome.faults),
}


def slowness(outcome):
    """What took too long. It means something only on a quiet machine."""
    return [
        *(
            f"delivery took {fault.seconds_to_recover:.1f} s to come back after fault {index} ({fault.kind})"
            for index, fault in enumerate(outcome.faults, 1)
            if fault.seconds_to_recover > RECOVERY_SECONDS
        ),
        *(
            f"a killed broker's message took {each:.1f} s to return"
            for each in outcome.returns
            if each > RETURN_SECONDS
        ),
    ]


def shallowness(outcome):
    if outcome.waited >= LONG_RUN and outcome.archived <= outcome.waited / 2:
        return [f"only {outcome.archived:,} of the {outcome.waited:,} messages that waited were in the archive"]
    return []


def problems(outcomes):
    return [
        f"{topology}: {text}"
        for topology, outcome in outcomes.items()
        for text in outcome.verdict.problems + outcome.mishaps + slowness(outcome) + shallowness(outcome)
    ]


def tables(outcomes):
    counts = {title: [count(outcome) for outcome in outcomes.values()] for title, count in COUNTS.items()}
    count_rows = [[title, *(f"{value:,}" for value in [*values, sum(values)])] for title, values in counts.items()]
    returns = [seconds for outcome in outcomes.values() for seconds in outcome.returns]
    recoveries = defaultdict(list)
    for outcome in outcomes.values():
        for fault in outcome.faults:
            recoveries[f"Delivery is back after `{fault.kind}`"].append(fault.seconds_to_recover)
    time_rows = [
        [title, str(len(times)), f"{statistics.median(times):.1f}", f"{max(times):.1f}"]
        for title, times in [("A killed broker's message returns", returns), *sorted(recoveries.items())]
        if times
    ]
    return "\n\n".join(
        [
            _table(["", *(TITLES[topology] for topology in outcomes), "All"], count_rows),
            _table(["Seconds until", "Faults", "Median", "Worst"], time_rows),
        ]
    )


def _table(head, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *rows])
