import { forgetLogin, get, rememberLogin } from "./api.js";
import { field } from "./dialog.js";
import { h, show } from "./dom.js";
import { button, notice } from "./parts.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "RedMQ");

export function login(onSignedIn, reason) {
  const problem = h("div", { role: "alert", hidden: !reason }, reason && notice("red", reason));
  async function onsubmit(event) {
    event.preventDefault();
    const { name, password } = Object.fromEntries(new FormData(event.target));
    rememberLogin(name, password);
    try {
      await get("whoami");
      onSignedIn();
    } catch (error) {
      forgetLogin();
      show(problem, notice("red", error.message));
      problem.hidden = false;
    }
  }
  return h(
    "div",
    { class: "login" },
    h(
      "form",
      { class: "card stack", method: "post", onsubmit },
      brand(),
      h("h1", null, "Sign in"),
      field("User", "name", { required: true, autocomplete: "username" }),
      field("Password", "password", { type: "password", autocomplete: "current-password" }),
      problem,
      button("Sign in", null, { type: "submit", style: "primary" }),
    ),
  );
}
