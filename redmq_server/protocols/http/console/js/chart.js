// A line chart. A series is { label, tone, now, runs }, where a run is the [time, value] points between two gaps.
// The span is { start, end, gaps }, in milliseconds.

import { h, svg } from "./dom.js";
import { compact, duration, rate } from "./format.js";
import { card } from "./parts.js";

// The least round number that four grid steps can reach `most` with.
function ceiling(most) {
  const step = Math.max(1, most / 4);
  const power = 10 ** Math.floor(Math.log10(step));
  return 4 * power * [1, 2, 3, 5, 10].find((factor) => factor * power >= step);
}

export function chart(title, series, { start, end, gaps }) {
  const top = ceiling(Math.max(0, ...series.flatMap(({ runs }) => runs.flat().map(([, value]) => value))));
  const x = (time) => Math.max(0, (100 * (time - start)) / (end - start)).toFixed(2);
  const seconds = (end - start) / 1000;

  function drawRun(run) {
    const line = "M" + run.map(([time, value]) => `${x(time)} ${(100 - (100 * value) / top).toFixed(2)}`).join("L");
    return [
      svg("path", { class: "area", d: `${line}V100H${x(run[0][0])}z` }),
      svg("path", { class: "line", d: `${line}h0` }),
    ];
  }

  const drawGap = ({ from, to }) => svg("path", { class: "gap", d: `M${x(from)} 0H${x(to)}V100H${x(from)}z` });
  const key = ({ label, tone, now }) => h("span", { class: tone }, label, h("b", null, rate(now)));
  return card(
    title,
    h("div", { class: "legend row" }, series.map(key), gaps.length > 0 && h("span", { class: "away" }, "No broker")),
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
        gaps.map(drawGap),
        svg("path", { class: "grid", d: [0, 25, 50, 75, 100].map((y) => `M0 ${y}H100`).join("") }),
        series.toReversed().map(({ tone, runs }) => svg("g", { class: tone }, runs.map(drawRun))),
      ),
      h(
        "div",
        { class: "times" },
        [`${duration(seconds)} ago`, `${duration(seconds / 2)} ago`, "now"].map((text) => h("span", null, text)),
      ),
    ),
  );
}
