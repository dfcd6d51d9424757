// Creating a channel or a stream, and changing its options.

import { NEW, dryRun, get, patch, path, put } from "../api.js";
import { harmsOf, notesOf, outlook } from "../costs.js";
import { form } from "../dialog.js";
import { choice, field, nameField, readNumber, sideBySide } from "../fields.js";
import { settled } from "../live.js";
import { OPTIONS, deadLetter, optionNames } from "../options.js";

const WORDS = new Map([
  ["none", null],
  ["true", true],
  ["false", false],
]);

function toText(value) {
  if (value === undefined) return "";
  return Array.isArray(value) ? deadLetter(value) : String(value ?? "none");
}

function fromText(name, text) {
  if (OPTIONS[name].choices || name === "dead_letter") return WORDS.get(text) ?? (text === "none" ? false : text);
  return text === "none" ? null : readNumber(text, OPTIONS[name].label);
}

// An empty field shows what then holds: the policy's value, or the default of the protocol that made the channel.
const defaultText = (name, defaults, channel) => `Default: ${OPTIONS[name].show(defaults[name], channel || "NAME")}`;

function optionFields(names, { name: channel, options = {}, default_options: defaults }) {
  const one = (name) => {
    const { label, hint, choices, show } = OPTIONS[name];
    const value = toText(options[name]);
    const placeholder = defaultText(name, defaults, channel);
    if (!choices) return field(label, name, { value, hint, placeholder });
    return choice(label, name, [["", placeholder], ...choices.map((each) => [String(each), show(each)])], { value });
  };
  return sideBySide(names.map(one));
}

// Only the fields that were edited. The text of another may merely describe its value.
function edits(names, values, given) {
  const edit = { set: {}, unset: [] };
  for (const name of names.filter((name) => values[name] !== toText(given[name]))) {
    const text = values[name].trim();
    if (text) edit.set[name] = fromText(name, text);
    else edit.unset.push(name);
  }
  return edit;
}

export async function createChannel(vhost, kind) {
  const stream = kind === "stream";
  const names = optionNames(stream);
  const defaultsOf = (name) => get(path`default-options/${vhost}`, { name, stream });
  // Policies go by the name. If the broker cannot say, no default is better than another name's.
  async function showDefaults() {
    const control = nameControl.querySelector("input");
    const typed = control.value;
    const defaults = await defaultsOf(typed.trim()).catch(() => null);
    if (control.value !== typed) return;
    for (const name of names) {
      const text = defaults ? defaultText(name, defaults, typed.trim()) : "Default";
      const element = control.form.elements[name];
      if (OPTIONS[name].choices) element.options[0].text = text;
      else element.placeholder = text;
    }
  }
  const nameControl = nameField("Name", "name", { required: true, oninput: settled(showDefaults) });
  const fields = [nameControl, optionFields(names, { default_options: await defaultsOf("") })];
  form(`New ${kind}`, "Create", fields, async (values) => {
    const options = { ...edits(names, values, {}).set, ...(stream && { stream }) };
    await put(path`queues/${vhost}/${values.name}`, { durable: true, redmq: { native: true, options } }, NEW);
    return `The ${kind} ${values.name} is ready.`;
  });
}

export function editOptions(channel) {
  const { vhost, name, options, etag } = channel;
  const [target, names] = [path`queues/${vhost}/${name}/options`, optionNames(channel.type === "stream")];
  async function preview(values) {
    const cost = await dryRun("PATCH", target, edits(names, values, options));
    return outlook(harmsOf(cost), notesOf(cost));
  }
  async function save(values) {
    await patch(target, edits(names, values, options), etag);
    return "The options are saved.";
  }
  form(`Options of ${name}`, "Save", optionFields(names, channel), save, { preview });
}
