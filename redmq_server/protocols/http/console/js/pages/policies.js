import { path } from "../api.js";
import { count, pairs } from "../format.js";
import { SUBJECTS, deletePolicy, editPolicy } from "../forms/policy.js";
import { badge, button, code, heading, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

const ORDINARY = { route: "policies", noun: "policy" };
const OPERATOR = { route: "operator-policies", noun: "operator policy" };

const columns = (kind, editable) => [
  { title: "Policy", sort: "name", cell: (policy) => policy.name },
  { title: "Pattern", cell: (policy) => code(policy.pattern) },
  { title: "Applies to", cell: (policy) => badge(SUBJECTS[policy["apply-to"]].toLowerCase()) },
  { title: "Settings", cell: (policy) => code(pairs(policy.definition)) },
  { title: "Priority", sort: "priority", number: true, cell: (policy) => count(policy.priority) },
  ...(editable ? [changes(kind)] : []),
];

const changes = (kind) =>
  actions((policy) => [
    rowButton("Edit", policy.name, () => editPolicy(kind, policy.vhost, policy), ""),
    rowButton("Delete", policy.name, () => deletePolicy(kind, policy)),
  ]);

export function policies({ vhost, user, administrator }) {
  const maker = administrator || user.tags.includes("policymaker");
  const add = button("Add", () => editPolicy(OPERATOR, vhost), {
    style: "quiet",
    "aria-label": "Add an operator policy",
  });
  return [
    heading(
      "Policies",
      "Settings for every channel or exchange whose name matches a pattern.",
      maker && button("New policy", () => editPolicy(ORDINARY, vhost), { style: "primary", glyph: "plus" }),
    ),
    listing(path`policies/${vhost}`, columns(ORDINARY, maker), "There are no policies.", { search: "Search policies" }),
    listing(
      path`operator-policies/${vhost}`,
      columns(OPERATOR, administrator),
      "There are none. An operator policy sets limits that no policy or option can lift.",
      { id: "operator", title: "Operator policies", tools: administrator && add },
    ),
  ];
}
