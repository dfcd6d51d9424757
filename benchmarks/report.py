"""Writes results into docs/benchmarks.md, between pairs of comments such as `<!-- runs -->` and `<!-- end -->`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import chart
from benchmarks.results import Measured, Results
from benchmarks.rows import ROWS, Row

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
ROLES = ("sender", "broker", "redis", "reader")
UNITS = {
    "rate": "msg/s",
    "p50_ms": "ms at p50",
    "p99_ms": "ms at p99",
    "start_s": "s to the first confirm",
    "idle_mb": "MB with Redis",
    "idle_cpu_percent": "% of a core",
    "peak_mb": "MB in the broker",
}
FACTS = [
    ("backlog", "redis_bytes", "Redis memory for each waiting 256-byte message", "bytes"),
    ("bindings", "first_ms", "Making one of the first bindings", "ms"),
    ("bindings", "last_ms", "Making one of the last of 100,000 bindings", "ms"),
    ("channels", "first_ms", "Making one of the first channels", "ms"),
    ("channels", "last_ms", "Making one of the last of 100,000 channels", "ms"),
]
GOAL_RATE = 1_000_000
# The share of its core that a sized process may use.
UTILISATION = 0.7


def rewrite(results: Results, page: Path = PAGE) -> None:
    image = page.parent / "images" / "benchmarks.svg"
    image.parent.mkdir(exist_ok=True)
    image.write_text(chart.draw(results))
    verdict_lines = [[row.title, *verdict] for row in ROWS for verdict in verdicts(results, row)]
    sections = {
        "summary": f"![Messages a second for RedMQ and its peers](images/{image.name})\n\n"
        f"Measured on {results.date}, on {results.machine}, with {results.software}.\n\n"
        + _table(["Work", "RedMQ", "Compared with", "Ratio", "Target", "Result"], verdict_lines),
        "runs": _table(
            ["Work", "Side", "Median", "Range", "Rounds", "Sender", "Broker", "Redis", "Reader"], _runs(results)
        ),
        "costs": _table(["Cost", "Measured"], _facts(results)),
        "sizing": _table(
            ["Measured on", "Broker µs", "Redis µs", "Brokers (projected)", "Shards (projected)"], _sizing(results)
        ),
    }
    text = page.read_text()
    for name, body in sections.items():
        before, _, after = re.split(rf"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)", text, maxsplit=1)
        text = f"{before}\n{body}\n\n{after}"
    page.write_text(text)


def verdicts(results: Results, row: Row) -> Iterator[list[str]]:
    """For each target: RedMQ's figure, the other side's, their ratio, the target and whether it was met."""
    labels = {side.name: side.label for side in row.sides}
    ours = results.get(row.name, row.sides[0].name)
    for target in row.targets:
        value = ours.median(target.metric)
        cells = [_figure(ours, target.metric), "", "", f"{'≤' if target.at_most else '≥'} {target.bound:g}"]
        if target.against:
            other = results.get(row.name, target.against)
            theirs = other.median(target.metric)
            value = value / theirs if value is not None and theirs else None
            cells[1:3] = f"{labels[target.against]}: {_figure(other, target.metric)}", f"{value:.2f}×" if value else ""
        cells[3] += "×" if target.against else f" {UNITS[target.metric]}"
        if value is None:
            yield [*cells, "no figure"]
        else:
            yield [
                *cells,
                "met" if (value <= target.bound if target.at_most else value >= target.bound) else "**missed**",
            ]


def _runs(results: Results) -> Iterator[list[str]]:
    for row in ROWS:
        title = row.title
        for side in row.sides:
            measured = results.get(row.name, side.name)
            cpu = [_number(measured.median(f"cpu.{role}")) for role in ROLES]
            for metric in dict.fromkeys(target.metric for target in row.targets) or ["rate"]:
                if measured.rounds or measured.error:
                    values = [] if measured.error else measured.values(metric)
                    spread = f"{_number(min(values))} to {_number(max(values))}" if values else ""
                    yield [title, side.label, _figure(measured, metric), spread, str(len(values)), *cpu]
                    title = ""


def _facts(results: Results) -> Iterator[list[str]]:
    for row, metric, label, unit in FACTS:
        value = results.get(row, "redmq").median(metric)
        yield [label, "no figure" if value is None else f"{_number(value)} {unit}"]


def _sizing(results: Results) -> Iterator[list[str]]:
    sides = [("One Redis and one broker", results.get("stream", "redmq"))]
    sides += [(f"Cluster, shards and brokers: {n}", results.get("shards", f"shards{n}")) for n in (1, 2, 3)]
    for label, measured in sides:
        costs = [cost for role in ("broker", "redis") if (cost := measured.median(f"cpu.{role}")) is not None]
        if costs:
            needed = [str(math.ceil(cost / 1e6 * GOAL_RATE / UTILISATION)) for cost in costs]
            yield [label, *map(_number, costs), *needed]


def _figure(measured: Measured, metric: str) -> str:
    value = measured.median(metric)
    if value is None:
        return "failed" if measured.error else "not run"
    return f"{_number(value)} {UNITS[metric]}"


def _number(value: float | None) -> str:
    """Three significant digits: the rounds differ by more than a fourth would show."""
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])
