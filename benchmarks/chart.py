"""The bar chart of the rows in which RedMQ meets other brokers, as SVG."""

from xml.sax.saxutils import escape

from benchmarks.results import Results
from benchmarks.rows import ROWS

WIDTH, LABELS, BARS, LINE = 840, 310, 440, 22
OURS, THEIRS = "#c6302b", "#9aa4b2"


def draw(results: Results) -> str:
    parts = [_text(16, 26, "Messages a second: the median, and a line for the range. Each group has its own scale.")]
    y = 34
    for row in ROWS:
        if not any("rabbitmq" in each.against and each.metric == "rate" for each in row.comparisons):
            continue
        sides = [(side, results.get(row.name, side.name)) for side in row.sides]
        bars = [(side, rate, got.values("rate")) for side, got in sides if (rate := got.median("rate"))]
        if not bars:
            continue
        y += LINE + 8
        parts.append(_text(16, y, row.title.replace("`", ""), 'font-weight="bold"'))
        scale = BARS / max(max(rates) for _, _, rates in bars)
        for side, rate, rates in bars:
            y += LINE
            low, high = LABELS + min(rates) * scale, LABELS + max(rates) * scale
            colour = OURS if side.name == "redmq" else THEIRS
            parts += [
                _text(LABELS - 8, y, side.label, 'text-anchor="end"'),
                f'<rect x="{LABELS}" y="{y - 12}" width="{max(rate * scale, 1):.1f}" height="15" fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1f2328"/>',
                _text(round(high) + 8, y, f"{float(f'{rate:.3g}'):,.0f}"),
            ]
    size = f'width="{WIDTH}" height="{y + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>", ""])


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
