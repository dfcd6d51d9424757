// A channel's options, in words.

import { bytes, count, duration } from "./format.js";

const limit =
  (show, without = "no limit") =>
  (value) =>
    value === null ? without : show(value);

const seconds = (value) => (value < 60 ? `${value} s` : duration(value));

export function deadLetter(value, channel) {
  if (Array.isArray(value)) return `${value[0] || "channel"}@${value[1] ?? "(the message's key)"}`;
  return value === true ? `${channel}.dead` : value || "nowhere";
}

const OVERFLOWS = {
  reject: "refuse the send",
  "drop-oldest": "drop the oldest",
  "reject-dead-letter": "refuse, and dead-letter it",
};
const OR_NONE = 'Seconds, or "none"';

// `show` puts a value in words. An option with `choices` is picked, and any other is typed.
export const OPTIONS = {
  max_attempts: { label: "Attempts", show: limit(count), hint: 'Or "none" to retry for ever' },
  backoff: { label: "First retry after", show: seconds, hint: "Seconds" },
  ack_timeout: { label: "Time to ack", show: limit(seconds), hint: OR_NONE },
  rate: { label: "Rate", show: limit((value) => `${value} a second`), hint: 'Deliveries a second, or "none"' },
  dead_letter: { label: "Dead letters go to", show: deadLetter, hint: 'An address, or "false" to drop them' },
  ttl: { label: "Time to live", show: limit(seconds), hint: OR_NONE },
  max_length: { label: "Most messages", show: limit(count) },
  max_bytes: { label: "Most bytes", show: limit(count) },
  overflow: { label: "When full", show: (value) => OVERFLOWS[value], choices: Object.keys(OVERFLOWS) },
  single_active: { label: "Single active reader", show: (value) => (value ? "yes" : "no"), choices: [true, false] },
  max_priority: { label: "Highest priority", show: count },
  expires: { label: "Deleted when unread for", show: limit(seconds, "never"), hint: OR_NONE },
  retain: { label: "Keeps messages for", show: limit(seconds, "ever"), hint: OR_NONE },
  retain_bytes: { label: "Keeps at most", show: limit(bytes), hint: 'Bytes, or "none"' },
  dedupe_window: { label: "Dedupe window", show: seconds, hint: "Seconds" },
};

const RETENTION = ["retain", "retain_bytes"];

export const optionNames = (isStream) =>
  isStream ? [...RETENTION, "dedupe_window"] : Object.keys(OPTIONS).filter((name) => !RETENTION.includes(name));
