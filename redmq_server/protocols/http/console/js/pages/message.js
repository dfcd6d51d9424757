// One browsed message: a line that opens to show all of it.

import { h } from "../dom.js";
import { age, bytes, moment, pairs, plural, relative } from "../format.js";
import { icon } from "../icons.js";
import { stringify } from "../json.js";
import { badge, channelLink, code, connectionLink, facts, notice } from "../parts.js";

export const BODY_BYTES = 16_384;

const CAUSES = {
  attempts: ["out of attempts", "Ran out of attempts"],
  rejected: ["rejected", "Was rejected"],
  expired: ["expired", "Expired"],
  overflow: ["overflow", "Found no room"],
  unroutable: ["unroutable", "Had no destination"],
  failed: ["failed", "Could not be sent"],
};
const PROPERTIES = {
  content_type: "Content type",
  content_encoding: "Content encoding",
  correlation_id: "Correlation id",
  reply_to: "Reply to",
  message_id: "AMQP message id",
  type: "Type",
  app_id: "App id",
  timestamp: "Timestamp",
};

const dated = (milliseconds) => `${moment(milliseconds)} (${relative(milliseconds)})`;

function obituary(death) {
  const place = death.reason !== "unroutable" && death.channel && [" in ", channelLink(death.channel)];
  const tries = death.attempts > 0 && ` after ${plural(death.attempts, "attempt")}`;
  const error = death.error && h("div", { class: "mono" }, death.error);
  return [
    notice("red", CAUSES[death.reason][1], place, tries, `, ${moment(death.time * 1000)}.`, error),
    death.traceback && h("pre", { tabindex: 0, "aria-label": "Traceback" }, death.traceback),
  ];
}

function standing({ deaths: [death], due_at: due, reader, age: held, group }) {
  return [
    group && badge(`group ${group}`),
    due && badge(`due ${relative(due)}`, "violet"),
    reader && badge(`held for ${age(held)}`, "blue"),
    death && badge(CAUSES[death.reason][0], "red"),
  ];
}

function holder({ reader: { connection_name: name, address, user }, started }) {
  return [name ? connectionLink(name) : code(address), ` as ${user}`, !started && ", read ahead and not yet started"];
}

function particulars(message) {
  const { properties, payload_bytes: size } = message;
  const property = ([name, label]) => {
    const value = properties[name];
    return value !== undefined && [label, code(typeof value === "string" ? value : stringify(value))];
  };
  const cut = size > BODY_BYTES && `; the first ${bytes(BODY_BYTES)} are shown`;
  return facts(
    ["Id", code(message.id)],
    message.offset !== undefined && ["Offset", String(message.offset)],
    ["Address", code(message.address)],
    ["Stored", moment(message.stored_at)],
    message.due_at && ["Due", dated(message.due_at)],
    message.expires_at && ["Expires", dated(message.expires_at)],
    message.reader && ["Held by", holder(message)],
    message.deadline != null && ["Must be acked", `within ${age(message.deadline)}`],
    ["Size", [bytes(size), message.payload_encoding === "base64" && ", in base64", cut]],
    message.user && ["Sent by", message.user],
    message.group && ["Group", code(message.group)],
    message.priority > 0 && ["Priority", String(message.priority)],
    message.attempt > 1 && ["Attempt", String(message.attempt)],
    ...Object.entries(PROPERTIES).map(property),
    pairs(message.headers) && ["Headers", code(pairs(message.headers))],
  );
}

export function entry(message, buttons) {
  const [death] = message.deaths;
  const binary = message.payload_encoding === "base64";
  const glimpse = binary ? `${bytes(message.payload_bytes)} of binary` : message.payload.slice(0, 200);
  return h(
    "details",
    { class: "message", "data-key": message.replay_id },
    h(
      "summary",
      null,
      icon("next"),
      code(death?.address ?? message.address),
      h("span", { class: "mono muted" }, glimpse),
      h("span", null, standing(message)),
      h("span", { class: "muted" }, age((Date.now() - message.stored_at) / 1000)),
    ),
    h(
      "div",
      { class: "stack" },
      death && obituary(death),
      h("pre", { tabindex: 0, "aria-label": "Body" }, message.payload),
      particulars(message),
      h("div", { class: "row" }, buttons),
    ),
  );
}
