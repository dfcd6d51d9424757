import { get, path } from "../api.js";
import { h, show } from "../dom.js";
import { count, plural } from "../format.js";
import { sendMessage } from "../forms/send.js";
import { charts, sampling } from "../history.js";
import { watch } from "../live.js";
import { below, button, figures, heading } from "../parts.js";
import { href } from "../place.js";
import { listing } from "../table.js";
import { BROKER_COLUMNS } from "./brokers.js";
import { CHANNEL_COLUMNS, CHANNEL_FIELDS } from "./channels.js";

const COUNTS = ["publish", "ack", "dead_letter"].map((name) => `message_stats.${name}_details`);
const FIELDS = ["queue_totals", "object_totals", "gaps", ...COUNTS].join();

const unsorted = (columns) => columns.map(({ sort, ...column }) => column);

// The totals cover every virtual host, so the dead letters may be in another than the open one.
function deadLetters(number, vhosts, open) {
  if (!number) return "0";
  const holding = vhosts.filter((each) => each.messages_dead).map(({ name }) => name);
  const vhost = holding.includes(open) ? open : (holding[0] ?? open);
  return h("a", { class: "toned red", href: href("channels", { vhost, sort: "-messages_dead" }) }, count(number));
}

function totals({ queue_totals: held, object_totals: objects, vhosts }, vhost) {
  const { messages_dead: dead, messages_in_streams: kept, messages_archived: archived } = held;
  return figures(
    ["Ready", count(Math.max(0, held.messages_ready - dead - kept))],
    ["In flight", count(held.messages_unacknowledged)],
    ["Delayed", count(held.messages_delayed)],
    ["Dead letters", deadLetters(dead, vhosts, vhost)],
    kept > 0 && ["In streams", count(kept)],
    archived > 0 && ["Archived", [count(archived), below("of all that is stored")]],
    ["Readers", count(objects.consumers)],
    ["Connections", h("a", { href: href("connections") }, count(objects.connections))],
  );
}

async function load() {
  const data = await get("overview", { ...sampling(), columns: FIELDS });
  return {
    ...data,
    vhosts: data.queue_totals.messages_dead ? await get("vhosts", { columns: "name,messages_dead" }) : [],
  };
}

export function overview({ vhost }) {
  const [about, summary] = [h("span", null, "Loading…"), h("div", { class: "stack" })];
  watch(load, (data) => {
    const { queues, exchanges } = data.object_totals;
    show(about, `${plural(queues, "channel")} and ${plural(exchanges, "exchange")}, over all your virtual hosts`);
    show(summary, totals(data, vhost), charts(data.queue_totals, data.message_stats, data.gaps));
  });
  return [
    heading(
      "Overview",
      about,
      button("Send a message", () => sendMessage(vhost), { glyph: "send" }),
    ),
    summary,
    listing(path`queues/${vhost}`, unsorted(CHANNEL_COLUMNS), "There are no channels yet.", {
      title: `Deepest channels in ${vhost}`,
      tools: h("a", { class: "button quiet", href: href("channels") }, "All channels"),
      size: 5,
      paged: false,
      sort: "-messages",
      query: { columns: CHANNEL_FIELDS },
    }),
    listing("nodes", unsorted(BROKER_COLUMNS), "No broker has answered.", { id: "brokers", title: "Brokers" }),
  ];
}
