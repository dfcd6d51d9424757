// The limits of a user or a virtual host.

import { patch, path } from "../api.js";
import { form } from "../dialog.js";
import { field, readNumber } from "../fields.js";
import { count } from "../format.js";
import { badge, none } from "../parts.js";

const NOUNS = { "max-connections": "connections", "max-queues": "channels", "max-channels": "AMQP channels" };
const KINDS = { user: ["max-connections", "max-channels"], vhost: ["max-connections", "max-queues"] };

const label = (name) => `Most ${NOUNS[name]}`;

export function limitBadges(limits) {
  const all = Object.entries(limits).filter(([, value]) => value >= 0);
  return all.length ? all.map(([name, value]) => badge(`${NOUNS[name]}: ${count(value)}`)) : none();
}

function readLimit(name, text) {
  const value = readNumber(text, label(name));
  if (value !== undefined && !/^\d+$/.test(value))
    throw new Error(`"${label(name)}" must be a whole number, or empty.`);
  return value;
}

export function editLimits(kind, { name: whose, limits, limits_etag: etag }) {
  const text = (name) => String(limits[name] ?? "");
  const fields = KINDS[kind].map((name) =>
    field(label(name), name, {
      value: text(name),
      inputmode: "numeric",
      placeholder: "No limit",
      hint: "0 allows none.",
    }),
  );
  form(`Limits of ${whose}`, "Save", fields, async (values) => {
    const edited = KINDS[kind].filter((name) => values[name] !== text(name));
    const changes = Object.fromEntries(edited.map((name) => [name, readLimit(name, values[name]) ?? null]));
    await patch(path`${kind}-limits/${whose}`, changes, etag);
    return `The limits of ${whose} are saved.`;
  });
}
