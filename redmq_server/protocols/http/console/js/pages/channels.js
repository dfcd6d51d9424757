import { path } from "../api.js";
import { h } from "../dom.js";
import { age, count } from "../format.js";
import { createChannel } from "../forms/channel.js";
import { amount, badge, button, channelLink, heading, none } from "../parts.js";
import { href } from "../place.js";
import { listing } from "../table.js";

export const oldest = (channel) => (channel.oldest_message_age === null ? none() : age(channel.oldest_message_age));

// With no one channel in which its dead letters wait, the count is of all that have left.
function gone({ dead_letter: forwarded, drop: dropped }) {
  if (!forwarded && !dropped) return none();
  const [number, fate] = forwarded ? [forwarded, "sent on"] : [dropped, "dropped"];
  return h("span", null, amount(number, "red"), " ", h("small", { class: "muted" }, fate));
}

export function dead({ messages_dead: number, dead_letter_channel: name, message_stats: stats }) {
  if (number === null) return gone(stats);
  return number ? h("a", { class: "toned red", href: href("channel", { name }) }, count(number)) : amount(0);
}

const title = (channel) => [
  channelLink(channel.name),
  channel.exclusive && badge("private"),
  channel.policy && badge(`policy ${channel.policy}`, "violet"),
];

const counted = (title, field) => ({ title, sort: field, number: true, cell: (channel) => amount(channel[field]) });

export const CHANNEL_COLUMNS = [
  { title: "Channel", sort: "name", cell: title },
  counted("Ready", "messages_ready"),
  counted("In flight", "messages_unacknowledged"),
  counted("Delayed", "messages_delayed"),
  { ...counted("Dead", "messages_dead"), cell: dead },
  { ...counted("Oldest", "oldest_message_age"), cell: oldest },
  counted("Readers", "consumers"),
];

export const channels = ({ vhost }) => [
  heading(
    "Channels",
    "Durable mailboxes whose readers compete. AMQP calls them queues.",
    button("New channel", () => createChannel(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(
    path`queues/${vhost}`,
    CHANNEL_COLUMNS,
    "There are no channels yet. Create one, or send a message to any name.",
    {
      search: "Search channels",
    },
  ),
];
