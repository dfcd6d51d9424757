// Policies and operator policies. A `kind` is { route, noun }.

import { NEW, dryRun, path, put, remove } from "../api.js";
import { costOfDeleting, harmsOf, names, notesOf, outlook } from "../costs.js";
import { ask, form } from "../dialog.js";
import { area, choice, field, nameField, readNumber, sideBySide } from "../fields.js";
import { parseObject, stringify } from "../json.js";

export const SUBJECTS = {
  all: "Everything",
  queues: "Channels",
  classic_queues: "Classic queues",
  quorum_queues: "Quorum queues",
  streams: "Streams",
  exchanges: "Exchanges",
};

const read = ({ pattern, subjects, priority, definition }) => ({
  pattern,
  "apply-to": subjects,
  priority: readNumber(priority, "Priority") ?? 0,
  definition: parseObject(definition, "Settings"),
});

function reach({ governs, ignored_by: ignored, changed_count: changed }, { definition, "apply-to": subjects }) {
  const keys = Object.keys(definition);
  const alternate = keys.includes("alternate-exchange");
  const unfit = subjects === "exchanges" ? !alternate : subjects !== "all" && alternate && keys.length === 1;
  return [
    unfit && `It can have no effect: none of its settings is for ${SUBJECTS[subjects].toLowerCase()}.`,
    governs.length > 0 ? ["Applies to ", names(governs), "."] : "It applies to nothing now.",
    ignored.length > 0 && ["No effect on ", names(ignored), ": another policy wins, or it is for another kind."],
    governs.length > 0 && !changed && !alternate && !unfit && "Saving it has no effect on the options in force there.",
  ];
}

// With no `policy`, it creates one.
export function editPolicy({ route, noun }, vhost, policy) {
  const fields = [
    sideBySide(
      nameField("Name", "name", { required: true, value: policy?.name, readonly: Boolean(policy) }),
      field("Pattern", "pattern", { required: true, value: policy?.pattern, placeholder: "^orders\\.", class: "mono" }),
      choice("Applies to", "subjects", Object.entries(SUBJECTS), { value: policy?.["apply-to"] ?? "queues" }),
      field("Priority", "priority", { inputmode: "numeric", value: String(policy?.priority ?? 0) }),
    ),
    area("Settings", "definition", {
      rows: 4,
      value: policy && stringify(policy.definition),
      hint: 'RabbitMQ\'s keys, such as {"message-ttl": 60000, "max-length": 1000}. They apply to waiting messages too.',
    }),
  ];
  const target = ({ name }) => path`${route}/${vhost}/${name}`;
  async function preview(values) {
    if (!values.name || !values.pattern) return outlook([]);
    const cost = await dryRun("PUT", target(values), read(values));
    return outlook(harmsOf(cost), [...reach(cost, read(values)), ...notesOf(cost)]);
  }
  async function save(values) {
    await put(target(values), read(values), policy?.etag ?? NEW);
    return `The ${noun} ${values.name} is saved.`;
  }
  form(policy ? `Edit ${policy.name}` : `New ${noun}`, "Save", fields, save, { preview });
}

export function deletePolicy({ route, noun }, { vhost, name, etag }) {
  const target = path`${route}/${vhost}/${name}`;
  ask({
    question: `Delete the ${noun} ${name}?`,
    about: "What it matches loses its settings, and may come under another policy.",
    verb: "Delete",
    preview: costOfDeleting(target),
    action: () => remove(target, etag),
    done: `Deleted ${name}.`,
  });
}
