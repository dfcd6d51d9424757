import { choice } from "./dialog.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { brand } from "./login.js";
import { iconButton } from "./parts.js";
import { go, href } from "./place.js";

const SECTIONS = [
  ["overview", "Overview", "overview"],
  ["map", "Routing map", "map"],
  ["channels", "Channels", "channel"],
  ["exchanges", "Exchanges", "exchange"],
  ["bindings", "Bindings", "binding"],
  ["policies", "Policies", "policy"],
  ["connections", "Connections", "connection"],
  ["handlers", "Handlers", "handler"],
  ["users", "Users", "user"],
];

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
}

// Switching back to what the system prefers follows the system again.
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark";
  if (wanted === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", wanted);
  applyTheme();
}

export function sidebar({ user, vhosts, vhost, administrator }, section, signOut) {
  const link = ([page, label, glyph]) =>
    h("a", { href: href(page), "aria-current": page === section && "page" }, icon(glyph), label);
  const onchange = (event) => go(section, { vhost: event.target.value });
  return h(
    "div",
    { class: "sidebar" },
    brand(),
    choice("Virtual host", "vhost", vhosts, { value: vhost, onchange }),
    h("nav", { "aria-label": "Sections" }, SECTIONS.filter(([page]) => page !== "users" || administrator).map(link)),
    h(
      "div",
      { class: "account" },
      h("span", null, user.name),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Sign out", signOut),
    ),
  );
}
