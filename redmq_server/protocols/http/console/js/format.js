// Numbers, sizes and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => WHOLE.format(number);
export const compact = (number) => COMPACT.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (milliseconds) => new Date(milliseconds).toLocaleString();

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${unit}`;
}

export const bytes = (number) =>
  scaled(number, [
    [1, "B"],
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
  ]);

export const duration = (seconds) =>
  seconds === 0
    ? "0 s"
    : scaled(seconds, [
        [1e-6, "µs"],
        [1e-3, "ms"],
        [1, "s"],
        [60, "min"],
        [3600, "h"],
        [86400, "d"],
      ]);

export const age = (seconds) => duration(Math.max(0, Math.round(seconds)));

export const pairs = (object) =>
  Object.entries(object ?? {})
    .map(([name, value]) => `${name}: ${JSON.stringify(value)}`)
    .join(", ");
