import { path } from "../api.js";
import { attempt } from "../dialog.js";
import { h } from "../dom.js";
import { duration, moment, relative } from "../format.js";
import { createSchedule, deleteSchedule, editSchedule } from "../forms/schedule.js";
import { amount, below, button, code, heading, none, rowButton, when } from "../parts.js";
import { actions, listing } from "../table.js";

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
];

const changes = (mayChange) =>
  actions(
    (row) =>
      mayChange(row) && [
        rowButton("Edit", row.name, () => attempt(() => editSchedule(row)), ""),
        rowButton("Delete", row.name, () => deleteSchedule(row)),
      ],
  );

export const schedules = ({ vhost, user, administrator }) => [
  heading(
    "Schedules",
    "Each sends a message by a cron line or at an interval, once however many brokers run.",
    button("New schedule", () => createSchedule(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(
    path`schedules/${vhost}`,
    [...COLUMNS, changes((row) => administrator || row.user === user.name)],
    "There are no schedules.",
    { search: "Search schedules" },
  ),
];
