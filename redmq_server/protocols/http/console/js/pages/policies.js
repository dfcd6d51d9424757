import { path, put, remove } from "../api.js";
import { area, ask, choice, field, form, parseObject, sideBySide } from "../dialog.js";
import { count, pairs } from "../format.js";
import { badge, button, code, heading, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

const SUBJECTS = {
  all: "Everything",
  queues: "Channels",
  classic_queues: "Classic queues",
  quorum_queues: "Quorum queues",
  exchanges: "Exchanges",
};

function edit(vhost, policy) {
  const fields = [
    sideBySide(
      field("Name", "name", { required: true, value: policy?.name, readonly: Boolean(policy) }),
      field("Pattern", "pattern", { required: true, value: policy?.pattern, placeholder: "^orders\\.", class: "mono" }),
      choice("Applies to", "subjects", Object.entries(SUBJECTS), { value: policy?.["apply-to"] ?? "queues" }),
      field("Priority", "priority", { type: "number", value: policy?.priority ?? 0 }),
    ),
    area("Settings", "definition", {
      rows: 4,
      value: policy && JSON.stringify(policy.definition),
      hint: 'RabbitMQ\'s keys, such as {"message-ttl": 60000, "max-length": 1000}. They apply to waiting messages too.',
    }),
  ];
  form(
    policy ? `Edit ${policy.name}` : "New policy",
    "Save",
    fields,
    async ({ name, pattern, subjects, priority, definition }) => {
      const body = {
        pattern,
        "apply-to": subjects,
        priority: Number(priority),
        definition: parseObject(definition, "The settings"),
      };
      await put(path`policies/${vhost}/${name}`, body, { onlyNew: !policy });
      return `The policy ${name} is saved.`;
    },
  );
}

const destroy = ({ vhost, name }) =>
  ask(
    `Delete the policy ${name}?`,
    "What it matches loses its settings.",
    "Delete",
    async () => remove(path`policies/${vhost}/${name}`),
    `Deleted ${name}.`,
  );

const COLUMNS = [
  { title: "Policy", sort: "name", cell: (policy) => policy.name },
  { title: "Pattern", cell: (policy) => code(policy.pattern) },
  { title: "Applies to", cell: (policy) => badge(SUBJECTS[policy["apply-to"]].toLowerCase()) },
  { title: "Settings", cell: (policy) => code(pairs(policy.definition)) },
  { title: "Priority", sort: "priority", number: true, cell: (policy) => count(policy.priority) },
];
const CHANGES = actions((policy) => [
  rowButton("Edit", policy.name, () => edit(policy.vhost, policy), ""),
  rowButton("Delete", policy.name, () => destroy(policy)),
]);

export const policies = ({ vhost, administrator }) => [
  heading(
    "Policies",
    "Settings for every channel or exchange whose name matches a pattern.",
    administrator && button("New policy", () => edit(vhost), { style: "primary", glyph: "plus" }),
  ),
  listing(path`policies/${vhost}`, administrator ? [...COLUMNS, CHANGES] : COLUMNS, "There are no policies.", {
    search: "Search policies",
  }),
];
