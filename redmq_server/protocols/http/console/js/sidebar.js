import { h } from "./dom.js";
import { choice } from "./fields.js";
import { changePassword } from "./forms/user.js";
import { icon } from "./icons.js";
import { brand } from "./login.js";
import { iconButton } from "./parts.js";
import { go, href } from "./place.js";
import { PAGES, mayOpen } from "./sections.js";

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

// On a narrow screen, the sections are behind this button.
function toggleMenu({ currentTarget: toggle }) {
  toggle.setAttribute("aria-expanded", toggle.getAttribute("aria-expanded") === "false");
}

export function sidebar(account, vhost, section, signOut) {
  const link = ([page, { label, glyph }]) =>
    h("a", { href: href(page), "aria-current": page === section && "page" }, icon(glyph), label);
  const sections = Object.entries(PAGES).filter(([page, { parent }]) => !parent && mayOpen(page, account));
  const onchange = (event) => go(section, { vhost: event.target.value });
  return h(
    "div",
    { class: "sidebar" },
    brand(),
    choice("Virtual host", "vhost", account.vhosts, { value: vhost, onchange }),
    h("button", { class: "button menu", "aria-expanded": "false", onclick: toggleMenu }, icon("menu"), "Menu"),
    h("nav", { "aria-label": "Sections" }, sections.map(link)),
    h(
      "div",
      { class: "account" },
      h("span", null, account.user.name),
      iconButton("key", "Change your password", () => changePassword(account.user.name)),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Sign out", signOut),
    ),
  );
}
