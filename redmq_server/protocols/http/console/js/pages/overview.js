import { get, path } from "../api.js";
import { LONGEST_SECONDS, chart } from "../chart.js";
import { h, show } from "../dom.js";
import { age, bytes, count, plural } from "../format.js";
import { sendMessage } from "../forms/send.js";
import { watch } from "../live.js";
import { amount, badge, button, card, figures, heading, none } from "../parts.js";
import { href } from "../place.js";
import { listing, table } from "../table.js";
import { CHANNEL_COLUMNS } from "./channels.js";

const RATES = [
  { label: "Sent", tone: "blue", field: "publish" },
  { label: "Acked", tone: "green", field: "ack" },
  { label: "Dead-lettered", tone: "red", field: "dead_letter" },
];
const BACKLOG = [
  { label: "Ready", tone: "amber", field: "messages_ready" },
  { label: "In flight", tone: "blue", field: "messages_unacknowledged" },
  { label: "Delayed", tone: "violet", field: "messages_delayed" },
];
const NODE_COLUMNS = [
  { title: "Broker", cell: (node) => node.name },
  { title: "Version", cell: (node) => node.version },
  { title: "Connections", number: true, cell: (node) => amount(node.sockets_used) },
  { title: "Memory", number: true, cell: (node) => (node.mem_used ? bytes(node.mem_used) : none()) },
  { title: "Up for", number: true, cell: (node) => age(node.uptime / 1000) },
];

// The charts outlive the page, so that they still have their past on coming back to it.
let points = [];
let viewer;

function record({ message_stats: stats, queue_totals: totals }) {
  const time = Date.now() / 1000;
  const rates = Object.fromEntries(RATES.map(({ field }) => [field, stats[`${field}_details`].rate]));
  points = [...points.filter((point) => time - point.time <= LONGEST_SECONDS), { time, ...totals, ...rates }];
}

export function overview({ vhost, user }) {
  if (viewer !== user.name) [viewer, points] = [user.name, []];
  const [about, summary, nodes] = [h("span", null, "Loading…"), h("div", { class: "stack" }), h("div")];
  watch(
    () => get("overview"),
    (data) => {
      record(data);
      const { queue_totals: totals, object_totals: objects } = data;
      show(
        about,
        `${plural(objects.queues, "channel")} and ${plural(objects.exchanges, "exchange")}, over all your virtual hosts`,
      );
      show(
        summary,
        figures(
          ["Ready", count(totals.messages_ready)],
          ["In flight", count(totals.messages_unacknowledged)],
          ["Delayed", count(totals.messages_delayed)],
          ["Dead letters", totals.messages_dead ? amount(totals.messages_dead, "red") : "0"],
          ["Readers", count(objects.consumers)],
          ["Connections", count(objects.connections)],
        ),
        h("div", { class: "columns" }, chart("Messages a second", RATES, points), chart("Backlog", BACKLOG, points)),
      );
    },
  );
  watch(
    () => get("nodes"),
    (list) =>
      show(
        nodes,
        list.length > 0 && card("Brokers", badge(`${list.length} running`, "green"), table(NODE_COLUMNS, list)),
      ),
  );
  const columns = CHANNEL_COLUMNS.map(({ sort, ...column }) => column);
  const deepest = { size: 5, paged: false, query: { sort: "messages", sort_reverse: true } };
  return [
    heading(
      "Overview",
      about,
      button("Send a message", () => sendMessage(vhost), { glyph: "send" }),
    ),
    summary,
    card(
      `Deepest channels in ${vhost}`,
      h("a", { class: "button quiet", href: href("channels") }, "All channels"),
      listing(path`queues/${vhost}`, columns, "There are no channels yet.", deepest),
    ),
    nodes,
  ];
}
