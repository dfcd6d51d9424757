// Starts the console, and shows the page that the URL names.

import { SignedOut, Unreachable, forgetLogin, get, isSignedIn } from "./api.js";
import { closeDialogs } from "./dialog.js";
import { h, show } from "./dom.js";
import { isSupported } from "./json.js";
import { refresh, reset, watch } from "./live.js";
import { login } from "./login.js";
import { button, notice, toast } from "./parts.js";
import { here, href, redirect, remember } from "./place.js";
import { problemLines } from "./problems.js";
import { PAGES, mayOpen } from "./sections.js";
import { applyTheme, sidebar } from "./sidebar.js";

const app = document.getElementById("app");
const side = h("aside", { class: "side" });
const outage = h("div", { class: "notice amber outage", role: "alert", hidden: true });
const problems = h("section", { class: "problems", "aria-label": "What is wrong now" });
const refusal = h("div", { class: "card refusal", role: "alert", hidden: true });
const content = h("div", { class: "stack" });
const main = h("main", { tabindex: -1 }, refusal, content);
const skip = button("Skip to the page", () => main.focus(), { style: "skip" });
const shell = h("div", { class: "shell" }, skip, side, h("div", null, outage, problems, main));

let account = null;

const currentPage = () => (Object.hasOwn(PAGES, here().page) ? here().page : "overview");
const currentSection = () => PAGES[currentPage()].parent ?? currentPage();

function signOut(reason) {
  forgetLogin();
  reset();
  account = null;
  document.title = "RedMQ";
  closeDialogs();
  app.replaceChildren(login(start, reason));
  app.querySelector("input").focus();
}

// The next to sign in may be someone else, and the URL can hold a message's body.
function leave() {
  history.replaceState(null, "", "#/");
  signOut();
}

// A page whose subject is gone or forbidden gives way, so that nothing can be done to what it last showed.
function refuse(error) {
  const section = currentSection();
  const back = section !== currentPage() && h("a", { class: "button", href: href(section) }, `All ${section}`);
  refusal.hidden = !error;
  content.hidden = Boolean(error);
  show(refusal, error && [h("p", null, error.message), back]);
}

function report(error) {
  if (error instanceof SignedOut) return signOut(`You were signed out. ${error.message}`);
  outage.hidden = !(error instanceof Unreachable);
  show(outage, !outage.hidden && `${error.message} What you see may be out of date. Trying again…`);
  if (outage.hidden) refuse(error);
}

async function loadAccount() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" })]);
  return { user, vhosts: vhosts.map(({ name }) => name), administrator: user.tags.includes("administrator") };
}

function drawSidebar() {
  show(side, sidebar(account, here().vhost, currentSection(), leave));
  side.querySelector("select").value = here().vhost;
}

// Keeps the user in a place that they may see, as rights and virtual hosts come and go.
function onAccount(loaded) {
  const [before, { vhost }, page] = [account, here(), currentPage()];
  account = loaded;
  if (vhost !== undefined && !account.vhosts.includes(vhost)) {
    if (!PAGES[page].global) toast(`The virtual host ${vhost} is gone, or is not open to you.`, "amber");
    redirect(currentSection(), { vhost: account.vhosts[0] });
  } else if (!mayOpen(page, account)) {
    toast("That page is for administrators.", "amber");
    redirect("overview");
  } else if (String(before?.user.tags) !== String(account.user.tags) || (!vhost && account.vhosts.length)) open();
  else if (JSON.stringify(before) !== JSON.stringify(account)) drawSidebar();
}

function drawPage() {
  const page = PAGES[currentPage()];
  if (!mayOpen(currentPage(), account)) return [];
  try {
    if (here().vhost === undefined && !page.global) throw new Error("You have no permissions in any virtual host.");
    return page.draw({ ...here(), ...account }).filter(Boolean);
  } catch (error) {
    return [notice("red", error.message)];
  }
}

function open() {
  if (!account) return;
  remember({ vhost: here().vhost ?? account.vhosts[0] });
  closeDialogs();
  reset(report);
  refuse(null);
  drawSidebar();
  // This also notices an outage or a deleted user on a page that loads nothing of its own.
  watch(loadAccount, onAccount);
  watch(
    () => get("problems"),
    (found) => show(problems, problemLines(found)),
  );
  content.replaceChildren(...drawPage());
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · RedMQ`;
  refresh();
}

function start() {
  for (const element of [content, side, problems]) element.replaceChildren();
  refuse(null);
  app.replaceChildren(shell);
  reset(report);
  watch(loadAccount, onAccount);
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
if (!isSupported()) app.append(notice("red", "This browser is too old for the console: it would round large numbers."));
else if (isSignedIn()) start();
else signOut();
