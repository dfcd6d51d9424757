// Numbers, sizes and times as people read them.

import { stringify } from "./json.js";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => WHOLE.format(number);
export const rate = (number) => (number < 10 ? String(Number(number.toFixed(1))) : count(number));
export const compact = (number) => COMPACT.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const moment = (milliseconds) => new Date(milliseconds).toLocaleString();

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${unit}`;
}

export const bytes = (number) =>
  scaled(Number(number), [
    [1, "B"],
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
    [2 ** 40, "TiB"],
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

export function relative(milliseconds) {
  const seconds = (milliseconds - Date.now()) / 1000;
  return seconds > 0 ? `in ${age(seconds)}` : `${age(-seconds)} ago`;
}

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export const pairs = (object) =>
  Object.entries(object ?? {})
    .map(([name, value]) => `${name}: ${stringify(value)}`)
    .join(", ");
