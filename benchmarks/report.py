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
    "cpu.servers": "µs a message in broker and Redis",
    "peak_mb": "MB in the broker",
    "gap_ms": "ms, the longest pause",
    "fill_rate": "msg/s in",
    "drain_rate": "msg/s out",
    "peak_total_mb": "MB with Redis, at most",
    "restart_s": "s from a restart to a confirm",
}
FACTS = [
    ("backlog", "redis_bytes", "Redis memory for each waiting 256-byte message", "bytes"),
    ("bindings", "first_ms", "Making one of the first bindings", "ms"),
    ("bindings", "last_ms", "Making one of the last of 100,000 bindings", "ms"),
    ("channels", "first_ms", "Making one of the first channels", "ms"),
    ("channels", "last_ms", "Making one of the last of 100,000 channels", "ms"),
    ("history", "short_offset_ms", "Seeking by offset in a stream of 500,000", "ms"),
    ("history", "long_offset_ms", "Seeking by offset in a stream of 5,000,000", "ms"),
    ("history", "short_time_ms", "Seeking by time in a stream of 500,000", "ms"),
    ("history", "long_time_ms", "Seeking by time in a stream of 5,000,000", "ms"),
]
SIZED_RATE = 1_000_000
# The share of its core that a sized process may use.
UTILISATION = 0.7


def rewrite(results: Results, page: Path = PAGE) -> None:
    image = page.parent / "images" / "benchmarks.svg"
    image.parent.mkdir(exist_ok=True)
    image.write_text(chart.draw(results))
    summary = [[row.title, *cells] for row in ROWS for cells in comparisons(results, row)]
    sections = {
        "summary": f"![Messages a second for RedMQ and its peers](images/{image.name})\n\n"
        f"Measured on {results.date}, on {results.machine}, with {results.software}.\n\n"
        + _table(["Work", "RedMQ", "Compared with", "Ratio"], summary),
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


def comparisons(results: Results, row: Row) -> Iterator[list[str]]:
    """For each comparison: RedMQ's figure, the best of the other sides, and their ratio."""
    labels = {side.name: side.label for side in row.sides}
    ours = results.get(row.name, row.sides[0].name)
    for against, metric in row.comparisons:
        others = {name: results.get(row.name, name) for name in against}
        medians = {name: value for name, other in others.items() if (value := other.median(metric))}
        shown, ratio = list(others), ""
        # The best side is known only if each has a figure.
        if others and len(medians) == len(others):
            best = (max if metric.endswith("rate") else min)(medians, key=medians.__getitem__)
            shown, value = [best], ours.median(metric)
            ratio = f"{value / medians[best]:.2f}×" if value else ""
        theirs = "; ".join(f"{labels[name]}: {_figure(others[name], metric)}" for name in shown)
        yield [_figure(ours, metric), theirs, ratio]


def _runs(results: Results) -> Iterator[list[str]]:
    for row in ROWS:
        title = row.title
        for side in row.sides:
            measured = results.get(row.name, side.name)
            cpu = [_number(measured.median(f"cpu.{role}")) for role in ROLES]
            for metric in dict.fromkeys(each.metric for each in row.comparisons) or ["rate"]:
                if measured.error or measured.values(metric):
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
            needed = [str(math.ceil(cost / 1e6 * SIZED_RATE / UTILISATION)) for cost in costs]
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
