// One channel or stream.

import { get, path, post, remove, withQuery } from "../api.js";
import { costOfDeleting } from "../costs.js";
import { ask, attempt } from "../dialog.js";
import { h, show } from "../dom.js";
import { bytes, count } from "../format.js";
import { createBinding } from "../forms/binding.js";
import { replayStream } from "../forms/replay.js";
import { sendMessage } from "../forms/send.js";
import { charts, sampling } from "../history.js";
import { watch } from "../live.js";
import { button, figures, notice, subheading } from "../parts.js";
import { go } from "../place.js";
import { listing } from "../table.js";
import { bindingColumns } from "./bindings.js";
import { cursorsCard, groupsCard, optionsCard, readersCard } from "./channel_cards.js";
import { dead, oldest, ready, traits } from "./channels.js";
import { browser } from "./messages.js";

const PAUSED = "Deliveries are paused. Sends are still stored.";

function totals(channel) {
  const stream = channel.type === "stream";
  const offsets = channel.messages_ready ? `${channel.first_offset}–${channel.next_offset - 1}` : "–";
  return figures(
    [stream ? "Kept" : "Ready", ready(channel)],
    stream ? ["Offsets", offsets] : ["In flight", count(channel.messages_unacknowledged)],
    ["Delayed", count(channel.messages_delayed)],
    stream ? ["Size", bytes(channel.message_bytes)] : ["Dead letters", dead(channel)],
    ["Oldest", oldest(channel)],
    ["Readers", count(channel.consumers)],
  );
}

function tools(own, { vhost, name, type, paused }) {
  const stream = type === "stream";
  const contents = withQuery(`${own}/contents`, stream && { stream });
  const purge = () =>
    ask({
      question: `Purge ${name}?`,
      about: stream ? "It loses all that it keeps. Offsets go on from where they are." : "Messages in flight stay.",
      verb: "Purge",
      preview: costOfDeleting(contents),
      action: () => remove(contents),
      done: `Purged ${name}.`,
    });
  const destroy = () =>
    ask({
      question: `Delete ${name}?`,
      verb: "Delete",
      preview: costOfDeleting(own),
      action: () => remove(own).then(() => go("channels")),
      done: `Deleted ${name}.`,
    });
  const [label, verb] = paused ? ["Resume", "resume"] : ["Pause", "pause"];
  const toggle = () => attempt(() => post(`${own}/${verb}`).then(() => `${label}d ${name}.`));
  return [
    button("Send a message", () => sendMessage(vhost, { address: `channel@${name}` }), { glyph: "send" }),
    stream ? button("Replay", () => replayStream(own, name), { glyph: "replay" }) : button(label, toggle),
    button("Purge", purge, { style: "danger" }),
    button("Delete", destroy, { style: "danger" }),
  ];
}

export function channel({ vhost, name }) {
  const own = path`queues/${vhost}/${name}`;
  const slot = (...children) => h("div", { class: "stack" }, children);
  const [top, progress, history, options, readers] = [
    slot(subheading("Channels", name)),
    slot(),
    slot(),
    slot(),
    slot(),
  ];
  async function load() {
    const data = await get(own, sampling());
    // It takes read permission, which the rest of the page does not.
    const groups = data.messages_behind_group ? await get(`${own}/groups`).catch(() => []) : [];
    return { ...data, groups };
  }
  watch(load, (data) => {
    show(
      top,
      subheading("Channels", [name, traits(data)], tools(own, data)),
      data.paused && notice("amber", PAUSED),
      totals(data),
    );
    show(progress, data.cursors && cursorsCard(own, data.cursors), data.groups.length > 0 && groupsCard(data.groups));
    show(history, charts(data, data.message_stats));
    show(options, optionsCard(data));
    show(readers, readersCard(data));
  });
  const add = () => createBinding(vhost, { destination: name });
  const bindings = listing(`${own}/bindings`, bindingColumns("Destination"), "Messages reach it by name only.", {
    title: "Bindings",
    tools: button("Add", add, { style: "quiet", "aria-label": "Add a binding" }),
    size: 10,
    query: { implicit: false },
  });
  return [top, progress, browser(own, name), history, h("div", { class: "columns" }, options, slot(bindings, readers))];
}
