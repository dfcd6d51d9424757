// The charts of traffic and backlog, from the samples that the brokers keep.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { refresh } from "./live.js";
import { tabs } from "./parts.js";
import { here, remember } from "./place.js";

const RANGES = {
  "2m": { label: "2 min", age: 120, step: 5 },
  "10m": { label: "10 min", age: 600, step: 5 },
  "1h": { label: "1 h", age: 3600, step: 30 },
};
const RATES = [
  { label: "Sent", tone: "blue", field: "publish" },
  { label: "Acked", tone: "green", field: "ack" },
  { label: "Dead-lettered", tone: "red", field: "dead_letter" },
];
const BACKLOG = [
  { label: "Stored", tone: "amber", field: "messages" },
  { label: "In flight", tone: "blue", field: "messages_unacknowledged" },
];

const range = () => (Object.hasOwn(RANGES, here().range) ? here().range : "10m");

// What to add to the request whose answer is to be charted.
export function sampling() {
  const { age, step } = RANGES[range()];
  return { msg_rates_age: age, msg_rates_incr: step, lengths_age: age, lengths_incr: step };
}

const points = (details) => (details.samples ?? []).map(({ timestamp, sample }) => [timestamp, sample]).reverse();

function runs(all, step, gaps) {
  const found = [];
  all.forEach((point, index) => {
    const [before, time] = [all[index - 1]?.[0], point[0]];
    const joined = time - before === step && !gaps.some(({ from, to }) => from < time && to > before);
    if (!joined) found.push([]);
    found.at(-1).push(point);
  });
  return found;
}

// A count's change a second, within a run. It falls only where a failover took some back.
const slopes = (run) =>
  run
    .slice(1)
    .map(([time, value], index) => [time, (1000 * Math.max(0, value - run[index][1])) / (time - run[index][0])]);

// `lengths` and `stats` are the parts of an answer that have the numbers of messages, and the counts.
export function charts(lengths, stats, outages = []) {
  const { age, step } = RANGES[range()];
  // The broker's clock, since the browser's may differ.
  const end = Math.max(points(lengths.messages_details).at(-1)?.[0] ?? 0, ...outages.map(({ to }) => to));
  const start = end - 1000 * age;
  // One from 0 is the time before the history began, which is no outage.
  const span = { start, end, gaps: outages.filter(({ from, to }) => from > 0 && to > start) };
  const runsOf = (details) => runs(points(details), 1000 * step, span.gaps);
  const rates = RATES.map(({ field, ...series }) => {
    const details = stats[`${field}_details`];
    const changes = runsOf(details).map(slopes);
    return { ...series, now: details.rate, runs: changes.filter((run) => run.length) };
  });
  const backlog = BACKLOG.map(({ field, ...series }) => ({
    ...series,
    now: lengths[field],
    runs: runsOf(lengths[`${field}_details`]),
  }));
  const choices = Object.entries(RANGES).map(([name, { label }]) => [name, label]);
  const choose = (name) => {
    remember({ range: name });
    refresh();
  };
  return h(
    "div",
    { class: "history" },
    tabs("How far back", choices, range(), choose),
    h("div", { class: "columns" }, chart("Messages a second", rates, span), chart("Backlog", backlog, span)),
  );
}
