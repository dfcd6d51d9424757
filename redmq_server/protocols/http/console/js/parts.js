// The small pieces that pages are made of.

import { h } from "./dom.js";
import { count, moment, relative } from "./format.js";
import { icon } from "./icons.js";
import { href } from "./place.js";

export const button = (label, onclick, { style = "", glyph, ...attributes } = {}) =>
  h("button", { type: "button", class: `button ${style}`, onclick, ...attributes }, glyph && icon(glyph), label);

export const iconButton = (glyph, label, onclick, attributes) =>
  button(null, onclick, { style: "quiet", glyph, "aria-label": label, title: label, ...attributes });

// A button in a table's row. `subject` tells a screen reader which row.
export const rowButton = (label, subject, onclick, style = "danger") =>
  button(label, onclick, { style: `quiet ${style}`, "aria-label": `${label} ${subject}` });

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}` }, children);
export const empty = (text) => h("p", { class: "empty" }, text);
export const none = () => h("span", { class: "faint" }, "–");
export const code = (text) => (text ? h("code", null, text) : none());
export const amount = (number, tone) =>
  h("span", { class: !number ? "faint" : tone && `toned ${tone}` }, count(number));

export const when = (milliseconds) => h("span", { title: moment(milliseconds) }, relative(milliseconds));
export const muted = (...children) => h("span", { class: "muted" }, children);
export const below = (...children) => h("small", { class: "below" }, children);

export const channelLink = (name, query) => h("a", { href: href("channel", { name, ...query }) }, name);
export const connectionLink = (name, label) => h("a", { href: href("connection", { name }) }, label ?? code(name));
export const exchangeLink = (name) => h("a", { href: href("exchange", { name }) }, name || "(nameless)");

const actionRow = (actions) => h("div", { class: "row" }, actions);

export const heading = (title, about, ...actions) =>
  h("header", { class: "heading" }, h("div", null, h("h1", null, title), h("p", null, about)), actionRow(actions));

export const subheading = (parent, title, ...actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", null, h("a", { class: "crumb", href: href(parent.toLowerCase()) }, `${parent} /`), h("h1", null, title)),
    actionRow(actions),
  );

export const card = (title, actions, ...children) =>
  h(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    h("header", null, h("h2", null, title), actions),
    children,
  );

const terms = (entries, wrap) =>
  entries.filter(Boolean).map(([name, value]) => wrap(h("dt", null, name), h("dd", null, value)));

export const figures = (...entries) =>
  h(
    "dl",
    { class: "figures" },
    terms(entries, (...both) => h("div", { class: "card" }, both)),
  );

export const facts = (...entries) =>
  h(
    "dl",
    { class: "facts" },
    terms(entries, (...both) => both),
  );

// A choice is a [value, label] pair.
export const tabs = (label, choices, chosen, choose) =>
  h(
    "div",
    { class: "tabs", role: "group", "aria-label": label },
    choices.map(([value, text]) =>
      h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
    ),
  );

export function toast(text, tone = "green") {
  const element = notice(tone, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "green" ? 5000 : 12_000);
}
