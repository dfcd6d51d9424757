import { path, put } from "../api.js";
import { checkbox, choice, field, form } from "../dialog.js";

const ADMINISTRATOR = "administrator";

// With no `user`, it creates one.
export function editUser(user) {
  const tags = user?.tags ?? [];
  const fields = [
    !user && field("Name", "name", { required: true }),
    field("Password", "password", {
      type: "password",
      autocomplete: "new-password",
      required: !user,
      hint: user && "Leave it empty to keep the present one.",
    }),
    user && checkbox("Close connections that used an old password", "close", false),
    checkbox("Administrator", ADMINISTRATOR, tags.includes(ADMINISTRATOR)),
  ];
  form(user ? `Edit ${user.name}` : "New user", user ? "Save" : "Create", fields, async (values) => {
    const name = user?.name ?? values.name;
    const kept = tags.filter((tag) => tag !== ADMINISTRATOR);
    const body = {
      password: values.password || undefined,
      tags: values[ADMINISTRATOR] ? [...kept, ADMINISTRATOR] : kept,
      redmq: user ? { keep_password: !values.password } : { native: true },
    };
    const target = `${path`users/${name}`}?close_connections=${Boolean(values.close)}`;
    const old = await put(target, body, { onlyNew: !user });
    const saved = `The user ${name} is saved.`;
    if (!old?.connections) return saved;
    return `${saved} Connections that used an old password: ${old.connections}, ${old.closed ? "closed" : "still open"}.`;
  });
}

export function editGrant(vhosts, grant) {
  const pattern = (label, name, hint) => field(label, name, { value: grant[name] ?? ".*", hint, class: "mono" });
  const fields = [
    field("User", "user", { required: true, value: grant.user }),
    choice("Virtual host", "vhost", vhosts, { value: grant.vhost }),
    pattern("Configure", "configure", "A regular expression for the names that the user may create and delete."),
    pattern("Write", "write", "For those that the user may send to."),
    pattern("Read", "read", "For those that the user may read from. An empty pattern allows nothing."),
  ];
  form("Permissions", "Save", fields, async ({ user, vhost, ...patterns }) => {
    await put(path`permissions/${vhost}/${user}`, patterns);
    return `The permissions of ${user} are saved.`;
  });
}
