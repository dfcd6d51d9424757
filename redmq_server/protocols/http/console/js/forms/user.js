import { NEW, get, path, put, remove, withNewPassword, withQuery } from "../api.js";
import { outlook } from "../costs.js";
import { ask, form } from "../dialog.js";
import { h } from "../dom.js";
import { checkbox, field, group, nameField } from "../fields.js";
import { plural } from "../format.js";

const TAGS = {
  administrator: ["Administrator", "Manages users, virtual hosts and policies, and sees everything."],
  monitoring: ["Monitoring", "Sees everything. It allows no changes."],
  policymaker: ["Policy maker", "Sets policies where the user has permissions."],
  management: ["Management", "Lets a user imported from RabbitMQ sign in here."],
  impersonator: ["Impersonator", "May send under another user's id."],
};
const EVERYTHING = { configure: ".*", write: ".*", read: ".*" };

const passwordField = (label, name, attributes) =>
  field(label, name, { type: "password", autocomplete: "new-password", ...attributes });

// Tells a password manager whose password it is.
const owner = (name) => h("input", { autocomplete: "username", value: name, hidden: true });

const tagFields = (tags) =>
  group(
    "Tags",
    Object.entries(TAGS).map(([tag, [label, hint]]) => checkbox(label, tag, tags.includes(tag), hint)),
  );

// Tags that mean nothing here may mean something to other tools, so they stay.
const readTags = (values, old) => [
  ...old.filter((tag) => !Object.hasOwn(TAGS, tag) || values[tag]),
  ...Object.keys(TAGS).filter((tag) => values[tag] && !old.includes(tag)),
];

async function isLastAdministrator(name) {
  const administrators = (await get("users", { columns: "name,tags" })).filter(({ tags }) =>
    tags.includes("administrator"),
  );
  return administrators.length === 1 && administrators[0].name === name;
}

const LAST = "There is no other administrator, so nobody could manage users.";

export function createUser(vhost) {
  const fields = [
    nameField("Name", "name", { required: true }),
    passwordField("Password", "password", { required: true }),
    tagFields([]),
    vhost !== undefined &&
      group(
        "Permissions",
        checkbox(`Allow everything in ${vhost}`, "grant", false, "Even an administrator needs this to send and read."),
      ),
  ];
  form("New user", "Create", fields, async (values) => {
    const { name, password } = values;
    await put(path`users/${name}`, { password, tags: readTags(values, []), redmq: { native: true } }, NEW);
    try {
      if (values.grant) await put(path`permissions/${vhost}/${name}`, EVERYTHING, NEW);
    } catch (error) {
      throw new Error(`The user ${name} is saved, but granting failed. ${error.message}`);
    }
    return `The user ${name} is saved.`;
  });
}

export function editUser({ name, tags, etag }, isSelf) {
  const fields = [
    owner(name),
    passwordField("Password", "password", { hint: "Leave it empty to keep the present one." }),
    checkbox("Close connections that used an old password", "close", false),
    tagFields(tags),
  ];
  async function preview({ administrator }) {
    const resigns = isSelf && !administrator;
    return outlook([
      resigns && "You will no longer be an administrator.",
      resigns && (await isLastAdministrator(name)) && LAST,
    ]);
  }
  async function save(values) {
    const { password, close } = values;
    const body = { password: password || undefined, tags: readTags(values, tags), redmq: { keep_password: !password } };
    const change = () => put(withQuery(path`users/${name}`, { close_connections: Boolean(close) }), body, etag);
    const old = await (isSelf && password ? withNewPassword(name, password, change) : change());
    const saved = `The user ${name} is saved.`;
    if (!old?.connections) return saved;
    return `${saved} Connections that used an old password: ${old.connections}, ${old.closed ? "closed" : "still open"}.`;
  }
  form(`Edit ${name}`, "Save", fields, save, { preview });
}

export function deleteUser({ name, etag }, isSelf) {
  async function preview() {
    const [connections, grants, last] = await Promise.all([
      get(path`connections/username/${name}`, { columns: "name" }),
      get(path`users/${name}/permissions`, { columns: "vhost" }),
      isSelf && isLastAdministrator(name),
    ]);
    return outlook([
      isSelf && "This is you. You will be signed out, and cannot sign in again.",
      last && LAST,
      connections.length > 0 && `Closes ${plural(connections.length, "connection")}.`,
      grants.length > 0 && `Deletes the user's permissions in ${grants.map(({ vhost }) => vhost).join(", ")}.`,
    ]);
  }
  const action = () => remove(path`users/${name}`, etag);
  ask({ question: `Delete the user ${name}?`, verb: "Delete", preview, action, done: `Deleted ${name}.` });
}

export function changePassword(name) {
  const fields = [
    owner(name),
    passwordField("New password", "password", { required: true }),
    passwordField("New password again", "again", { required: true }),
  ];
  form("Change your password", "Change", fields, async ({ password, again }) => {
    if (password !== again) throw new Error("The two passwords differ.");
    await withNewPassword(name, password, () => put("whoami/password", { password }));
    return "Your password is changed.";
  });
}
