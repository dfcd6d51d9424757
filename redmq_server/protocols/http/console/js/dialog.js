// Forms and questions, in the browser's own modal dialog, which traps focus and closes on Escape.
//
// A `preview` is an async function of a form's values. It gives { content, harmful }: what the action would do now.

import { isGeneral } from "./api.js";
import { h, show } from "./dom.js";
import { blame, readFields } from "./fields.js";
import { pauseAfter, refresh, settled } from "./live.js";
import { button, muted, notice, toast } from "./parts.js";

const REOPEN = "Nothing was done. Open this again to see how things stand.";

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

// Keeps `panel` current until the dialog closes. A figure that can no longer be checked is taken away.
function follow(dialog, panel, load, onAnswer) {
  let [timer, round] = [null, 0];
  async function update() {
    clearTimeout(timer);
    if (!dialog.open) return;
    const [mine, started] = [++round, performance.now()];
    const content = await load();
    if (mine !== round) return;
    show(panel, content);
    onAnswer();
    timer = setTimeout(update, pauseAfter(started));
  }
  dialog.oninput = settled(update);
  update();
}

function open(title, verb, children, { danger, preview }, onSubmit) {
  const problem = h("div", { role: "alert", hidden: true });
  const panel =
    preview && h("div", { class: "preview", role: "status" }, danger && muted("Working out what this does…"));
  // A question cannot be answered before it has been put in full.
  let unasked = Boolean(danger && preview);
  const confirm = button(verb, null, {
    type: "submit",
    style: danger ? "primary danger" : "primary",
    disabled: unasked,
  });
  const cancel = button("Cancel", () => dialog.close(), { autofocus: danger });
  const footer = h("footer", null, panel, problem, h("div", { class: "row" }, cancel, confirm));
  const content = h("form", { class: "stack", onsubmit }, h("h2", null, title), children, footer);
  const dialog = h("dialog", { "aria-label": title }, content);

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = problem.hidden = true;
    let culprit;
    try {
      await onSubmit(readFields(content), dialog);
    } catch (error) {
      const { message, control } = blame(content, error.message);
      if (!dialog.open) return toast(message, "red");
      show(problem, notice("red", message, /since it was read/.test(message) && ` ${REOPEN}`));
      problem.hidden = false;
      culprit = control;
    }
    confirm.disabled = false;
    if (dialog.open && (culprit || !dialog.contains(document.activeElement))) (culprit ?? confirm).focus();
  }

  async function load() {
    try {
      return (await preview(readFields(content))).content;
    } catch (error) {
      if (isGeneral(error)) return muted(`What this would do is not known. ${error.message}`);
      // A form may be half filled in, and says what is wrong when it is submitted.
      return danger && notice("amber", error.message);
    }
  }

  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  if (document.activeElement.readOnly) content.querySelector("input:read-write")?.focus();
  if (preview) {
    follow(dialog, panel, load, () => {
      if (unasked) confirm.disabled = unasked = false;
    });
  }
  return dialog;
}

const agrees = (question, verb, preview) =>
  new Promise((resolve) => {
    const dialog = open(question, verb, null, { danger: true, preview }, () => dialog.close("yes"));
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });

// `submit` gets the fields by name and returns what to tell the user. If it throws, the dialog stays and says why.
// If the `preview` is harmful at that moment, a question comes first.
export function form(title, verb, children, submit, { danger = false, preview } = {}) {
  return open(title, verb, children, { danger, preview }, async (values, dialog) => {
    const harmful = preview && !danger && (await preview(values)).harmful;
    if (!dialog.open) return;
    if (harmful && !(await agrees(`${verb} all the same?`, `${verb} anyway`, () => preview(values)))) return;
    try {
      toast(await submit(values));
      dialog.close();
    } finally {
      refresh();
    }
  });
}

// Ask before something that cannot be undone. Focus starts on Cancel.
export function ask({ question, about, verb, preview, action, done }) {
  const submit = async () => {
    const said = await action();
    return done ?? said;
  };
  form(question, verb, about && h("div", { class: "muted" }, about), submit, { danger: true, preview });
}

// For a button that acts at once, or that must read something before it opens a form.
export async function attempt(action) {
  try {
    const said = await action();
    if (typeof said === "string") toast(said);
  } catch (error) {
    toast(error.message, "red");
  }
  refresh();
}
