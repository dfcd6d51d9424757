// An explanation in words.

import { h } from "../dom.js";
import { bytes, pairs, plural } from "../format.js";
import { stringify } from "../json.js";
import { badge, card, code, notice } from "../parts.js";

const NAMES_SHOWN = 8;
const MATCHES_SHOWN = 20;
const VIA = { binding: "by a binding of", handler: "named by the handler of", alternate: "the alternate of" };

export function verdict({ destinations, error, code: kind, traceback }) {
  if (error) {
    const stored = destinations.map(({ name }) => name).join(", ");
    return notice(
      "red",
      h("b", null, kind === "REJECTED" ? "The send would be rejected: " : "The send would fail: "),
      error,
      stored ? `\nIt would still be stored in ${stored}.` : null,
      traceback && h("pre", { tabindex: 0, "aria-label": "Traceback" }, traceback),
    );
  }
  if (!destinations.length) return notice("amber", h("b", null, "Unroutable. "), "No destination takes this message.");
  const names = destinations.slice(0, NAMES_SHOWN).map(({ name }) => name);
  const more = destinations.length > NAMES_SHOWN && ", …";
  return notice(
    "green",
    h("b", null, `Reaches ${plural(destinations.length, "destination")}: `),
    names.join(", "),
    more,
  );
}

function bound({ key, arguments: parameters, destination }) {
  return [
    h("code", null, [key, pairs(parameters)].filter(Boolean).join(" ") || "(any)"),
    " → ",
    h("b", null, destination),
  ];
}

// The handlers put the words that they compare in backticks.
const quoted = (reason) => reason.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));

function changedCopy({ name, message: { kind, size, body, headers } }) {
  const shown = headers && [
    h("pre", null, kind === "json" ? stringify(body) : body),
    pairs(headers) ? code(pairs(headers)) : null,
  ];
  return h("li", null, badge("changed", "violet"), h("b", null, name), ` gets a copy of ${bytes(size)}`, shown);
}

function step(hop, destinations) {
  const named = destinations.filter((place) => place.named && place.exchange === hop.exchange);
  const reached = [
    ...hop.matched.map(bound),
    ...named.map(({ kind, name }) => [`${kind} `, h("b", null, name), ", by name"]),
  ];
  const missed = ({ binding, reason }) => [
    binding && [bound(binding), ": "],
    h("span", { class: "muted" }, quoted(reason)),
  ];
  return h(
    "li",
    null,
    code(`${hop.exchange || "channel"}@${hop.key}`),
    badge(hop.handler, "blue"),
    hop.source !== null && h("span", { class: "muted" }, ` ${VIA[hop.via]} ${hop.source}`),
    h(
      "ul",
      null,
      reached.slice(0, MATCHES_SHOWN).map((text) => h("li", null, badge("matched", "green"), text)),
      reached.length > MATCHES_SHOWN && h("li", { class: "muted" }, `and ${reached.length - MATCHES_SHOWN} more`),
      destinations.filter((place) => place.message && place.exchange === hop.exchange).map(changedCopy),
      hop.misses.map((miss) => h("li", null, badge(miss.binding ? "missed" : "note", "amber"), missed(miss))),
    ),
  );
}

export const steps = ({ hops, destinations }) =>
  card(
    "Step by step",
    null,
    h(
      "ol",
      { class: "hops" },
      hops.map((hop) => step(hop, destinations)),
    ),
  );
