// The fields of forms, and reading them.

import { h } from "./dom.js";
import { toNumber } from "./json.js";

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

let made = 0;

function labelled(label, control, hint, style = "") {
  control.id = `field-${++made}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: `field ${style}` },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

export const field = (label, name, { hint, ...attributes } = {}) =>
  labelled(label, h("input", { name, ...PLAIN, ...attributes }), hint);

// For a name or an address, which loses the spaces that are pasted around it.
export const nameField = (label, name, attributes) => field(label, name, { "data-name": true, ...attributes });

export const area = (label, name, { hint, value, ...attributes } = {}) =>
  labelled(label, h("textarea", { name, rows: 2, ...PLAIN, ...attributes }, value), hint);

export const checkbox = (label, name, checked, hint) =>
  labelled(label, h("input", { type: "checkbox", name, checked }), hint, "check");

// An option is a value, or a [value, label] pair.
export function choice(label, name, options, { hint, value, ...attributes } = {}) {
  const both = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const items = both.map(([own, text]) => h("option", { value: own, selected: own === value }, text));
  return labelled(label, h("select", { name, ...attributes }, items), hint);
}

export const sideBySide = (...children) => h("div", { class: "pairs" }, children);
export const group = (legend, ...children) => h("fieldset", null, h("legend", null, legend), children);

// By name. A name that the form opened with is one that exists, so it stays as it is.
export function readFields(form) {
  const values = Object.fromEntries(new FormData(form));
  for (const { name, value, defaultValue } of form.querySelectorAll("[data-name]")) {
    if (value !== defaultValue) values[name] = value.trim();
  }
  return values;
}

// An empty field gives undefined.
export function readNumber(text, label) {
  if (!text.trim()) return undefined;
  if (!/^-?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?$/i.test(text.trim())) {
    throw new Error(`"${label}" must be a number, not "${text}".`);
  }
  return toNumber(text.trim());
}

const EXPECTED = /expected `?(\w+)(?: \| null)?`?(?: ([<>]=?) ([-+.\de]+))?/i;
const KEY = /option: (\w+) cannot be|- at `\$[^`]*?(\w+)`/;
const KINDS = { int: "a whole number", float: "a number", str: "text", bool: "yes or no" };
const BOUNDS = { ">=": "of at least", ">": "above", "<=": "of at most", "<": "below" };

// The broker refuses a value by its key and type. This gives the field that it came from, and the refusal by its label.
export function blame(form, message) {
  const [, kind, relation, bound] = message.match(EXPECTED) ?? [];
  const [, option, key] = message.match(KEY) ?? [];
  const control = Object.hasOwn(KINDS, kind) && form.elements.namedItem(option ?? key ?? "");
  if (!control) return { message };
  const limit = relation ? ` ${BOUNDS[relation]} ${toNumber(bound)}` : "";
  return { control, message: `"${control.labels[0].textContent}" must be ${KINDS[kind]}${limit}.` };
}
