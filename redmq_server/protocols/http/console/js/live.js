// Keeps the open page fresh: one round of its loaders at a time, and none while the tab is hidden.

import { isGeneral } from "./api.js";
import { h, show } from "./dom.js";
import { empty } from "./parts.js";

const PERIOD_MS = 2000;

// How long to wait after a load that began at `started`. A broker that is slow to answer is asked less often.
export const pauseAfter = (started) => Math.min(5 * PERIOD_MS, Math.max(PERIOD_MS, 4 * (performance.now() - started)));

let loaders = [];
let report = () => {};
let timer;
let round = 0;

// Begin a new page. `onOutcome` gets each round's error, or null.
export function reset(onOutcome) {
  loaders = [];
  report = onOutcome;
  round += 1;
  clearTimeout(timer);
}

// An answer that comes after a later round has begun is dropped, so `draw` never goes back in time.
// If the broker refuses `load`, the page as a whole gives way to the reason.
export function watch(load, draw) {
  loaders.push({ load, draw });
}

// A part of a page that holds `render(answer)`. If the broker refuses `load`, only this part gives way.
export function part(load, render) {
  const element = h("div", null, empty("Loading…"));
  const attempt = () =>
    load().then(
      (answer) => () => render(answer),
      (error) => (isGeneral(error) ? Promise.reject(error) : () => empty(error.message)),
    );
  watch(attempt, (content) => show(element, content()));
  return element;
}

export async function refresh() {
  clearTimeout(timer);
  if (!loaders.length) return;
  const mine = ++round;
  const started = performance.now();
  const outcomes = await Promise.allSettled(
    loaders.map(async ({ load, draw }) => {
      const data = await load();
      if (mine === round) draw(data);
    }),
  );
  if (mine !== round) return;
  timer = setTimeout(() => document.hidden || refresh(), pauseAfter(started));
  const errors = outcomes.flatMap((outcome) => outcome.reason ?? []);
  report(errors.find(isGeneral) ?? errors[0] ?? null);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());

// `action`, once typing has paused.
export function settled(action) {
  let waiting;
  return () => {
    clearTimeout(waiting);
    waiting = setTimeout(action, 150);
  };
}
