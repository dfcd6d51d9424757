import { NEW, path, put, remove } from "../api.js";
import { ask, form } from "../dialog.js";
import { h } from "../dom.js";
import { area, field, nameField, readNumber, sideBySide } from "../fields.js";
import { duration, moment, relative } from "../format.js";
import { looksLikeJson } from "../forms/send.js";
import { parse, parseObject } from "../json.js";
import { amount, below, button, code, heading, none, rowButton, when } from "../parts.js";
import { actions, listing } from "../table.js";

function create(vhost) {
  const fields = [
    sideBySide(
      nameField("Name", "name", { required: true }),
      nameField("Address", "address", { required: true, placeholder: "exchange@key", class: "mono" }),
      field("Cron line", "cron", { placeholder: "0 9 * * mon-fri", class: "mono" }),
      nameField("Time zone", "timezone", { value: "UTC", required: true }),
      field("Or every", "every", { inputmode: "decimal", placeholder: "Seconds" }),
    ),
    area("Body", "body", { rows: 3, hint: "A JSON object or array is sent as JSON, and anything else as text." }),
    area("Headers", "headers", { hint: "A JSON object." }),
  ];
  form("New schedule", "Create", fields, async ({ name, address, timezone, body, ...values }) => {
    const timing = { cron: values.cron.trim() || undefined, every: readNumber(values.every, "Or every") };
    if (!timing.cron === (timing.every === undefined)) throw new Error('Fill in one of "Cron line" and "Or every".');
    const message = { body: looksLikeJson(body) ? parse(body) : body, headers: parseObject(values.headers, "Headers") };
    const { next } = await put(path`schedules/${vhost}/${name}`, { address, timezone, ...timing, ...message }, NEW);
    return `The schedule ${name} first runs ${relative(1000 * next)}.`;
  });
}

const destroy = ({ vhost, name, address }) =>
  ask({
    question: `Delete the schedule ${name}?`,
    about: `It will send nothing more to ${address}.`,
    verb: "Delete",
    action: () => remove(path`schedules/${vhost}/${name}`),
    done: `Deleted ${name}.`,
  });

const timing = ({ cron, every, timezone }) => (cron ? [code(cron), below(timezone)] : `every ${duration(every)}`);
const nextRun = ({ next }) => (next ? [relative(1000 * next), below(moment(1000 * next))] : none());
const lastRun = ({ last, error }) => [
  last ? when(1000 * last) : none(),
  error && below(h("span", { class: "toned red" }, error)),
];

const COLUMNS = [
  { title: "Schedule", sort: "name", cell: (row) => [h("b", null, row.name), below(`by ${row.user}`)] },
  { title: "Sends to", sort: "address", cell: (row) => code(row.address) },
  { title: "When", cell: timing },
  { title: "Next run", sort: "next", cell: nextRun },
  { title: "Last run", cell: lastRun },
  { title: "Runs", sort: "ticks", number: true, cell: (row) => amount(row.ticks) },
  actions((row) => rowButton("Delete", row.name, () => destroy(row))),
];

export const schedules = ({ vhost }) => [
  heading(
    "Schedules",
    "Each sends a message by a cron line or at an interval, once however many brokers run.",
    button("New schedule", () => create(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(path`schedules/${vhost}`, COLUMNS, "There are no schedules.", { search: "Search schedules" }),
];
