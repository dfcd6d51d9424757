// The broker's answer to a dry run, as a dialog's preview.

import { dryRun } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { OPTIONS } from "./options.js";
import { notice } from "./parts.js";

const CHANNELS_SHOWN = 10;
const NEEDS = { exchange: "alternate", channel: "dead-letter address", schedule: "address" };
// People type 0 to switch these off.
const HARSH_AT_ZERO = ["ttl", "expires", "max_length", "max_bytes", "retain_bytes"];

export const names = (some, total = some.length) => [
  some.map((name, index) => [index > 0 && ", ", h("b", null, name)]),
  total > some.length && ` and ${count(total - some.length)} more`,
];

const list = (lines) =>
  h(
    "ul",
    null,
    lines.map((line) => h("li", null, line)),
  );

// A preview from lines of text. Any that are false are left out.
export function outlook(harms, notes = []) {
  [harms, notes] = [harms.filter(Boolean), notes.filter(Boolean)];
  const content = [harms.length > 0 && notice("red", list(harms)), notes.length > 0 && notice("plain", list(notes))];
  return { content, harmful: harms.length > 0 };
}

function messages({ at_least: least, at_most: most }) {
  if (least === most) return plural(most, "message");
  return least ? `From ${count(least)} to ${plural(most, "message")}` : `Up to ${plural(most, "message")}`;
}

function channelHarms(channel) {
  const { name, changes, expires, at_most: most, dead_lettered: kept } = channel;
  const zeros = HARSH_AT_ZERO.filter((option) => changes[option]?.[1] === 0);
  const after = expires && OPTIONS.expires.show(changes.expires[1]);
  return [
    expires && [names([name]), ` has no reader. After ${after} unread it is deleted, with ${plural(most, "message")}.`],
    !expires &&
      most > 0 && [`${messages(channel)} in `, names([name]), kept ? " will be dead-lettered." : " will be dropped."],
    ...zeros.map((option) => [`"${OPTIONS[option].label}" of 0 is not "off": `, names([name]), " can keep nothing."]),
  ];
}

function changes({ name, changes }) {
  const one = ([option, [old, next]]) => {
    const { label, show } = OPTIONS[option];
    return `${label} from ${show(old, name)} to ${show(next, name)}`;
  };
  return [names([name]), `: ${Object.entries(changes).map(one).join("; ")}.`];
}

export function harmsOf(cost) {
  const { deleted, changed, broken, readers } = cost;
  const gone = (kind, some, total) =>
    total > 0 && [`Deletes the ${kind}${total > 1 ? "s" : ""} `, names(some, total), "."];
  return [
    !changed.length && cost.at_most > 0 && `${messages(cost)} will be gone for good.`,
    changed.filter((each) => each.at_most).length > 1 && `${messages(cost)} in all will leave their channels.`,
    ...changed.flatMap(channelHarms),
    gone("channel", cost.deleted_channels, deleted.channels),
    gone("exchange", cost.deleted_exchanges, deleted.exchanges),
    deleted.bindings > 0 && `Deletes ${plural(deleted.bindings, "binding")}.`,
    readers > 0 && `Cuts off ${plural(readers, "reader")}.`,
    ...broken.map(({ kind, name, needs }) => [
      [`The ${NEEDS[kind]} of the ${kind} `, names([name])],
      [" will lead nowhere, since it needs ", names([needs]), "."],
    ]),
  ];
}

export function notesOf({ changed, changed_count: total }) {
  const shown = changed.slice(0, CHANNELS_SHOWN);
  return [...shown.map(changes), total > shown.length && `And ${plural(total - shown.length, "more channel")}.`];
}

// The preview of a DELETE.
export const costOfDeleting = (target) => async () => {
  const cost = await dryRun("DELETE", target);
  return outlook(harmsOf(cost), [...notesOf(cost), !cost.at_most && "No stored message is dropped."]);
};
