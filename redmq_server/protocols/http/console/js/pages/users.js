import { attempt } from "../dialog.js";
import { createTopicGrant, editGrant, editTopicGrant, grantTo, removeTopicGrant, revokeGrant } from "../forms/grant.js";
import { editLimits, limitBadges } from "../forms/limits.js";
import { createUser, deleteUser, editUser } from "../forms/user.js";
import { badge, button, code, heading, muted, none, rowButton } from "../parts.js";
import { actions, listing } from "../table.js";

const pattern = (title) => ({
  title,
  cell: ({ [title.toLowerCase()]: text }) => (text ? code(text) : muted("nothing")),
});
const WHOSE = [
  { title: "User", sort: "user", cell: (grant) => grant.user },
  { title: "Virtual host", sort: "vhost", cell: (grant) => grant.vhost },
];
const GRANT_COLUMNS = [
  ...WHOSE,
  ...["Configure", "Write", "Read"].map(pattern),
  actions((grant) => [
    rowButton("Edit", `${grant.user} in ${grant.vhost}`, () => editGrant(grant), ""),
    rowButton("Revoke", `${grant.user} in ${grant.vhost}`, () => revokeGrant(grant)),
  ]),
];
const TOPIC_COLUMNS = [
  ...WHOSE,
  { title: "Exchange", sort: "exchange", cell: (grant) => grant.exchange },
  ...["Write", "Read"].map(pattern),
  actions((grant) => [
    rowButton("Edit", `${grant.user} on ${grant.exchange}`, () => editTopicGrant(grant), ""),
    rowButton("Lift", `${grant.user} on ${grant.exchange}`, () => removeTopicGrant(grant)),
  ]),
];

const tags = (user) =>
  user.tags.length ? user.tags.map((tag) => badge(tag, tag === "administrator" ? "violet" : "")) : none();

export function users({ vhost, user: self }) {
  const isSelf = (user) => user.name === self.name;
  const columns = [
    { title: "User", sort: "name", cell: (user) => [user.name, isSelf(user) && muted(" (you)")] },
    { title: "Tags", cell: tags },
    { title: "Limits", cell: (user) => limitBadges(user.limits) },
    actions((user) => [
      rowButton("Grant", user.name, () => attempt(() => grantTo(user.name, vhost)), ""),
      rowButton("Limit", user.name, () => editLimits("user", user), ""),
      rowButton("Edit", user.name, () => editUser(user, isSelf(user)), ""),
      rowButton("Delete", user.name, () => deleteUser(user, isSelf(user))),
    ]),
  ];
  const addTopicGrant = () => attempt(() => createTopicGrant(vhost));
  return [
    heading(
      "Users",
      "One set of users and permissions serves every protocol.",
      button("New user", () => createUser(vhost), { style: "primary", glyph: "plus" }),
    ),
    listing("users", columns, "There are no users.", { search: "Search users" }),
    listing("permissions", GRANT_COLUMNS, "No one has permissions.", {
      id: "grants",
      title: "Permissions",
      search: "Search permissions",
    }),
    listing("topic-permissions", TOPIC_COLUMNS, "There are none. Each limits a user's keys on a topic exchange.", {
      id: "topics",
      title: "Topic permissions",
      search: "Search topic permissions",
      tools: button("Add", addTopicGrant, { style: "quiet", "aria-label": "Add a topic permission" }),
    }),
  ];
}
