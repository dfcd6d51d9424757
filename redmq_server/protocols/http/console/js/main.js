// Starts the console, and shows the page that the URL names.

import { SignedOut, Unreachable, forgetLogin, get, isSignedIn } from "./api.js";
import { h, show } from "./dom.js";
import { refresh, reset, watch } from "./live.js";
import { login } from "./login.js";
import { bindings } from "./pages/bindings.js";
import { channel } from "./pages/channel.js";
import { channels } from "./pages/channels.js";
import { connections } from "./pages/connections.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { handlers } from "./pages/handlers.js";
import { map } from "./pages/map.js";
import { overview } from "./pages/overview.js";
import { policies } from "./pages/policies.js";
import { users } from "./pages/users.js";
import { button, notice } from "./parts.js";
import { here, remember } from "./place.js";
import { applyTheme, sidebar } from "./sidebar.js";

const PAGES = {
  overview,
  map,
  channels,
  channel,
  exchanges,
  exchange,
  bindings,
  policies,
  connections,
  handlers,
  users,
};
const PARENTS = { channel: "channels", exchange: "exchanges" };

const app = document.getElementById("app");
const side = h("aside", { class: "side" });
const main = h("main", { tabindex: -1 });
const outage = h("div", { class: "notice amber outage", role: "alert", hidden: true });
const problem = h("div", { class: "notice red", role: "alert", hidden: true });
const skip = button("Skip to the page", () => main.focus(), { style: "skip" });
const shell = h("div", { class: "shell" }, skip, side, h("div", null, outage, main));

let account = null;

function signOut(reason) {
  forgetLogin();
  reset();
  account = null;
  document.title = "RedMQ";
  document.querySelector("dialog")?.close();
  app.replaceChildren(login(start, reason));
  app.querySelector("input").focus();
}

function report(error) {
  if (error instanceof SignedOut) return signOut(error.message);
  outage.hidden = !(error instanceof Unreachable);
  problem.hidden = !error || !outage.hidden;
  show(outage, !outage.hidden && `${error.message} What you see may be out of date. Trying again…`);
  show(problem, !problem.hidden && error.message);
}

async function loadAccount() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" })]);
  return { user, vhosts: vhosts.map(({ name }) => name), administrator: user.tags.includes("administrator") };
}

function open() {
  if (!account) return;
  const page = Object.hasOwn(PAGES, here().page) ? here().page : "overview";
  const vhost = here().vhost ?? account.vhosts[0];
  remember({ vhost });
  const drawSidebar = () => {
    show(
      side,
      sidebar({ ...account, vhost }, PARENTS[page] ?? page, () => signOut()),
    );
    side.querySelector("select").value = vhost;
  };
  document.querySelector("dialog")?.close();
  reset(report);
  problem.hidden = true;
  drawSidebar();
  // This also notices an outage or a deleted user on a page that loads nothing of its own.
  watch(loadAccount, (loaded) => {
    const changed = JSON.stringify(loaded) !== JSON.stringify(account);
    account = loaded;
    if (changed) drawSidebar();
  });
  try {
    if (vhost === undefined && page !== "users") throw new Error("You have no permissions in any virtual host.");
    main.replaceChildren(problem, ...PAGES[page]({ ...here(), ...account, vhost }).filter(Boolean));
  } catch (error) {
    main.replaceChildren(notice("red", error.message));
  }
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · RedMQ`;
  refresh();
}

function start() {
  main.replaceChildren(problem);
  side.replaceChildren();
  app.replaceChildren(shell);
  reset(report);
  watch(loadAccount, (loaded) => {
    account = loaded;
    open();
  });
  refresh();
}

addEventListener("hashchange", () => {
  open();
  if (document.activeElement.tagName !== "SELECT") main.focus({ preventScroll: true });
  scrollTo(0, 0);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  main.querySelector("input[type=search]")?.focus();
});

applyTheme();
if (isSignedIn()) start();
else signOut();
