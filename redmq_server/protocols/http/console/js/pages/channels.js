import { path } from "../api.js";
import { attempt } from "../dialog.js";
import { h } from "../dom.js";
import { age, count } from "../format.js";
import { createChannel } from "../forms/channel.js";
import { amount, badge, below, button, channelLink, heading, none } from "../parts.js";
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

export const ready = (channel) => [
  amount(channel.messages_ready),
  channel.archived > 0 && below(`${count(channel.archived)} archived`),
];

export const traits = ({ type, paused, exclusive, policy, effective_options: { rate } }) => [
  type === "stream" && badge("stream", "blue"),
  paused && badge("paused", "amber"),
  rate !== null && badge(`${rate} a second`),
  exclusive && badge("private"),
  policy && badge(`policy ${policy}`, "violet"),
];

const counted = (title, field) => ({ title, sort: field, number: true, cell: (channel) => amount(channel[field]) });

export const CHANNEL_COLUMNS = [
  { title: "Channel", sort: "name", cell: (channel) => [channelLink(channel.name), traits(channel)] },
  { ...counted("Ready", "messages_ready"), cell: ready },
  counted("In flight", "messages_unacknowledged"),
  counted("Delayed", "messages_delayed"),
  { ...counted("Dead", "messages_dead"), cell: dead },
  { ...counted("Oldest", "oldest_message_age"), cell: oldest },
  counted("Readers", "consumers"),
];

// Asking for no more than these spares the broker the dearer figures.
export const CHANNEL_FIELDS = [
  "name,type,paused,exclusive,policy,effective_options.rate,archived,consumers,oldest_message_age,dead_letter_channel",
  "messages_ready,messages_unacknowledged,messages_delayed,messages_dead,message_stats.dead_letter,message_stats.drop",
].join();

export const channels = ({ vhost }) => [
  heading(
    "Channels",
    "Durable mailboxes, which AMQP calls queues. A stream keeps what is read.",
    button("New stream", () => attempt(() => createChannel(vhost, "stream")), { glyph: "plus" }),
    button("New channel", () => attempt(() => createChannel(vhost, "channel")), { style: "primary", glyph: "plus" }),
  ),
  listing(path`queues/${vhost}`, CHANNEL_COLUMNS, "There are no channels yet. Create one, or send to any name.", {
    search: "Search channels",
    query: { columns: CHANNEL_FIELDS },
  }),
];
