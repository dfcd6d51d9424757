// Forms and questions, in the browser's own modal dialog, which traps focus and closes on Escape.

import { h, show } from "./dom.js";
import { refresh } from "./live.js";
import { button, notice, toast } from "./parts.js";

let fields = 0;

function labelled(label, control, hint, style = "") {
  control.id = `field-${++fields}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: `field ${style}` },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export const field = (label, name, { hint, ...attributes } = {}) =>
  labelled(label, h("input", { name, ...PLAIN, ...attributes }), hint);

export const area = (label, name, { hint, value, ...attributes } = {}) =>
  labelled(label, h("textarea", { name, rows: 2, ...PLAIN, ...attributes }, value), hint);

export const checkbox = (label, name, checked) =>
  labelled(label, h("input", { type: "checkbox", name, checked }), null, "check");

// An option is a value, or a [value, label] pair.
export function choice(label, name, options, { hint, value, ...attributes } = {}) {
  const both = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const items = both.map(([own, text]) => h("option", { value: own, selected: own === value }, text));
  return labelled(label, h("select", { name, ...attributes }, items), hint);
}

export const sideBySide = (...children) => h("div", { class: "pairs" }, children);

export function parseObject(text, what) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (Object.getPrototypeOf(value) === Object.prototype) return value;
  } catch {
    // The message below says more than the parser's.
  }
  throw new Error(`${what} must be a JSON object, such as {"format": "pdf"}.`);
}

// `submit` gets the fields by name and returns what to tell the user. If it throws, the dialog stays and says why.
export function form(title, verb, children, submit, { danger = false } = {}) {
  const problem = h("div", { role: "alert", hidden: true });
  const confirm = button(verb, null, { type: "submit", style: danger ? "primary danger" : "primary" });
  const cancel = button("Cancel", () => dialog.close(), { autofocus: danger });
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      toast(await submit(Object.fromEntries(new FormData(event.target))));
      dialog.close();
      refresh();
    } catch (error) {
      if (!dialog.open) return toast(error.message, "red");
      show(problem, notice("red", error.message));
      problem.hidden = confirm.disabled = false;
      if (!dialog.contains(document.activeElement)) confirm.focus();
    }
  }
  const footer = h("footer", { class: "row" }, cancel, confirm);
  const content = h("form", { class: "stack", onsubmit }, h("h2", null, title), children, problem, footer);
  const dialog = h("dialog", { "aria-label": title }, content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

// Ask before something that cannot be undone. Focus starts on Cancel.
export function ask(question, consequence, verb, action, done) {
  const submit = () => action().then(() => done);
  form(question, verb, h("p", { class: "muted" }, consequence), submit, { danger: true });
}
