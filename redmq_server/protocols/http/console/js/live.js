// Keeps the open page fresh: one round of its loaders at a time, and none while the tab is hidden.

const PERIOD_MS = 2000;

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
export function watch(load, draw) {
  loaders.push({ load, draw });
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
  // A broker that is slow to answer is asked less often.
  const pause = Math.min(5 * PERIOD_MS, Math.max(PERIOD_MS, 4 * (performance.now() - started)));
  timer = setTimeout(() => document.hidden || refresh(), pause);
  report(outcomes.find((outcome) => outcome.reason)?.reason ?? null);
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
