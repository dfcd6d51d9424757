// Creating, changing and deleting a schedule.

import { NEW, get, patch, path, put, remove } from "../api.js";
import { ask, form } from "../dialog.js";
import { area, field, nameField, readNumber, sideBySide } from "../fields.js";
import { relative } from "../format.js";
import { parse, parseObject, stringify } from "../json.js";
import { contentType, formatChoice } from "./send.js";

const FORMATS = { text: "text/plain", json: "application/json" };

// For each part of a request: the fields that it comes from, and how.
const PARTS = [
  [["address"], ({ address }) => ({ address })],
  [["timezone"], ({ timezone }) => ({ timezone })],
  [["cron", "every"], readTiming],
  [
    ["body", "format"],
    ({ body, format }) => ({ body: contentType(body, format) === FORMATS.json ? parse(body) : body }),
  ],
  [["headers"], ({ headers }) => ({ headers: parseObject(headers, "Headers") })],
];

const read = (parts, values) => Object.assign({}, ...parts.map(([, part]) => part(values)));

function readTiming(values) {
  const timing = { cron: values.cron.trim() || undefined, every: readNumber(values.every, "Or every") };
  if (!timing.cron === (timing.every === undefined)) throw new Error('Fill in one of "Cron line" and "Or every".');
  return timing;
}

const fields = (old, bodyHint) => [
  sideBySide(
    nameField("Name", "name", { required: true, value: old.name, readonly: Boolean(old.name) }),
    nameField("Address", "address", { required: true, value: old.address, placeholder: "exchange@key", class: "mono" }),
    field("Cron line", "cron", { value: old.cron, placeholder: "0 9 * * mon-fri", class: "mono" }),
    nameField("Time zone", "timezone", { value: old.timezone, required: true }),
    field("Or every", "every", { value: old.every, inputmode: "decimal", placeholder: "Seconds" }),
    formatChoice(old.format),
  ),
  area("Body", "body", { rows: 3, value: old.body, hint: bodyHint }),
  area("Headers", "headers", { value: old.headers, hint: "A JSON object." }),
];

export const createSchedule = (vhost) =>
  form("New schedule", "Create", fields({ timezone: "UTC" }), async (values) => {
    const { next } = await put(path`schedules/${vhost}/${values.name}`, read(PARTS, values), NEW);
    return `The schedule ${values.name} first runs ${relative(1000 * next)}.`;
  });

export async function editSchedule({ vhost, name }) {
  const target = path`schedules/${vhost}/${name}`;
  const {
    address,
    timezone,
    cron,
    every,
    payload,
    payload_encoding: encoding,
    kind,
    headers,
    etag,
  } = await get(target);
  const binary = encoding === "base64";
  const old = {
    ...{ name, address, timezone, cron: cron ?? "", every: String(every ?? "") },
    // A text area has only one kind of line break.
    body: binary ? "" : payload.replace(/\r\n?/g, "\n"),
    format: binary ? "" : FORMATS[kind],
    headers: Object.keys(headers).length ? stringify(headers) : "",
  };
  const hint = binary && "The body is bytes. It stays unless you type another.";
  form(`Edit ${name}`, "Save", fields(old, hint), async (values) => {
    if (binary && !values.body) values.format = old.format;
    const edited = PARTS.filter(([names]) => names.some((each) => values[each] !== old[each]));
    const { next } = await patch(target, read(edited, values), etag);
    return `The schedule ${name} next runs ${relative(1000 * next)}.`;
  });
}

export const deleteSchedule = ({ vhost, name, address, etag }) =>
  ask({
    question: `Delete the schedule ${name}?`,
    about: `It will send nothing more to ${address}.`,
    verb: "Delete",
    action: () => remove(path`schedules/${vhost}/${name}`, etag),
    done: `Deleted ${name}.`,
  });
