// A line chart of the last few minutes. A series is { label, tone, field }, and a point is { time, ...fields }.

import { h, svg } from "./dom.js";
import { compact, count, duration } from "./format.js";
import { card } from "./parts.js";

const WINDOWS_SECONDS = [30, 60, 120, 300, 600];
export const LONGEST_SECONDS = WINDOWS_SECONDS.at(-1);

// The least round number that four grid steps can reach `most` with.
function ceiling(most) {
  const step = Math.max(1, most / 4);
  const power = 10 ** Math.floor(Math.log10(step));
  return 4 * power * [1, 2, 3, 5, 10].find((factor) => factor * power >= step);
}

export function chart(title, series, points) {
  const latest = points.at(-1);
  const covered = latest ? latest.time - points[0].time : 0;
  const seconds = WINDOWS_SECONDS.find((window) => window * 1.5 >= covered) ?? LONGEST_SECONDS;
  // One point from before the window, so that the line starts at the edge.
  const shown = points.slice(
    Math.max(
      0,
      points.findLastIndex((point) => latest.time - point.time > seconds),
    ),
  );
  const top = ceiling(Math.max(0, ...series.flatMap(({ field }) => shown.map((point) => point[field]))));
  const x = (point) => (100 - (100 * (latest.time - point.time)) / seconds).toFixed(2);

  function draw({ tone, field }) {
    const line = "M" + shown.map((point) => `${x(point)} ${(100 - (100 * point[field]) / top).toFixed(2)}`).join("L");
    const area = svg("path", { class: "area", d: `${line}V100H${x(shown[0])}z` });
    return svg("g", { class: tone }, area, svg("path", { class: "line", d: `${line}h0` }));
  }

  const key = ({ label, tone, field }) =>
    h("span", { class: tone }, label, h("b", null, latest ? count(latest[field]) : "–"));
  return card(
    title,
    h("div", { class: "legend row" }, series.map(key)),
    h(
      "div",
      { class: "chart", "aria-hidden": "true" },
      h(
        "div",
        { class: "values" },
        [4, 3, 2, 1, 0].map((step) => h("span", null, compact((top * step) / 4))),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        svg("path", { class: "grid", d: [0, 25, 50, 75, 100].map((y) => `M0 ${y}H100`).join("") }),
        latest && series.toReversed().map(draw),
      ),
      h(
        "div",
        { class: "times" },
        [`${duration(seconds)} ago`, `${duration(seconds / 2)} ago`, "now"].map((text) => h("span", null, text)),
      ),
    ),
  );
}
