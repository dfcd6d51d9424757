import { get, path, remove } from "../api.js";
import { outlook } from "../costs.js";
import { ask } from "../dialog.js";
import { h, show } from "../dom.js";
import { age, count, moment, pairs, plural } from "../format.js";
import { watch } from "../live.js";
import { amount, badge, below, button, card, channelLink, code, connectionLink } from "../parts.js";
import { facts, figures, heading, none, rowButton, subheading } from "../parts.js";
import { go } from "../place.js";
import { actions, listing, table } from "../table.js";

const clientName = (row) => row.user_provided_name || `Unnamed ${row.protocol} client`;
const held = (readers) => readers.reduce((sum, reader) => sum + reader.messages_unacknowledged, 0);
const blocked = (row) => row.state === "blocked" && badge("blocked", "amber");

function close(row, after) {
  const target = path`connections/${row.name}`;
  async function preview() {
    const { reader_details: readers } = await get(target);
    const line = (reader) =>
      `Stops reading ${reader.queue.name}, which gets back ${plural(reader.messages_unacknowledged, "message")}.`;
    return outlook(readers.map(line), ["The client may connect again."]);
  }
  ask({
    question: `Close the connection of ${clientName(row)}?`,
    about: facts(["Address", code(row.name)], ["User", row.user], ["Virtual host", row.vhost]),
    verb: "Close",
    preview,
    action: () => remove(target).then(after),
    done: "The connection is closed.",
  });
}

const COLUMNS = [
  {
    title: "Client",
    sort: "user_provided_name",
    cell: (row) => [connectionLink(row.name, clientName(row)), blocked(row), below(code(row.name))],
  },
  { title: "Protocol", sort: "protocol", cell: (row) => badge(row.protocol, "blue") },
  { title: "User", sort: "user", cell: (row) => row.user },
  { title: "Virtual host", sort: "vhost", cell: (row) => row.vhost },
  { title: "Readers", sort: "consumers", number: true, cell: (row) => amount(row.consumers) },
  { title: "Age", sort: "connected_at", number: true, cell: (row) => age((Date.now() - row.connected_at) / 1000) },
  actions((row) => rowButton("Close", `${clientName(row)} at ${row.name}`, () => close(row))),
];

export const connections = () => [
  heading("Connections", "The clients of every broker in the group."),
  listing("connections", COLUMNS, "No client is connected.", { search: "Search connections" }),
];

export const HOLDING_COLUMNS = [
  { title: "Holds", number: true, cell: (reader) => amount(reader.messages_unacknowledged) },
  {
    title: "Longest held",
    number: true,
    cell: ({ oldest_in_flight_age: oldest }) => (oldest === null ? none() : age(oldest)),
  },
];

const READER_COLUMNS = [
  {
    title: "Channel",
    cell: ({ queue, messages_unacknowledged: holds }) =>
      channelLink(queue.name, { vhost: queue.vhost, state: holds ? "in_flight" : null }),
  },
  { title: "Reader", cell: (reader) => (reader.consuming ? code(reader.consumer_tag) : badge("only holds")) },
  ...HOLDING_COLUMNS,
];

function details(row) {
  const { capabilities, ...properties } = row.client_properties;
  const readers = row.reader_details;
  return [
    subheading(
      "Connections",
      clientName(row),
      button("Close", () => close(row, () => go("connections")), { style: "danger" }),
    ),
    figures(
      ["Readers", count(row.consumers)],
      ["Holds", count(held(readers))],
      ["Listeners", count(row.listeners)],
      ["Age", age((Date.now() - row.connected_at) / 1000)],
    ),
    card("What it reads", null, table(READER_COLUMNS, readers, "It reads no channel.")),
    card(
      "Details",
      blocked(row),
      facts(
        ["Address", code(row.name)],
        ["Protocol", row.protocol],
        ["User", row.user],
        ["Virtual host", row.vhost],
        ["Broker", row.node],
        ["Connected", moment(row.connected_at)],
        ["Says of itself", code(pairs(properties))],
      ),
    ),
  ];
}

export function connection({ name }) {
  const page = h("div", { class: "stack" }, subheading("Connections", "Connection"));
  watch(
    () => get(path`connections/${name}`),
    (row) => show(page, details(row)),
  );
  return [page];
}
