// Browses a channel's ready, in-flight and delayed messages without consuming, and acts on single ones.

import { get, path, post } from "../api.js";
import { ask, attempt } from "../dialog.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { replay, replayAll } from "../forms/replay.js";
import { stringify } from "../json.js";
import { part, refresh } from "../live.js";
import { button, code, empty, facts, muted, tabs } from "../parts.js";
import { here, remember } from "../place.js";
import { pager } from "../table.js";
import { BODY_BYTES, entry } from "./message.js";

const PAGE_SIZE = 20;
const STATES = {
  ready: { label: "Ready", field: "messages_ready", nothing: "No messages are waiting." },
  in_flight: { label: "In flight", field: "messages_unacknowledged", nothing: "No reader holds a message." },
  delayed: { label: "Delayed", field: "messages_delayed", nothing: "No messages are delayed." },
};
// While none of these moves, the same messages are waiting, and their bodies need not be read again.
const MOVEMENTS = [
  ...Object.values(STATES).map(({ field }) => field),
  ...["publish", "deliver", "ack", "dead_letter", "drop"].map((name) => `message_stats.${name}`),
  "type,etag,first_offset",
].join();

const currentState = () => (Object.hasOwn(STATES, here().state) ? here().state : "ready");

function move(changes) {
  remember(changes);
  refresh();
}

function buttons(own, message, state, reread) {
  const about = facts(
    ["Id", code(message.id)],
    ["Body", code(message.payload.slice(0, 200))],
    ["Stored", moment(message.stored_at)],
  );
  async function steer(verb, answer, done) {
    const result = await post(own + path`/messages/${message.id}/${verb}`).finally(reread);
    if (!result[answer])
      throw new Error(`Nothing was done: the message is no longer ${STATES[state].label.toLowerCase()}.`);
    return done;
  }
  const release = () => steer("release", "released", "The message is ready.");
  const cancel = () => steer("cancel", "cancelled", "The message is cancelled.");
  if (state === "in_flight") {
    const warning = h("p", null, "Its reader may still finish the work, which would then be done twice.");
    const question = "Take this message back from its reader?";
    return button("Release", () => ask({ question, about: [about, warning], verb: "Release", action: release }));
  }
  if (state === "delayed") {
    const question = "Cancel this message for good?";
    return [
      button("Release now", () => attempt(release)),
      button("Cancel", () => ask({ question, about, verb: "Cancel the message", action: cancel }), { style: "danger" }),
    ];
  }
  const again = () => attempt(() => replay(own, [message.replay_id]).finally(reread));
  return message.replayable && button("Replay", again, { glyph: "replay" });
}

// The list follows the channel, but holds still while a message in it is open.
export function browser(own, name) {
  let shown = null;
  let rereads = 0;
  const isBeingRead = () => list.querySelector("[open]") !== null;
  const reread = () => (rereads += 1);

  async function load() {
    const [state, asked] = [currentState(), Math.max(0, parseInt(here().start) || 0)];
    const view = stringify([state, asked, rereads]);
    const channel = await get(own, { columns: MOVEMENTS });
    const total = channel[STATES[state].field];
    const still = state !== "in_flight" && stringify(channel) === shown?.movements;
    if (view === shown?.view && (still || isBeingRead())) {
      // This costs little, and fails if the user may no longer read the channel.
      await get(`${own}/messages`, { state: "delayed", count: 1, truncate: 0 });
      return { ...shown, channel, behind: !still };
    }
    const start = asked < total ? asked : Math.max(0, total - PAGE_SIZE);
    // Past the ready messages, the broker would go on with the delayed ones.
    const query = { state, start, count: Math.min(PAGE_SIZE, total - start), truncate: BODY_BYTES };
    const found = await get(`${own}/messages`, query);
    const hasOffsets = state === "ready" && channel.type === "stream";
    const messages = found.map((each, at) =>
      hasOffsets ? { ...each, offset: channel.first_offset + start + at } : each,
    );
    return { view, movements: stringify(channel), channel, state, start, total, messages };
  }

  function render(page) {
    shown = page;
    const { channel, state, start, total, messages } = page;
    const stream = channel.type === "stream";
    const choices = Object.entries(STATES)
      .filter(([each]) => !stream || each !== "in_flight")
      .map(([each, { label, field }]) => [
        each,
        `${stream && each === "ready" ? "Kept" : label} ${count(channel[field])}`,
      ]);
    // A page of large messages is short.
    const turn = (by) => move({ start: by > 0 ? start + messages.length : Math.max(0, start - PAGE_SIZE) });
    const replayable = !stream && state === "ready" && messages.some((message) => message.replayable);
    return [
      h(
        "header",
        null,
        tabs("Which messages", choices, state, (chosen) => move({ state: chosen, start: null })),
        page.behind && muted("The list holds still while a message is open."),
        replayable && button("Replay all", () => replayAll(own, name), { glyph: "replay" }),
      ),
      messages.map((message) => entry(message, !(stream && state === "ready") && buttons(own, message, state, reread))),
      !messages.length && empty(STATES[state].nothing),
      messages.length > 0 && total > messages.length && pager(start, messages.length, total, turn),
    ];
  }

  const list = part(load, render);
  return h("section", { class: "card", "aria-label": "Messages" }, list);
}
