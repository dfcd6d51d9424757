import { path, remove } from "../api.js";
import { ask } from "../dialog.js";
import { editGrant, editUser } from "../forms/user.js";
import { badge, button, card, code, heading, none, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

const destroy = ({ name }) =>
  ask(
    `Delete the user ${name}?`,
    "The user's permissions go too, and open connections are closed.",
    "Delete",
    async () => remove(path`users/${name}`),
    `Deleted ${name}.`,
  );

const revoke = ({ user, vhost }) =>
  ask(
    `Revoke the access of ${user} to ${vhost}?`,
    "The user's open connections to it are closed.",
    "Revoke",
    async () => remove(path`permissions/${vhost}/${user}`),
    "The permissions are revoked.",
  );

const tags = (user) =>
  user.tags.length ? user.tags.map((tag) => badge(tag, tag === "administrator" ? "violet" : "")) : none();

export function users({ vhost, vhosts }) {
  const userColumns = [
    { title: "User", sort: "name", cell: (user) => user.name },
    { title: "Tags", cell: tags },
    actions((user) => [
      rowButton("Grant", user.name, () => editGrant(vhosts, { user: user.name, vhost }), ""),
      rowButton("Edit", user.name, () => editUser(user), ""),
      rowButton("Delete", user.name, () => destroy(user)),
    ]),
  ];
  const grantColumns = [
    { title: "User", sort: "user", cell: (grant) => grant.user },
    { title: "Virtual host", sort: "vhost", cell: (grant) => grant.vhost },
    ...["Configure", "Write", "Read"].map((title) => ({ title, cell: (grant) => code(grant[title.toLowerCase()]) })),
    actions((grant) => [
      rowButton("Edit", `${grant.user} in ${grant.vhost}`, () => editGrant(vhosts, grant), ""),
      rowButton("Revoke", `${grant.user} in ${grant.vhost}`, () => revoke(grant)),
    ]),
  ];
  return [
    heading(
      "Users",
      "One set of users and permissions serves every protocol.",
      button("New user", () => editUser(), { style: "primary", glyph: "plus" }),
    ),
    listing("users", userColumns, "There are no users.", { search: "Search users" }),
    card("Permissions", null, listing("permissions", grantColumns, "No one has permissions.")),
  ];
}
