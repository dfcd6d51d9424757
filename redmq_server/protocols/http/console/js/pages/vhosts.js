import { NEW, path, put, remove } from "../api.js";
import { costOfDeleting } from "../costs.js";
import { ask, form } from "../dialog.js";
import { h } from "../dom.js";
import { choice, field, nameField } from "../fields.js";
import { editLimits, limitBadges } from "../forms/limits.js";
import { amount, badge, below, button, heading, none, rowButton } from "../parts.js";
import { href } from "../place.js";
import { actions, listing } from "../table.js";

const TYPES = ["classic", "quorum", "stream"];

// With no `vhost`, it creates one. An edit sends only the fields that changed, and the others stay.
function edit(vhost) {
  const old = {
    description: vhost?.description ?? "",
    tags: vhost?.tags.join(", ") ?? "",
    default_queue_type: TYPES.find((type) => type === vhost?.default_queue_type) ?? TYPES[0],
  };
  const fields = [
    !vhost && nameField("Name", "name", { required: true }),
    field("Description", "description", { value: old.description }),
    field("Tags", "tags", { value: old.tags, hint: "Labels of your own, between commas." }),
    choice("Type of AMQP queues that name none", "default_queue_type", TYPES, { value: old.default_queue_type }),
  ];
  form(vhost ? `Edit ${vhost.name}` : "New virtual host", vhost ? "Save" : "Create", fields, async (values) => {
    const { name } = vhost ?? values;
    const changed = Object.keys(old).filter((key) => values[key] !== old[key]);
    await put(path`vhosts/${name}`, Object.fromEntries(changed.map((key) => [key, values[key]])), vhost?.etag ?? NEW);
    return `The virtual host ${name} is saved.`;
  });
}

const destroy = ({ name, etag }) =>
  ask({
    question: `Delete the virtual host ${name}?`,
    about: "Its permissions, policies and schedules go too, and its connections are closed.",
    verb: "Delete",
    preview: costOfDeleting(path`vhosts/${name}`),
    action: () => remove(path`vhosts/${name}`, etag),
    done: `Deleted ${name}.`,
  });

const title = ({ name, description }) => [
  h("a", { href: href("overview", { vhost: name }) }, name),
  description ? below(description) : null,
];

const COLUMNS = [
  { title: "Virtual host", sort: "name", cell: title },
  { title: "Tags", cell: ({ tags }) => (tags.length ? tags.map((tag) => badge(tag)) : none()) },
  { title: "Limits", cell: (vhost) => limitBadges(vhost.limits) },
  { title: "Messages", sort: "messages", number: true, cell: (vhost) => amount(vhost.messages) },
  actions((vhost) => [
    rowButton("Limit", vhost.name, () => editLimits("vhost", vhost), ""),
    rowButton("Edit", vhost.name, () => edit(vhost), ""),
    rowButton("Delete", vhost.name, () => destroy(vhost)),
  ]),
];

export const vhosts = () => [
  heading(
    "Virtual hosts",
    "Each has its own channels, exchanges and permissions.",
    button("New virtual host", () => edit(), { style: "primary", glyph: "plus" }),
  ),
  listing("vhosts", COLUMNS, "There are no virtual hosts.", { search: "Search virtual hosts" }),
];
