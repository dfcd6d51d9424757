// The cards on a channel's page.

import { path, remove } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { age, count, pairs, plural } from "../format.js";
import { editOptions } from "../forms/channel.js";
import { OPTIONS, optionNames } from "../options.js";
import { amount, badge, below, button, card, code, connectionLink, facts, muted, rowButton } from "../parts.js";
import { actions, table } from "../table.js";
import { HOLDING_COLUMNS } from "./connections.js";

const READERS_SHOWN = 20;

export function optionsCard(channel) {
  const line = (name) => [
    OPTIONS[name].label,
    [
      h("span", null, OPTIONS[name].show(channel.effective_options[name], channel.name)),
      name in channel.options && badge("set", "blue"),
      name === "dead_letter" && channel.dead_letter_missing && badge("missing", "red"),
    ],
  ];
  const declared = pairs(channel.arguments);
  return card(
    "Options",
    button("Edit", () => editOptions(channel), { style: "quiet", "aria-label": "Edit options" }),
    facts(
      channel.policy && ["Policy", channel.policy],
      channel.operator_policy && ["Operator policy", channel.operator_policy],
      ...optionNames(channel.type === "stream").map(line),
      declared && [
        "Declared arguments",
        [code(declared), below("An AMQP client must declare it with these, whatever the options are now.")],
      ],
    ),
  );
}

const READER_COLUMNS = [
  {
    title: "Connection",
    cell: ({ channel_details: details }) => [
      connectionLink(details.connection_name, details.user_provided_name),
      below(details.user),
    ],
  },
  ...HOLDING_COLUMNS,
];

export function readersCard({ reader_details: readers }) {
  const more = readers.length > READERS_SHOWN && badge(`${READERS_SHOWN} of ${count(readers.length)}`);
  const rows = readers
    .slice(0, READERS_SHOWN)
    .map((reader) => ({ ...reader, name: reader.channel_details.connection_name }));
  return card("Readers", more, table(READER_COLUMNS, rows, "No one is reading."));
}

const GROUP_COLUMNS = [
  { title: "Group", cell: (row) => code(row.group) },
  {
    title: "Its first message",
    cell: (row) => (row.in_flight ? badge("in flight", "blue") : badge("waiting", "amber")),
  },
  { title: "Behind it", number: true, cell: (row) => amount(row.blocked) },
  { title: "Held up for", number: true, cell: (row) => age(row.age) },
];

export const groupsCard = (groups) =>
  card("Groups that are held up", muted("A group's messages go one at a time."), table(GROUP_COLUMNS, groups));

export function cursorsCard(own, cursors) {
  const destroy = ({ name, offset, lag }) =>
    ask({
      question: `Delete the cursor ${name}?`,
      about: `Its readers lose their place, at offset ${offset} with ${plural(lag, "message")} to go. The messages stay.`,
      verb: "Delete",
      action: () => remove(own + path`/cursors/${name}`),
      done: `Deleted ${name}.`,
    });
  const columns = [
    { title: "Cursor", cell: (row) => [h("b", null, row.name), row.active && badge("being read", "green")] },
    { title: "Offset", number: true, cell: (row) => String(row.offset) },
    { title: "Lag", number: true, cell: (row) => amount(row.lag, "amber") },
    actions((row) => rowButton("Delete", `the cursor ${row.name}`, () => destroy(row))),
  ];
  return card("Cursors", null, table(columns, cursors, "No reader keeps its place here yet."));
}
