// Permissions and topic permissions. A form shows the grant as it is, and a new one allows nothing.

import { NEW, get, path, put, remove } from "../api.js";
import { outlook } from "../costs.js";
import { ask, form } from "../dialog.js";
import { h } from "../dom.js";
import { choice, field, nameField, sideBySide } from "../fields.js";
import { plural } from "../format.js";

const ABOUT = 'Each is a regular expression. An empty one allows nothing, and ".*" everything.';
const PATTERNS = {
  configure: ["Configure", "Names that the user may create, change and delete."],
  write: ["Write", "Names that the user may send to."],
  read: ["Read", "Names that the user may read from."],
};
const TOPIC_PATTERNS = {
  write: ["Write", "Keys that the user may send with."],
  read: ["Read", "Keys that the user may bind with."],
};

const patternFields = (patterns, grant) => [
  h("p", { class: "muted" }, ABOUT),
  Object.entries(patterns).map(([name, [label, hint]]) =>
    field(label, name, { value: grant?.[name], hint, class: "mono", placeholder: "Nothing" }),
  ),
];

const vhostNames = async () => (await get("vhosts", { columns: "name" })).map(({ name }) => name);

async function saveGrant(user, vhost, { configure, write, read }, old) {
  await put(path`permissions/${vhost}/${user}`, { configure, write, read }, old?.etag ?? NEW);
  return `The permissions of ${user} in ${vhost} are saved.`;
}

export function editGrant(grant) {
  const { user, vhost } = grant;
  form(`Permissions of ${user} in ${vhost}`, "Save", patternFields(PATTERNS, grant), (values) =>
    saveGrant(user, vhost, values, grant),
  );
}

// For any virtual host. Choosing another shows the user's grant in that one.
export async function grantTo(user, vhost) {
  const [vhosts, grants] = await Promise.all([vhostNames(), get(path`users/${user}/permissions`)]);
  const grantIn = (name) => grants.find((grant) => grant.vhost === name);
  const chosen = vhosts.includes(vhost) ? vhost : vhosts[0];
  function onchange({ target }) {
    for (const name of Object.keys(PATTERNS)) target.form.elements[name].value = grantIn(target.value)?.[name] ?? "";
  }
  const fields = [
    choice("Virtual host", "vhost", vhosts, { value: chosen, required: true, onchange }),
    patternFields(PATTERNS, grantIn(chosen)),
  ];
  form(`Permissions of ${user}`, "Save", fields, (values) =>
    saveGrant(user, values.vhost, values, grantIn(values.vhost)),
  );
}

export function revokeGrant({ user, vhost, etag }) {
  async function preview() {
    const all = await get(path`connections/username/${user}`, { columns: "vhost" });
    const { length } = all.filter((connection) => connection.vhost === vhost);
    return outlook(
      [length > 0 && `Closes ${plural(length, "connection")}.`],
      [!length && "No connection uses it now."],
    );
  }
  ask({
    question: `Revoke the access of ${user} to ${vhost}?`,
    verb: "Revoke",
    preview,
    action: () => remove(path`permissions/${vhost}/${user}`, etag),
    done: "The permissions are revoked.",
  });
}

async function saveTopicGrant({ user, vhost, exchange, write, read }, version) {
  await put(path`topic-permissions/${vhost}/${user}`, { exchange, write, read }, version);
  return `The topic permissions of ${user} on ${exchange} are saved.`;
}

export async function createTopicGrant(vhost) {
  const fields = [
    sideBySide(
      nameField("User", "user", { required: true }),
      choice("Virtual host", "vhost", await vhostNames(), { value: vhost, required: true }),
    ),
    nameField("Exchange", "exchange", { required: true, placeholder: "amq.topic" }),
    patternFields(TOPIC_PATTERNS),
  ];
  form("New topic permission", "Save", fields, (values) => saveTopicGrant(values, NEW));
}

export function editTopicGrant(grant) {
  const title = `Keys of ${grant.user} on ${grant.exchange} in ${grant.vhost}`;
  form(title, "Save", patternFields(TOPIC_PATTERNS, grant), (values) =>
    saveTopicGrant({ ...grant, ...values }, grant.etag),
  );
}

export const removeTopicGrant = ({ user, vhost, exchange, etag }) =>
  ask({
    question: `Lift the limits of ${user} on ${exchange} in ${vhost}?`,
    about: "This widens the user's access: with no topic permission, every key is allowed.",
    verb: "Lift",
    action: () => remove(path`topic-permissions/${vhost}/${user}/${exchange}`, etag),
    done: "The topic permission is removed.",
  });
