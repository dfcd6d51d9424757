// The small pieces that pages are made of.

import { h } from "./dom.js";
import { count } from "./format.js";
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

export const channelLink = (name) => h("a", { href: href("channel", { name }) }, name);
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
  h("section", { class: "card", "aria-label": title }, h("header", null, h("h2", null, title), actions), children);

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

export function toast(text, tone = "green") {
  const element = notice(tone, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 5000);
}
