import { path, remove } from "../api.js";
import { ask } from "../dialog.js";
import { age } from "../format.js";
import { amount, badge, code, heading, none, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

const close = ({ name }) =>
  ask(
    "Close this connection?",
    `The messages that ${name} holds return to their channels. The client may connect again.`,
    "Close",
    async () => remove(path`connections/${name}`),
    "The connection is closed.",
  );

function client({ client_properties: properties }) {
  return (
    [properties.connection_name, properties.name, properties.product].find((text) => typeof text === "string") ?? none()
  );
}

const COLUMNS = [
  {
    title: "Connection",
    sort: "name",
    cell: (row) => [code(row.name), row.state === "blocked" && badge("blocked", "amber")],
  },
  { title: "Client", cell: client },
  { title: "Protocol", sort: "protocol", cell: (row) => badge(row.protocol, "blue") },
  { title: "User", sort: "user", cell: (row) => row.user },
  { title: "Virtual host", sort: "vhost", cell: (row) => row.vhost },
  { title: "Readers", sort: "consumers", number: true, cell: (row) => amount(row.consumers) },
  { title: "Age", sort: "connected_at", number: true, cell: (row) => age((Date.now() - row.connected_at) / 1000) },
  actions((row) => rowButton("Close", row.name, () => close(row))),
];

export const connections = () => [
  heading("Connections", "The clients of every broker in the group."),
  listing("connections", COLUMNS, "No client is connected.", { search: "Search connections" }),
];
