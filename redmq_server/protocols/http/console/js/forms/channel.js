// Creating a channel and changing its options.

import { path, put } from "../api.js";
import { choice, field, form, sideBySide } from "../dialog.js";
import { count, duration } from "../format.js";

const limit =
  (show, without = "no limit") =>
  (value) =>
    value === null ? without : show(value);

function deadLetter(value, channel) {
  if (Array.isArray(value)) return `${value[0] || "channel"}@${value[1] ?? "(the message's key)"}`;
  return value === true ? `${channel}.dead` : value || "dropped and counted";
}

// `show` puts a value in words. An option with `choices` is picked, and any other is typed.
export const OPTIONS = {
  max_attempts: { label: "Attempts", show: limit(count), hint: 'Or "none" to retry for ever' },
  backoff: { label: "First retry after", show: duration, hint: "Seconds" },
  dead_letter: { label: "Dead letters go to", show: deadLetter, hint: 'An address, or "false" to drop them' },
  ttl: { label: "Time to live", show: limit(duration), hint: "Seconds" },
  max_length: { label: "Most messages", show: limit(count) },
  max_bytes: { label: "Most bytes", show: limit(count) },
  overflow: { label: "When full", show: String, choices: ["reject", "drop-oldest", "reject-dead-letter"] },
  single_active: { label: "Single active reader", show: (value) => (value ? "yes" : "no"), choices: ["true", "false"] },
  max_priority: { label: "Highest priority", show: count },
  dedupe_window: { label: "Dedupe window", show: duration, hint: "Seconds" },
  expires: { label: "Deleted when unread for", show: limit(duration, "never"), hint: "Seconds" },
};

const WORDS = new Map([
  ["none", null],
  ["true", true],
  ["false", false],
]);

function toText(value) {
  if (value === undefined) return "";
  return Array.isArray(value) ? deadLetter(value) : String(value ?? "none");
}

function fromText(name, text) {
  if (WORDS.has(text)) return WORDS.get(text);
  if (OPTIONS[name].choices || name === "dead_letter") return text;
  if (!Number.isFinite(Number(text))) throw new Error(`"${OPTIONS[name].label}" must be a number, not "${text}".`);
  return Number(text);
}

function optionFields(given) {
  const one = ([name, { label, hint, choices }]) => {
    const value = toText(given[name]);
    if (choices) return choice(label, name, [["", "Default"], ...choices], { value });
    return field(label, name, { value, hint, placeholder: "Default" });
  };
  return sideBySide(Object.entries(OPTIONS).map(one));
}

// An untouched field keeps its exact value, which its text may only describe.
function readOptions(values, given) {
  const options = {};
  for (const name of Object.keys(OPTIONS)) {
    const text = values[name].trim();
    if (text) options[name] = values[name] === toText(given[name]) ? given[name] : fromText(name, text);
  }
  return options;
}

export function createChannel(vhost) {
  form("New channel", "Create", [field("Name", "name", { required: true }), optionFields({})], async (values) => {
    const body = { durable: true, redmq: { native: true, options: readOptions(values, {}) } };
    await put(path`queues/${vhost}/${values.name}`, body, { onlyNew: true });
    return `The channel ${values.name} is ready.`;
  });
}

export function editOptions({ vhost, name, options }) {
  form(`Options of ${name}`, "Save", optionFields(options), async (values) => {
    await put(path`queues/${vhost}/${name}/options`, readOptions(values, options));
    return "The options are saved.";
  });
}
