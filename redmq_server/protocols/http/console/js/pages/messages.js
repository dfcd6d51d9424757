// Browses a channel without consuming, and replays its dead letters.

import { get, post } from "../api.js";
import { form } from "../dialog.js";
import { h, show } from "../dom.js";
import { age, bytes, moment, pairs, plural } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, card, channelLink, code, empty, facts, notice, toast } from "../parts.js";
import { pager } from "../table.js";

const PAGE_SIZE = 20;
const BODY_BYTES = 16_384;
const CAUSES = {
  attempts: ["out of attempts", "Ran out of attempts"],
  rejected: ["rejected", "Was rejected"],
  expired: ["expired", "Expired"],
  overflow: ["overflow", "Found no room"],
  unroutable: ["unroutable", "Had no destination"],
  failed: ["failed", "Could not be sent"],
};

function obituary(death) {
  const place = death.reason !== "unroutable" && death.channel && [" in ", channelLink(death.channel)];
  const tries = death.attempts > 0 && ` after ${plural(death.attempts, "attempt")}`;
  const error = death.error && h("div", { class: "mono" }, death.error);
  return notice("red", CAUSES[death.reason][1], place, tries, `, ${moment(death.time * 1000)}.`, error);
}

function entry(message, replay) {
  const [death] = message.deaths;
  const binary = message.payload_encoding === "base64";
  const headers = pairs(message.headers);
  const cut = message.payload_bytes > BODY_BYTES && `; the first ${bytes(BODY_BYTES)} are shown`;
  return h(
    "details",
    { class: "message" },
    h(
      "summary",
      null,
      icon("next"),
      code(death?.address ?? message.address),
      h(
        "span",
        { class: "mono muted" },
        binary ? `${bytes(message.payload_bytes)} of binary` : message.payload.slice(0, 200),
      ),
      h("span", null, death && badge(CAUSES[death.reason][0], "red")),
      h("span", { class: "muted" }, age((Date.now() - message.stored_at) / 1000)),
    ),
    h(
      "div",
      { class: "stack" },
      death && obituary(death),
      h("pre", { tabindex: 0, "aria-label": "Body" }, message.payload),
      facts(
        ["Id", code(message.id)],
        ["Address", code(message.address)],
        ["Stored", moment(message.stored_at)],
        ["Size", [bytes(message.payload_bytes), binary && ", in base64", cut]],
        message.user && ["Sent by", message.user],
        message.priority > 0 && ["Priority", String(message.priority)],
        message.attempt > 1 && ["Attempt", String(message.attempt)],
        headers && ["Headers", code(headers)],
      ),
      message.replayable &&
        h(
          "div",
          null,
          button("Replay", () => replay([message.replay_id]), { glyph: "replay" }),
        ),
    ),
  );
}

function outcome({ replayed, failed, error }) {
  const done = `Replayed ${plural(replayed, "message")}.`;
  if (failed) throw new Error(`${done} ${plural(failed, "message")} stayed: ${error}`);
  return done;
}

// The list holds still while it is being read: it reloads by itself only when no message is open or focused.
export function browser(own, name) {
  const [list, tools] = [h("div"), h("div", { class: "row" })];
  let [start, shown, depth, loads] = [0, 0, null, 0];

  async function reload() {
    const mine = ++loads;
    try {
      const messages = await get(`${own}/messages`, { start, count: PAGE_SIZE, truncate: BODY_BYTES });
      if (mine !== loads) return;
      if (messages.length || start === 0) draw(messages);
      else turn(-1);
    } catch (error) {
      list.replaceChildren(empty(error.message));
    }
  }

  function turn(by) {
    // A page of large messages is short.
    start = by > 0 ? start + shown : Math.max(0, start - PAGE_SIZE);
    reload();
  }

  function draw(messages) {
    shown = messages.length;
    const total = Math.max(depth, start + shown);
    for (const opened of list.querySelectorAll("[open]")) opened.open = false;
    show(
      list,
      messages.length ? messages.map((message) => entry(message, replayNow)) : empty("No messages are waiting."),
      shown > 0 && total > shown && pager(start, shown, total, turn),
    );
    const replayable = messages.some((message) => message.replayable);
    show(
      tools,
      button("Reload", reload, { style: "quiet" }),
      replayable && button("Replay all", replayAll, { glyph: "replay" }),
    );
  }

  async function replay(ids) {
    const result = await post(`${own}/replay`, { ids });
    reload();
    return outcome(result);
  }

  const replayNow = (ids) => replay(ids).then(toast, (error) => toast(error.message, "red"));

  function replayAll() {
    const about = "Dead letters go back to the channel that they died in. Other messages are routed again.";
    form(`Replay everything in ${name}?`, "Replay", h("p", { class: "muted" }, about), () => replay(null));
  }

  function onDepth(waiting) {
    if (waiting === depth || list.querySelector("[open], summary:focus")) return;
    depth = waiting;
    reload();
  }

  return { element: card("Messages", tools, list), reload, onDepth };
}
